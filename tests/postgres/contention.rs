//! Writes to the same rows at two sites, and applying beside local writers.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::{
    node::{ITEMS, LIST_ITEMS, pair},
    support::{block_on, eventually},
};

#[test]
fn concurrent_changes_converge_on_the_later_and_the_loser_is_kept() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    london.send_to(&paris);
    london.db.run(
        "UPDATE items SET name = 'tea' WHERE id IN (1, 2); INSERT INTO items VALUES (4, 'tea')",
    );
    paris.db.run("UPDATE items SET name = 'wine'; DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (4, 'wine')");
    london.db.run("UPDATE items SET name = 'ale' WHERE id = 3");
    london.exchange(&paris);

    assert_eq!(london.db.run(LIST_ITEMS), "1wine 3ale 4wine");
    london.assert_same(&paris, "items");
    for node in [&london, &paris] {
        let mut losers = node.losers();
        losers.sort();
        let row = |(id, name)| format!(r#"{{"id":{id},"name":"{name}"}}"#);
        assert_eq!(losers, [(1, "tea"), (2, "tea"), (3, "wine"), (4, "tea")].map(row));
        assert_eq!(node.changes(), [], "nothing echoes");
    }
}

#[test]
fn a_delete_of_a_row_that_is_not_there_leaves_a_tombstone() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    let insert = london.changes();
    london.db.run("DELETE FROM items");
    london.send_to(&paris);
    assert_eq!(paris.apply(insert), []);
    assert_eq!(paris.db.run(LIST_ITEMS), "");
    assert!(paris.scan()[0].siblings[0].deleted);
    london.assert_same(&paris, "items");
}

#[test]
fn applying_gives_way_to_a_transaction_that_locks_in_the_other_order() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
    london.send_to(&paris);
    london.db.run("UPDATE items SET name = 'x'");
    let (changes, store) = (london.changes(), paris.store.clone());

    // With no grace at all, any cycle that we joined would abort the application.
    let app = paris.db.admin();
    app.run("SET deadlock_timeout = '1ms'; BEGIN; UPDATE items SET name = 'local' WHERE id = 2");
    let applying = thread::spawn(move || {
        let mut left = changes;
        while !left.is_empty() {
            let refused = block_on(store.apply(&"london".into(), left)).unwrap();
            left = refused.into_iter().map(|refused| refused.object).collect();
        }
    });
    let waiting =
        "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    eventually("the batch waits for the row", || app.run(waiting) != "0");
    app.run("UPDATE items SET name = 'local' WHERE id = 1; COMMIT");
    applying.join().unwrap();

    paris.send_to(&london);
    assert_eq!(london.db.run(LIST_ITEMS), "1local 2local");
    london.assert_same(&paris, "items");
}

#[test]
fn an_application_that_waits_for_us_survives_its_deadlock_check_while_we_wait_for_it() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (0, 'a')");
    london.send_to(&paris);
    let (app, admin) = (paris.db.connect(), paris.db.admin());
    let insert = "INSERT INTO items SELECT generate_series(1, 300)";
    app.run(&format!("BEGIN; {insert}"));
    london.db.run(&format!("UPDATE items SET name = 'b'; {insert}"));
    let (changes, store) = (london.changes(), paris.store.clone());
    let applying = thread::spawn(move || block_on(store.apply(&"london".into(), changes)));

    // The batch holds row 0 for seconds, while it waits for each of the other keys in turn.
    let sifting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'rabl' AND wait_event = 'transactionid' AND xact_start < now() - interval '0.3 s'";
    eventually("the batch tries its rows one by one", || admin.run(sifting) != "0");
    app.run("UPDATE items SET name = 'local' WHERE id = 0; COMMIT");
    applying.join().unwrap().unwrap();
    assert_eq!(paris.db.run("SELECT name FROM items WHERE id = 0"), "local");
}

