//! `add-hook`, `remove-hook`, and what they refuse.

use rabl::{finding::Level, store};

use crate::{
    node::{self, ITEMS, LIST_ITEMS, Node, pair, story, table},
    server::Server,
    support::{block_on, eventually, eventually_eq, eventually_ok},
};

fn two_way(name: &str, peer: &str, schema: &str) -> Node {
    Node::new(name, schema, &format!("[peers.{peer}]\nbrokers = ['amqp://127.0.0.1:1']"))
}

#[track_caller]
fn refusal(node: &Node, name: &str) -> String {
    block_on(node.store.hook(&table(name), &[])).unwrap_err().to_string()
}

/// The SQL in a refusal.
fn mends(refusal: &str) -> String {
    refusal.lines().filter(|line| line.starts_with("    ")).collect()
}

#[test]
fn tables_that_cannot_be_replicated_are_refused_with_the_mend() {
    let schema = format!(
        "{ITEMS} CREATE TABLE heap (n int); CREATE VIEW seen AS TABLE items;
         CREATE TABLE floats (x float8 PRIMARY KEY); CREATE TABLE late (n int PRIMARY KEY DEFERRABLE);
         CREATE UNLOGGED TABLE frail (n int PRIMARY KEY);
         CREATE TABLE private (n int PRIMARY KEY); ALTER TABLE private ENABLE ROW LEVEL SECURITY"
    );
    let london = Node::new("london", &schema, "");
    london.db.run(&format!("REVOKE TRIGGER ON items FROM {}", london.db.role));
    for (name, mend) in [
        ("heap", "ADD PRIMARY KEY"),
        ("seen", "is a view"),
        ("nothing", "does not exist"),
        ("floats", "use another primary key"),
        ("late", "NOT DEFERRABLE"),
        ("frail", "ALTER TABLE frail SET LOGGED"),
        ("private", "BYPASSRLS"),
        ("items", "GRANT TRIGGER ON items"),
    ] {
        let refusal = refusal(&london, name);
        assert!(refusal.contains(mend), "{refusal}");
    }
    assert_eq!(block_on(london.store.hooks()).unwrap(), []);
}

#[test]
fn colliding_sequences_are_caught_and_the_mend_keeps_them_apart() {
    for id in [
        "serial",
        "bigint GENERATED ALWAYS AS IDENTITY",
        "int GENERATED ALWAYS AS IDENTITY (INCREMENT -1)",
    ] {
        let schema = format!(
            "CREATE TABLE items (id {id} PRIMARY KEY, name text); INSERT INTO items (name) VALUES ('a'), ('b'), ('c')"
        );
        let (london, paris) =
            (two_way("london", "paris", &schema), two_way("paris", "london", &schema));
        for node in [&london, &paris] {
            let refusal = refusal(node, "items");
            assert!(refusal.contains("items_id_seq"), "{refusal}");
            node.db.run(&mends(&refusal));
            node.hook(&table("items"));
            node.db.run("INSERT INTO items (name) VALUES ('d'), ('e')");
        }
        london.exchange(&paris);
        assert_eq!(london.db.run("SELECT count(*) FROM items"), "7");
        london.assert_same(&paris, "items");
    }
}

#[test]
fn every_risk_is_named_until_it_is_mended_or_accepted() {
    let schema = "CREATE TABLE owners (id int PRIMARY KEY);
        CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE, owner int REFERENCES owners, UNIQUE (owner, id));
        CREATE UNIQUE INDEX lower_names ON items (lower(name));
        CREATE TRIGGER always BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        ALTER TABLE items ENABLE ALWAYS TRIGGER always";
    let london = two_way("london", "paris", schema);
    let all = refusal(&london, "items");
    for named in [
        "items_name_key",
        "lower_names",
        "items_owner_fkey",
        "always",
        "--accept unique,foreign-keys,triggers",
    ] {
        assert!(all.contains(named), "{all}");
    }
    assert!(!all.contains("items_owner_id_key"), "{all}");

    assert!(refusal(&london, "owners").contains("items_owner_fkey"));
    let accept = |kind: &str| block_on(london.store.hook(&table("owners"), &[kind.into()]));
    assert!(accept("all").unwrap_err().to_string().contains("use sequences, unique"));
    accept("unique").unwrap_err();
    accept("foreign-keys").unwrap();
    london.hook(&table("owners"));

    london.db.run(&mends(&all));
    london.hook(&table("items"));
    london.db.run("CREATE UNIQUE INDEX later ON items (owner)");
    let findings = block_on(london.store.diagnose());
    assert!(
        findings
            .iter()
            .any(|found| found.level == Level::Warning && found.detail.contains("later")),
        "{findings:?}"
    );
}

