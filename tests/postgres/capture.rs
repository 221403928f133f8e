//! Every committed change is logged, once, with its transaction.

use crate::{
    node::{ITEMS, LIST_ITEMS, Node, pair, story, table},
    server::{Server, program},
    support::{block_on, eventually, eventually_eq, eventually_ok, run},
};

fn hooked(schema: &str, more: &str) -> Node {
    let node = Node::new("london", schema, more);
    node.hook(&table("items"));
    node
}

#[test]
fn a_transaction_that_commits_after_a_later_one_is_neither_skipped_nor_waited_for() {
    let london = hooked(ITEMS, "");
    let (slow, abandoned) = (london.db.connect(), london.db.connect());
    slow.run(
        "BEGIN; INSERT INTO items VALUES (1, 'a'); SAVEPOINT s; INSERT INTO items VALUES (2, 'b')",
    );
    abandoned.run("BEGIN; INSERT INTO items VALUES (9, 'z')");
    london.db.run("INSERT INTO items VALUES (3, 'c')");
    eventually_eq("the later one is logged unasked", || story(&london.entries()), "3");

    abandoned.run("ROLLBACK");
    london.db.run("INSERT INTO items VALUES (4, 'd')");
    assert_eq!(story(&london.settled_entries()), "4");
    slow.run("COMMIT");
    assert_eq!(story(&london.settled_entries()), "1+2");
}

#[test]
fn changes_with_the_same_timestamp_are_all_tracked() {
    let (mut london, paris) = pair(ITEMS, &["items"]);
    for (id, name) in [(1, "a"), (2, "b"), (1, "c")] {
        london.while_stopped(|london| {
            let upsert = "ON CONFLICT (id) DO UPDATE SET name = excluded.name";
            london.db.run(&format!("INSERT INTO items VALUES ({id}, '{name}') {upsert}"));
            london.db.admin().run("UPDATE rabl.changes SET written = '2020-01-01 00:00Z'");
        });
        london.send_to(&paris);
    }
    assert_eq!(paris.db.run(LIST_ITEMS), "1c 2b");
}

#[test]
fn transactions_made_while_the_daemon_was_down_keep_their_bounds() {
    let mut london = hooked(ITEMS, "");
    london.while_stopped(|london| {
        london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
        london.db.run("INSERT INTO items VALUES (3, 'c'), (4, 'd')");
        london
            .db
            .run("UPDATE items SET name = 'e' WHERE id = 4; INSERT INTO items VALUES (5, 'f')");
    });
    assert_eq!(story(&london.settled_entries()), "1+2 3+4+5");
}

#[test]
fn a_backlog_is_cut_between_transactions_and_skips_none() {
    let mut london = hooked(ITEMS, "");
    let slow = london.db.connect();
    london.while_stopped(|london| {
        slow.run("BEGIN; INSERT INTO items VALUES (0, 'a')");
        for rows in ["1, 6000", "6001, 12000", "12001, 12005"] {
            london.db.run(&format!("INSERT INTO items SELECT generate_series({rows})"));
        }
    });
    let story_so_far = story(&london.settled_entries());
    let sizes = Vec::from_iter(story_so_far.split(' ').map(|group| group.split('+').count()));
    assert_eq!(sizes, [6000, 6000, 5]);
    slow.run("COMMIT");
    assert_eq!(story(&london.settled_entries()), "0");
    assert_eq!(london.db.admin().run("SELECT count(*) FROM rabl.changes"), "0");
}