#[test]
fn a_row_that_comes_and_goes_just_before_a_peers_insert_is_a_delete_of_its_own() {
    let stalling = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT pg_try_advisory_xact_lock(7) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NEW; END $$;
        CREATE TRIGGER stall BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION stall();
        ALTER TABLE items ENABLE REPLICA TRIGGER stall; SELECT pg_advisory_lock(7)";
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    london.changes();
    london.db.run("UPDATE items SET name = 'b'");
    let (app, admin) = (paris.db.connect(), paris.db.admin());
    app.run(stalling);
    let (changes, store) = (london.changes(), paris.store.clone());
    let applying = thread::spawn(move || block_on(store.apply(&"london".into(), changes)));
    let stalled = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    eventually("the insert is about to happen", || admin.run(stalled) != "0");
    app.run("INSERT INTO items VALUES (1, 'brief'); DELETE FROM items");
    app.run("SELECT pg_advisory_unlock(7)");
    assert_eq!(applying.join().unwrap().unwrap(), []);

    paris.send_to(&london);
    assert_eq!(london.db.run(LIST_ITEMS), "");
    london.assert_same(&paris, "items");
    assert_eq!(paris.losers(), [r#"{"id":1,"name":"b"}"#]);
}

#[test]
fn rows_held_by_an_open_transaction_wait_alone() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    london.send_to(&paris);
    let app = paris.db.connect();
    app.run("BEGIN; UPDATE items SET name = 'held'; INSERT INTO items VALUES (2, 'held')");
    london.db.run("UPDATE items SET name = 'b'; INSERT INTO items VALUES (2, 'c'), (3, 'd')");

    let refused = paris.apply(london.changes());
    assert_eq!(refused.len(), 2);
    assert!(refused.iter().all(|row| row.waiting && row.reason.contains("open transaction")));
    assert_eq!(paris.db.run(LIST_ITEMS), "1a 3d");
    app.run("COMMIT");
    assert_eq!(paris.apply(refused.into_iter().map(|row| row.object).collect()), []);
    assert_eq!(paris.db.run(LIST_ITEMS), "1b 2c 3d");
    assert_eq!(paris.losers().len(), 2);
}

#[test]
fn transfers_arrive_whole_while_local_writers_fight_for_the_same_rows() {
    let (london, paris) =
        pair("CREATE TABLE accounts (id int PRIMARY KEY, balance int)", &["accounts"]);
    london.db.run("INSERT INTO accounts SELECT generate_series(0, 9), 100");
    london.send_to(&paris);
    let done = AtomicBool::new(false);
    let (writer, lockers) = (london.db.connect(), [(); 3].map(|()| paris.db.connect()));
    thread::scope(|scope| {
        for (seed, app) in (0..).zip(&lockers) {
            let done = &done;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                while !done.load(Ordering::Relaxed) {
                    // They lock from high to low, and we from low to high.
                    let lock = |id| format!("SELECT FROM accounts WHERE id = {id} FOR UPDATE;");
                    let locks =
                        lock(random.u8(5..10)) + "SELECT pg_sleep(0.001);" + &lock(random.u8(0..5));
                    assert_eq!(
                        app.run(&(locks + "SELECT sum(balance) FROM accounts")).lines().last(),
                        Some("1000")
                    );
                }
            });
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 0..20 {
                for low in 0..=round % 5 {
                    writer.run(&format!(
                        "UPDATE accounts SET balance = balance - 7 WHERE id = {low};
                         UPDATE accounts SET balance = balance + 7 WHERE id = 9 - {low}"
                    ));
                }
                london.send_to(&paris);
            }
        }));
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    london.assert_same(&paris, "accounts");
}

#[test]
fn applying_fires_none_of_the_users_triggers() {
    let schema = format!(
        "{ITEMS} CREATE TABLE audit (op text);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
         CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION audit()"
    );
    let (london, paris) = pair(&schema, &["items"]);
    for sql in [
        "INSERT INTO items VALUES (1, 'a'), (2, 'b')",
        "UPDATE items SET name = 'c'",
        "DELETE FROM items WHERE id = 1",
    ] {
        london.db.run(sql);
        london.send_to(&paris);
    }
    assert_eq!(paris.db.run(LIST_ITEMS), "2c");
    assert_eq!([&london, &paris].map(|node| node.db.run("SELECT count(*) FROM audit")), ["5", "0"]);
}

#[test]
fn rows_changed_with_triggers_off_show_as_differences_and_are_repaired() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    london.send_to(&paris);
    london.db.run_with_triggers_off(
        "UPDATE items SET name = 'x' WHERE id = 1; DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (4, 'y')",
    );
    let (ours, theirs) = (london.digests(), paris.digests());
    let differs = |id: &i32| {
        ours.get(&format!("public/items/{id}")) != theirs.get(&format!("public/items/{id}"))
    };
    assert_eq!(Vec::from_iter((1..=4).filter(differs)), [1, 2, 4]);

    paris.apply(london.scan());
    london.apply(paris.scan());
    assert_eq!(paris.db.run(LIST_ITEMS), "1x 2b 3c 4y");
    london.assert_same(&paris, "items");
}

#[test]
fn a_first_copy_does_not_undo_a_delete_that_has_yet_to_be_captured() {
    let (london, paris) = pair(&format!("{ITEMS} INSERT INTO items VALUES (1, 'a')"), &["items"]);
    let copy = london.scan();
    // Without a notification, the delete most likely waits until the copy arrives.
    paris.db.admin().run("SELECT setval('rabl.queued', 100); DELETE FROM items");
    assert_eq!(paris.apply(copy), []);
    assert_eq!(paris.db.run(LIST_ITEMS), "");
    paris.send_to(&london);
    london.assert_same(&paris, "items");
}

#[test]
fn an_update_that_a_replica_trigger_would_alter_is_parked() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a')");
    london.send_to(&paris);
    paris.db.run(
        "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
         CREATE TRIGGER shout BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION shout();
         ALTER TABLE items ENABLE ALWAYS TRIGGER shout",
    );
    london.db.run("UPDATE items SET name = 'b'");
    assert_eq!(paris.apply(london.changes()).len(), 1);
    assert_eq!(paris.db.run(LIST_ITEMS), "1a");
}