#[test]
fn existing_rows_are_taken_in_and_equal_ones_do_not_conflict() {
    let schema = format!("{ITEMS} INSERT INTO items SELECT n, 'a' FROM generate_series(1, 500) n");
    let (london, paris) = pair(&schema, &["items"]);
    assert_eq!(story(&london.settled_entries()), "gap");
    london.hook(&table("items"));
    assert_eq!(story(&london.settled_entries()), "");
    assert_eq!(london.digests().len(), 500);
    london.assert_same(&paris, "items");
    london.db.run("UPDATE items SET name = 'b' WHERE id = 1; DELETE FROM items WHERE id > 100");
    london.send_to(&paris);
    london.assert_same(&paris, "items");
    assert_eq!((paris.scan().len(), paris.losers().len()), (500, 0));
}

#[test]
fn a_row_changed_before_the_first_scan_conflicts_only_with_a_copy_that_differed() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text, at timestamptz) PARTITION BY RANGE (id);
        CREATE TABLE reordered (gone int, at timestamptz, name text, id int NOT NULL);
        ALTER TABLE reordered DROP gone; ALTER TABLE items ATTACH PARTITION reordered DEFAULT;
        INSERT INTO items SELECT n, 'a', '2020-03-04 05:06Z' FROM generate_series(1, 5) n";
    let (mut london, paris) = (Node::new("london", schema, ""), Node::new("paris", schema, ""));
    paris.db.run("UPDATE items SET name = 'differed' WHERE id = 4");
    london.hook(&table("items"));
    paris.hook(&table("items"));
    london.while_stopped(|london| {
        london.db.run("UPDATE items SET name = 'b' WHERE id IN (1, 4)");
        london.db.run("UPDATE items SET name = 'c' WHERE id = 1");
        london.db.run("DELETE FROM items WHERE id = 2; UPDATE items SET id = 6 WHERE id = 3");
    });
    let old_copies = paris.scan();
    london.send_to(&paris);
    assert_eq!(london.apply(old_copies), []);

    assert_eq!(paris.db.run(LIST_ITEMS), "1c 4b 5a 6a");
    london.assert_same(&paris, "items");
    for node in [&london, &paris] {
        assert_eq!(node.losers(), [r#"{"at":"2020-03-04 05:06:00+00","id":4,"name":"differed"}"#]);
    }
    let kept = "SELECT count(*), (SELECT prosrc ~ 'keep_original' FROM pg_proc WHERE proname = 'hook_1') FROM rabl.originals";
    eventually_eq("originals go after the scan", || london.db.admin().run(kept), "0|f");
}

#[test]
fn truncate_is_refused_until_the_hook_is_removed() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)";
    let london = Node::new("london", schema, "");
    london.hook(&table("items"));
    let app = london.db.connect();
    app.run("INSERT INTO items VALUES (1, 'a')");
    for name in ["items", "low"] {
        assert!(app.try_run(&format!("TRUNCATE {name}")).unwrap_err().contains("Use DELETE"));
    }
    app.run(&format!(
        "CREATE TABLE high PARTITION OF items DEFAULT; GRANT TRIGGER ON high TO {}",
        london.db.role
    ));
    eventually("a new partition is guarded", || app.try_run("TRUNCATE high").is_err());
    app.run("ALTER TABLE items DETACH PARTITION high; TRUNCATE high");
    assert_eq!(app.run(LIST_ITEMS), "1a");

    for _ in 0..2 {
        block_on(london.store.unhook(&table("items"))).unwrap();
    }
    assert_eq!(app.run("SELECT count(*) FROM pg_trigger"), "0");
    app.run("INSERT INTO items VALUES (2, 'b')");
    assert_eq!(london.changes().len(), 1, "what was written while hooked is still sent");
    app.run("TRUNCATE items");
}

#[test]
fn a_table_that_lost_its_trigger_makes_the_store_unhealthy_and_deletes_nothing() {
    let mut london = Node::new("london", ITEMS, "");
    london.hook(&table("items"));
    london.while_stopped(|london| {
        london.db.run("INSERT INTO items VALUES (1, 'a'); ALTER TABLE items RENAME TO old");
        london.db.run(&format!("{ITEMS} GRANT ALL ON items TO {}", london.db.role));
    });
    let problem = block_on(london.store.health()).unwrap_err().to_string();
    assert!(problem.contains("rablctl add-hook"), "{problem}");
    london.hook(&table("items"));
    eventually_ok("it is healthy", || block_on(london.store.health()));
    london.db.run("INSERT INTO items VALUES (2, 'b'); INSERT INTO old VALUES (3, 'c')");
    eventually_ok("it settles", || block_on(london.store.settle()));
    assert_eq!(story(&london.settled_entries()), "2");
}

