//! Whole daemons and `rablctl`, as an operator meets them.

use crate::{
    node::{ITEMS, LIST_ITEMS},
    server::{Database, Server},
    support::{Site, eventually, eventually_eq, linked_pair},
};

/// A running daemon and its database.
pub struct Place {
    pub site: Site,
    pub db: Database,
}

impl Place {
    pub fn start(mut site: Site, db: Database) -> Place {
        db.serve(&mut site);
        site.start();
        Place { site, db }
    }
}

fn running(schemas: [&str; 2]) -> (Place, Place) {
    let (london, paris) = linked_pair();
    let [here, there] = schemas.map(|schema| Server::shared().database(schema));
    (Place::start(london, here), Place::start(paris, there))
}

#[test]
fn a_table_is_copied_written_at_both_sites_verified_and_repaired() {
    let filled = format!("{ITEMS} INSERT INTO items SELECT n, 'a' FROM generate_series(1, 5000) n");
    let (london, paris) = running([&filled, ITEMS]);
    london.site.ctl(&["add-hook", "items"]).ok();
    london.site.wait();
    assert_eq!(paris.db.checksum("items"), london.db.checksum("items"));
    paris.site.ctl(&["add-hook", "items"]).ok();
    paris.site.ctl(&["put", "items", "0", r#"{"name": "new"}"#]).ok();
    paris.site.wait();
    assert_eq!(london.site.ctl(&["get", "items", "0"]).ok(), r#"{"id":0,"name":"new"}"#);

    london.site.ctl(&["stop"]).ok();
    london.db.run("UPDATE items SET name = 'tea' WHERE id = 1");
    paris.db.run("UPDATE items SET name = 'wine' WHERE id = 1");
    london.site.ctl(&["start"]).ok();
    london.site.wait();
    paris.site.wait();
    let first = "SELECT name FROM items WHERE id = 1";
    assert_eq!([&london, &paris].map(|place| place.db.run(first)), ["wine", "wine"]);
    let shown = paris.site.ctl(&["conflicts", "show", "1"]).ok();
    assert!(shown.contains("tea"), "{shown}");
    paris.site.ctl(&["conflicts", "restore", "1"]).ok();
    paris.site.wait();
    assert_eq!(london.db.run(first), "tea");

    london.site.ctl(&["verify"]).ok();
    paris.db.run_with_triggers_off("UPDATE items SET name = 'unseen' WHERE id = 2");
    london.site.ctl(&["verify"]).exits(1);
    london.site.ctl(&["sync"]).ok();
    london.site.ctl(&["verify"]).ok();
    assert_eq!(london.db.run("SELECT name FROM items WHERE id = 2"), "unseen");
    assert_eq!(paris.db.checksum("items"), london.db.checksum("items"));
    assert!(london.site.ctl(&["doctor"]).ok().contains("public/items"));
}

#[test]
fn a_value_taken_at_both_sites_parks_that_row_alone() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE)";
    let (london, paris) = running([schema; 2]);
    for Place { site, .. } in [&london, &paris] {
        let refusal = site.ctl(&["add-hook", "items"]).exits(1).text();
        assert!(refusal.contains("ALTER TABLE items DROP CONSTRAINT items_name_key;"), "{refusal}");
        site.ctl(&["add-hook", "items", "--accept", "unique"]).ok();
    }
    london.site.ctl(&["stop"]).ok();
    london.db.run("INSERT INTO items VALUES (1, 'ada'), (3, 'c')");
    paris.db.run("INSERT INTO items VALUES (2, 'ada')");
    london.site.ctl(&["start"]).ok();

    london.site.ctl(&["wait", "--timeout", "90s"]).exits(1);
    assert_eq!(paris.db.run(LIST_ITEMS), "2ada 3c");
    let parked = paris.site.json(&["parked", "list"]).to_string();
    assert!(parked.contains("items_name_key") && parked.contains("(name)=(ada)"), "{parked}");

    paris.db.run("UPDATE items SET name = 'b' WHERE id = 2");
    for place in [&london, &paris] {
        eventually_eq("the parked rows go in", || place.db.run(LIST_ITEMS), "1ada 2b 3c");
    }
}

#[test]
fn a_column_added_at_one_site_holds_back_only_its_table_until_the_other_has_it() {
    let schema = format!("{ITEMS} CREATE TABLE other (id int PRIMARY KEY)");
    let (london, paris) = running([&schema; 2]);
    for name in ["items", "other"] {
        london.site.ctl(&["add-hook", name]).ok();
    }
    let migration = "ALTER TABLE items ADD colour text;";
    london.db.run(&format!("{migration} INSERT INTO items VALUES (1, 'a', 'red')"));
    london.db.run("INSERT INTO other VALUES (7)");
    eventually_eq("the other table flows", || paris.db.run("TABLE other"), "7");
    let parked = || paris.site.json(&["parked", "list"]).to_string();
    eventually("the column is named", || parked().contains("colour"));

    paris.db.run(migration);
    eventually_eq("it resumes by itself", || paris.db.run("TABLE items"), "1|a|red");
    eventually("nothing is parked", || london.site.ctl(&["wait"]).code == 0);
}
