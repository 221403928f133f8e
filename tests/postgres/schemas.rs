//! Tables that differ between sites, and rows that one site cannot take.

use rabl::store::Refused;

use crate::node::{ITEMS, LIST_ITEMS, Node, pair, table};

/// Asserts that these keys wait for a reason that mentions `cause`, and that they go in after `mend`.
#[track_caller]
fn assert_waits(sink: &Node, refused: Vec<Refused>, keys: &[&str], cause: &str, mend: &str) {
    assert_eq!(Vec::from_iter(refused.iter().map(|row| row.object.id.key.to_string())), keys);
    for Refused { reason, waiting, .. } in &refused {
        assert!(*waiting && reason.contains(cause), "{reason}");
    }
    sink.db.run(mend);
    assert_eq!(sink.apply(refused.into_iter().map(|row| row.object).collect()), []);
}

#[test]
fn rows_that_a_table_cannot_take_wait_with_their_reasons_and_the_rest_go_in() {
    let london = Node::new(
        "london",
        "CREATE TABLE items (id text PRIMARY KEY, name text, price numeric)",
        "",
    );
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name varchar(3) CHECK (name <> 'no'), price numeric(5, 2))";
    let paris = Node::new("paris", schema, "");
    london.hook(&table("items"));
    for (row, key, cause, mend) in [
        ("'1', 'long', 1.00", "1", "too long", "ALTER TABLE items ALTER name TYPE text"),
        (
            "'2', 'no', 1.00",
            "2",
            "items_name_check",
            "ALTER TABLE items DROP CONSTRAINT items_name_check",
        ),
        (
            "'3', 'a', 1.005",
            "3",
            "would turn 1.005 into 1.01",
            "ALTER TABLE items ALTER price TYPE numeric",
        ),
        (
            "'x', 'a', 1.00",
            "x",
            "does not fit the primary key",
            "ALTER TABLE items ALTER id TYPE text",
        ),
    ] {
        london.db.run(&format!("INSERT INTO items VALUES ({row}), (ascii('{key}'), 'ok', 2.00)"));
        assert_waits(&paris, paris.apply(london.changes()), &[key], cause, mend);
    }
    london.assert_same(&paris, "items");
}

#[test]
fn rows_wait_for_their_table_and_its_grants() {
    let (london, paris) = (Node::new("london", ITEMS, ""), Node::new("paris", "", ""));
    london.hook(&table("items"));
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    let grant = format!("GRANT ALL ON items TO {}", paris.db.role);
    assert_waits(
        &paris,
        paris.apply(london.changes()),
        &["1"],
        "does not exist",
        &format!("{ITEMS} {grant}"),
    );
    for (key, revoked) in [("2", "ALL"), ("3", "INSERT")] {
        paris.db.run(&format!("REVOKE {revoked} ON items FROM {}", paris.db.role));
        london.db.run(&format!("INSERT INTO items VALUES ({key}, 'b')"));
        assert_waits(&paris, paris.apply(london.changes()), &[key], "permission denied", &grant);
    }
    assert_eq!(paris.db.run(LIST_ITEMS), "1a 2b 3b");
}

#[test]
fn unique_values_can_be_swapped_and_passed_on() {
    let (london, paris) =
        pair("CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE)", &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    london.send_to(&paris);
    london.db.run(
        "UPDATE items SET name = NULL WHERE id = 1; UPDATE items SET name = 'a' WHERE id = 2;
         UPDATE items SET name = 'b' WHERE id = 1; UPDATE items SET id = 0 WHERE id = 3",
    );
    london.send_to(&paris);
    assert_eq!(paris.db.run(LIST_ITEMS), "0c 1b 2a");
}

#[test]
fn the_same_migration_at_both_sites_makes_no_traffic_and_no_conflicts() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
    london.send_to(&paris);
    let migration = "ALTER TABLE items ADD stock int NOT NULL DEFAULT 5, ALTER name TYPE varchar USING upper(name)";
    paris.db.run(migration);
    assert_eq!(paris.apply(london.scan()), []);
    assert_eq!(paris.db.run(LIST_ITEMS), "1A 2B", "old copies do not undo it");
    london.db.run(migration);
    london.db.run("UPDATE items SET stock = 4 WHERE id = 1");
    let changes = london.changes();
    assert_eq!(changes.len(), 1);
    assert_eq!(paris.apply(changes), []);
    london.assert_same(&paris, "items");
    assert_eq!(paris.losers(), [""; 0]);
}

#[test]
fn writes_go_on_while_a_key_is_renamed_or_retyped_even_with_the_daemon_down() {
    let schema = "CREATE TABLE items (id int, name text, day date DEFAULT '2020-03-04', PRIMARY KEY (id, day))";
    for schema in [
        ITEMS,
        schema,
        &format!("{schema} PARTITION BY RANGE (day); CREATE TABLE part PARTITION OF items DEFAULT"),
    ] {
        let (mut london, paris) = pair(schema, &["items"]);
        let (app, old_snapshot) = (london.db.connect(), london.db.connect());
        app.run("INSERT INTO items SELECT generate_series(1, 20)");
        london.send_to(&paris);
        london.while_stopped(|london| {
            for (n, migration) in (1..).zip([
                "ALTER TABLE items ALTER id TYPE bigint",
                "ALTER TABLE items RENAME id TO number",
                "ALTER TABLE items ADD id text",
            ]) {
                old_snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
                london.db.run(migration);
                paris.db.run(migration);
                old_snapshot.run(&format!("INSERT INTO items VALUES (-{n}); COMMIT"));
                app.run(&format!("INSERT INTO items VALUES (500000000{n}, 'b')"));
            }
            app.run(
                "UPDATE items SET number = 21 WHERE number = 1; DELETE FROM items WHERE number = 2",
            );
        });
        london.send_to(&paris);
        app.run("UPDATE items SET name = 'c' WHERE number = 3");
        london.send_to(&paris);
        london.assert_same(&paris, "items");
    }
}

#[test]
fn a_key_that_means_another_row_here_is_refused() {
    let london = Node::new("london", "CREATE TABLE items (id text PRIMARY KEY, name text)", "");
    let paris = Node::new("paris", ITEMS, "");
    london.hook(&table("items"));
    london.db.run("INSERT INTO items VALUES ('1', 'a')");
    london.send_to(&paris);
    london.db.run("INSERT INTO items VALUES ('01', 'b'), ('2', 'c')");
    let mend = "ALTER TABLE items ALTER id TYPE text";
    assert_waits(&paris, paris.apply(london.changes()), &["01"], "same primary key", mend);
    london.assert_same(&paris, "items");
}

#[test]
fn a_domain_of_less_precision_does_not_round_a_new_row() {
    let schema = |scale| {
        format!(
            "CREATE DOMAIN price numeric(9, {scale}); CREATE TABLE items (id int PRIMARY KEY, p price)"
        )
    };
    let (london, paris) = (Node::new("london", &schema(3), ""), Node::new("paris", &schema(2), ""));
    london.hook(&table("items"));
    london.db.run("INSERT INTO items VALUES (1, 1.005)");
    let mend = "ALTER TABLE items ALTER p TYPE numeric";
    assert_waits(&paris, paris.apply(london.changes()), &["1"], "would turn 1.005", mend);
}