#[test]
fn a_key_past_the_limit_is_refused_at_the_write() {
    let london = Node::new("london", "CREATE TABLE words (word text PRIMARY KEY)", "");
    london.hook(&table("words"));
    let app = london.db.connect();
    app.run("INSERT INTO words SELECT repeat('a', n) FROM generate_series(1981, 2000) n");
    let error = app.try_run("INSERT INTO words VALUES (repeat('a', 2001))").unwrap_err();
    assert!(error.contains("at most 2000 bytes"), "{error}");
    assert_eq!(london.changes().len(), 20);
}

#[test]
fn a_role_without_its_grants_and_a_second_daemon_are_told_so() {
    let london = Node::new("london", ITEMS, "");
    for (url, problem) in [
        (&london.db.app_url, "GRANT SET ON PARAMETER session_replication_role"),
        (&london.db.rabl_url, "another rabld is using this database"),
    ] {
        let (local, _dir) = node::local("paris", url, "");
        let second = block_on(store::open(&local)).unwrap().store;
        let error = block_on(second.health()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_hook_is_listed_by_the_time_its_gap_is_logged() {
    let london = Node::new("london", &format!("{ITEMS} INSERT INTO items VALUES (1, 'a')"), "");
    let (items, mut log) = (table("items"), london.local.log.watch());
    let listing = async {
        log.wait_for(|extent| extent.head.offset > 0).await.map(drop).unwrap();
        london.store.hooks().await
    };
    let both = async { tokio::try_join!(london.store.hook(&items, &[]), listing) };
    assert_eq!(block_on(both).unwrap().1, [table("items")]);
}

#[test]
fn rows_that_no_trigger_saw_call_for_a_sync() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE loaded (LIKE items); INSERT INTO loaded VALUES (1, 'a')";
    let london = Node::new("london", schema, "");
    london.hook(&table("items"));
    london.db.run("ALTER TABLE items ATTACH PARTITION loaded DEFAULT");
    eventually("attaching logs a gap", || story(&london.entries()) == "gap");

    london.db.run("ALTER TABLE loaded DISABLE TRIGGER rabl_hook");
    eventually("that is noticed", || block_on(london.store.health()).is_err());
    london.db.run("ALTER TABLE loaded ENABLE TRIGGER rabl_hook");
    eventually("enabling logs a gap", || story(&london.entries()) == "gap");
}

#[test]
fn a_trigger_that_was_off_or_a_truncate_that_got_through_calls_for_a_sync() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)";
    let mut london = Node::new("london", schema, "");
    london.hook(&table("items"));
    for (sql, told) in [
        (
            "ALTER TABLE low DISABLE TRIGGER ALL; INSERT INTO low VALUES (1, 'a'); ALTER TABLE low ENABLE TRIGGER ALL",
            "gap",
        ),
        ("CREATE TABLE ungranted PARTITION OF items DEFAULT", ""),
        ("INSERT INTO items VALUES (11, 'b')", "11"),
        ("TRUNCATE ungranted", "gap"),
    ] {
        london.while_stopped(|london| drop(london.db.run(sql)));
        assert_eq!(story(&london.settled_entries()), told, "{sql}");
    }
}

#[test]
fn a_database_in_the_first_format_is_migrated_with_what_waits_in_it() {
    let db = Server::shared().database("");
    db.admin().run(&include_str!("format-1.sql").replace("replicator", &db.role));
    let (london, paris) = (Node::on(db, "london", ""), Node::new("paris", ITEMS, ""));
    assert_eq!(london.db.admin().run("TABLE rabl.format"), "3");
    assert_eq!(block_on(london.store.hooks()).unwrap(), [table("items")]);
    london.db.admin().run("ALTER TABLE items RENAME id TO n; INSERT INTO items VALUES (4, 'd'); ALTER TABLE items RENAME n TO id");

    let changes = london.changes();
    assert_eq!(Vec::from_iter(changes.iter().map(|row| row.clock.entries().len())), [2, 1]);
    assert_eq!(paris.apply(changes), []);
    assert_eq!(paris.apply(london.scan()), []);
    assert_eq!((paris.db.run(LIST_ITEMS), paris.scan().len()), ("1a 2waiting 4d".into(), 4));
    assert_eq!(paris.losers(), [""; 0]);
}

#[test]
fn a_hooked_table_that_cannot_be_read_does_not_pass_for_empty() {
    let london = Node::new("london", &format!("{ITEMS} INSERT INTO items VALUES (1, 'a')"), "");
    london.hook(&table("items"));
    london.db.run("ALTER TABLE items DROP CONSTRAINT items_pkey");
    let error = block_on(london.store.fetch(vec![table("items").key("1")], 1)).unwrap_err();
    assert!(error.to_string().contains("no primary key"), "{error}");
    assert!(block_on(london.store.scan(Some(vec![table("items")]))).is_err());
}