#[test]
fn a_row_that_is_named_twice_in_a_backlog_gets_one_version_with_the_later_time() {
    let (mut london, paris) = pair(ITEMS, &["items"]);
    london.while_stopped(|london| {
        london.db.run(
            "INSERT INTO items SELECT generate_series(1, 41000);
             UPDATE items SET name = 'again' WHERE id IN (2, 20002)",
        );
        paris.db.run("INSERT INTO items VALUES (1, 'between')");
        london.db.run("UPDATE items SET name = 'last' WHERE id IN (1, 20001)");
    });
    let changes = london.changes();
    assert_eq!(changes.len(), 41000);
    paris.apply(changes.into_iter().filter(|row| row.id.key.to_text() == "1").collect());
    assert_eq!(paris.losers(), [r#"{"id":1,"name":"between"}"#]);
}

#[test]
fn past_its_limit_the_queue_holds_each_row_once_and_loses_nothing() {
    let mut london = hooked(ITEMS, "queue_limit = 100");
    let paris = Node::new("paris", ITEMS, "");
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
    london.send_to(&paris);
    london.while_stopped(|london| {
        london.db.run(&"UPDATE items SET name = md5(name) WHERE id = 1;".repeat(1000));
        london.db.run("DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (3, 'c')");
        let queued =
            "SELECT (SELECT count(*) <= 100 FROM rabl.changes), count(*) FROM rabl.overflow";
        assert_eq!(london.db.admin().run(queued), "t|3");
    });
    let changes = london.changes();
    assert_eq!((changes.len(), paris.apply(changes)), (3, vec![]));
    london.assert_same(&paris, "items");
    assert_eq!(paris.db.run("SELECT id FROM items ORDER BY id"), "1\n3");
}

#[test]
fn a_row_that_was_set_aside_and_written_again_gets_one_version() {
    let mut london = hooked(ITEMS, "");
    let (admin, migration) = (london.db.admin(), london.db.connect());
    london.while_stopped(|london| {
        london.db.run("INSERT INTO items SELECT generate_series(1, 6000)");
        migration.run("BEGIN; LOCK items");
    });
    eventually_eq("they are set aside", || admin.run("SELECT count(*) FROM rabl.overflow"), "6000");
    // The overflow is emptied 5,000 at a time, and this key sorts last.
    migration.run("UPDATE items SET name = 'again' WHERE id = 999");
    london.while_stopped(|_| drop(migration.run("COMMIT")));
    let changes = london.changes();
    assert_eq!(changes.iter().filter(|row| row.id.key.to_text() == "999").count(), 1);
    assert_eq!(changes.len(), 6000);
}

#[test]
fn a_commit_that_missed_the_log_is_logged_at_the_next_start() {
    let mut london = hooked(ITEMS, "");
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
    assert_eq!(story(&london.settled_entries()), "1+2");
    london.while_stopped(|_| {});
    assert_eq!(story(&london.settled_entries()), "");
    london.while_stopped(|london| {
        london.db.admin().run("UPDATE rabl.outbox SET previous = stamp, stamp = 1");
    });
    assert_eq!(story(&london.settled_entries()), "1+2");
}

#[test]
fn a_database_restored_from_a_dump_calls_for_a_sync_and_its_new_writes_count() {
    let (mut london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    london.send_to(&paris);
    let dump = london.local.disk.path().join("dump");
    run(program("pg_dump").arg("-Fc").arg("-f").arg(&dump).arg(&london.db.admin_url)).ok();
    london.db.run("UPDATE items SET name = 'lost'; INSERT INTO items VALUES (2, 'b')");
    london.send_to(&paris);

    london.while_stopped(|london| {
        london.db.admin().run("DROP SCHEMA rabl CASCADE; DROP TABLE items");
        run(program("pg_restore").args(["-d", &london.db.admin_url]).arg(&dump)).ok();
        london.db.run("UPDATE items SET name = 'new'");
    });
    assert_eq!(
        story(&london.settled_entries()),
        "gap gap 1",
        "for the database, and for its table"
    );
    paris.apply(london.scan());
    london.apply(paris.scan());
    assert_eq!(london.db.run(LIST_ITEMS), "1new 2b");
    london.assert_same(&paris, "items");
    assert_eq!(paris.losers(), [r#"{"id":1,"name":"lost"}"#]);
}

#[test]
fn a_locked_table_holds_back_no_other() {
    let mut london = hooked(&format!("{ITEMS} CREATE TABLE other (id int PRIMARY KEY)"), "");
    london.hook(&table("other"));
    let migration = london.db.connect();
    london.while_stopped(|london| {
        london.db.run("INSERT INTO items VALUES (1, 'a')");
        london.db.run("INSERT INTO other VALUES (7)");
        migration.run("BEGIN; ALTER TABLE items ALTER name TYPE varchar(5)");
    });
    eventually_eq("the other table flows", || story(&london.entries()), "7");
    migration.run("COMMIT");
    assert_eq!(london.changes()[0].siblings[0].content.value, r#"{"id":1,"name":"a"}"#);
}

#[test]
fn a_table_rewritten_under_a_pass_does_not_look_deleted() {
    let mut london = hooked(ITEMS, "");
    let migration = london.db.connect();
    london.while_stopped(|london| {
        london.db.run("INSERT INTO items VALUES (1, 'a')");
        migration.run("BEGIN; ALTER TABLE items ALTER name TYPE text USING name || '!'");
    });
    let (admin, waiting) = (
        london.db.admin(),
        "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'items'::regclass",
    );
    eventually("a pass waits for the table", || admin.run(waiting) != "0");
    migration.run("COMMIT");
    assert_eq!(london.changes()[0].siblings[0].content.value, r#"{"id":1,"name":"a!"}"#);
}

#[test]
fn prepared_transactions_work_and_a_crashed_server_is_rejoined() {
    let server = Server::start("max_prepared_transactions = 2");
    let london = Node::on(server.database(ITEMS), "london", "");
    london.hook(&table("items"));
    london.db.run("BEGIN; INSERT INTO items VALUES (1, 'a'); PREPARE TRANSACTION 'p'");
    server.kill();
    eventually("the store is unhealthy", || block_on(london.store.health()).is_err());
    server.revive();
    eventually_ok("the store is back", || block_on(london.store.settle()));
    london.db.run("COMMIT PREPARED 'p'");
    assert_eq!(story(&london.settled_entries()), "1");
}
