//! A missing row reaches peers as a delete if someone deleted it, and only then.

use rabl::{object::Object, store};

use crate::{
    node::{self, ITEMS, LIST_ITEMS, Node, pair, story},
    server::Server,
    support::{block_on, eventually, eventually_eq},
};

const PARTITIONED: &str = "
    CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF items DEFAULT;";

/// Row 1 is updated, 2 deleted, 3 replaced, 4 moved out, 11 moved in, 5 given another key, 7 inserted.
const WRITES: &str = "
    UPDATE items SET name = 'b' WHERE id IN (1, 2);
    DELETE FROM items WHERE id IN (2, 3);
    INSERT INTO items VALUES (3, 'b'), (7, 'b');
    UPDATE items SET name = 'c' WHERE id = 3;
    UPDATE items SET id = 14 WHERE id = 4;
    UPDATE items SET id = 8 WHERE id = 11;
    UPDATE items SET id = 6 WHERE id = 5;";
/// What the peer holds after those, if the partition `low` went before they were captured.
const KEPT: &str = "1a 14a";

fn filled() -> (Node, Node) {
    let (london, paris) = pair(PARTITIONED, &["items"]);
    london.db.run("INSERT INTO items SELECT unnest(ARRAY[1, 2, 3, 4, 5, 11]), 'a'");
    london.send_to(&paris);
    let trigger = "SELECT prosrc ~ 'keep_original' FROM pg_proc WHERE proname = 'hook_1'";
    eventually_eq("the trigger has its shortcuts", || london.db.admin().run(trigger), "f");
    (london, paris)
}

#[test]
fn rows_that_vanish_with_changes_queued_are_not_deleted_at_the_peer() {
    // The count of queued changes chooses the trigger's long way, its shortcuts, or the overflow.
    for (count, vanish) in [
        (-100, "ALTER TABLE items DETACH PARTITION low"),
        (100, "DROP TABLE low"),
        (100, "SET session_replication_role = replica; DELETE FROM low"),
        (3_000_000, "DROP TABLE low"),
    ] {
        let (mut london, paris) = filled();
        london.while_stopped(|london| {
            let admin = london.db.admin();
            admin.run(&format!("ALTER SEQUENCE rabl.queued MINVALUE -100 RESTART {count}"));
            london.db.run(WRITES);
            admin.run(vanish);
        });
        london.send_to(&paris);
        assert_eq!(paris.db.run(LIST_ITEMS), KEPT, "{count}: {vanish}");

        london.db.run(&format!(
            "DROP TABLE IF EXISTS low; CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
             GRANT ALL ON low TO {}",
            london.db.role
        ));
        assert_eq!(london.apply(paris.scan()), []);
        assert_eq!(london.db.run(LIST_ITEMS), KEPT, "a sync brings them back");
        london.assert_same(&paris, "items");
    }
}

#[test]
fn deletes_are_told_from_losses_in_a_backlog() {
    let filler = |rows| format!("INSERT INTO items SELECT generate_series(100, 100 + {rows});");
    let touch = "UPDATE items SET name = name WHERE id < 100;";
    // They come after the rows' first changes were cut off, or deep in a very large transaction.
    for transactions in
        [vec![touch.into(), filler(10_000), WRITES.into()], vec![filler(21_000) + WRITES]]
    {
        let (mut london, paris) = filled();
        london.while_stopped(|london| {
            transactions.iter().for_each(|sql| drop(london.db.run(sql)));
            london.db.run("DROP TABLE low");
        });
        let mut changes = london.changes();
        changes.retain(|row| row.id.key.len() < 3);
        assert_eq!(paris.apply(changes), []);
        assert_eq!(paris.db.run(LIST_ITEMS), KEPT);
    }
}

#[test]
fn deletes_are_told_from_losses_after_being_set_aside() {
    let (mut london, paris) = filled();
    let migration = london.db.connect();
    london.while_stopped(|london| {
        london.db.run(WRITES);
        migration.run("BEGIN; DROP TABLE low");
    });
    let set_aside = "SELECT count(*) FROM rabl.overflow";
    eventually("they are set aside", || london.db.admin().run(set_aside) != "0");
    migration.run("COMMIT");
    london.send_to(&paris);
    assert_eq!(paris.db.run(LIST_ITEMS), KEPT);
}

#[test]
fn a_delete_by_a_trigger_that_fires_before_ours_counts() {
    let schema = format!(
        "{ITEMS} CREATE FUNCTION sweep() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN DELETE FROM items WHERE id = NEW.id; RETURN NULL; END';
         CREATE TRIGGER a_sweep AFTER INSERT OR UPDATE ON items
             FOR EACH ROW WHEN (NEW.name = 'spent') EXECUTE FUNCTION sweep()"
    );
    // In the queue, and in the overflow.
    for count in [100, 3_000_000] {
        let (mut london, paris) = pair(&schema, &["items"]);
        london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'a'), (3, 'a')");
        london.send_to(&paris);
        london.while_stopped(|london| {
            london.db.admin().run(&format!("ALTER SEQUENCE rabl.queued RESTART {count}"));
            london.db.run("UPDATE items SET name = 'spent' WHERE id = 1");
            london.db.run("DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (2, 'spent')");
        });
        london.send_to(&paris);
        assert_eq!(paris.db.run(LIST_ITEMS), "3a", "{count}");
    }
}

#[test]
fn deletes_queued_in_the_second_format_still_count_and_its_upgrade_waits_for_writers() {
    let db = Server::shared().database("");
    let (admin, writer) = (db.admin(), db.admin());
    admin.run(&include_str!("format-2.sql").replace("replicator", &db.role));
    writer.run("BEGIN; DELETE FROM items WHERE id = 4");

    let (local, _dir) = node::local("london", &db.rabl_url, "");
    let waiting = block_on(store::open(&local)).unwrap().store;
    let problem = block_on(waiting.health()).unwrap_err().to_string();
    assert!(problem.contains("an open transaction"), "{problem}");
    block_on(waiting.close());
    writer.run("COMMIT");

    let mut london = Node::on(db, "london", "");
    assert_eq!(admin.run("TABLE rabl.format"), "3");
    let told = |row: &Object| format!("{} {}", row.id.key, row.siblings[0].deleted);
    // Before these come the four inserts in the dump's outbox.
    let mut changes = Vec::from_iter(london.changes()[4..].iter().map(told));
    changes.sort();
    assert_eq!(changes, ["1 false", "2 true", "3 true", "4 true"]);

    london.while_stopped(|london| {
        admin.run("UPDATE items SET name = 'c'");
        london.db.run_with_triggers_off("DELETE FROM items");
    });
    assert_eq!(story(&london.settled_entries()), "", "the trigger has been rewritten");
}
