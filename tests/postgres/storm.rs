//! pgbench writes the same rows at both sites while daemons, brokers and a database are killed.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::{
    server::{Database, Server, program},
    sites::Place,
    support::{Broker, Site, eventually, eventually_ok, link, run, scratch_dir},
};

const TABLES: [&str; 3] = ["accounts", "branches", "history"];
const SCHEMA: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int);
    CREATE TABLE branches (id int PRIMARY KEY, balance int);
    CREATE TABLE history (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), site text);
    INSERT INTO branches VALUES (0, 0), (1, 0)";

/// Each transaction also leaves a row that nobody else writes, so that a lost one shows.
const SCRIPT: &str = r"
    \set id random(1, 50)
    BEGIN;
    \if :id % 7 = :client_id
    DELETE FROM accounts WHERE id = :id;
    \else
    INSERT INTO accounts VALUES (:id, 1) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + 1;
    \endif
    UPDATE branches SET balance = balance + :id WHERE id = :id % 2;
    INSERT INTO history (site) VALUES (current_database());
    COMMIT;
";

/// Runs pgbench again and again, and returns how many commits it was told of.
fn write_until(done: &AtomicBool, db: &Database) -> u64 {
    let dir = scratch_dir();
    let script = dir.path().join("script");
    fs::write(&script, SCRIPT).unwrap();
    let mut committed = 0;
    while !done.load(Ordering::Relaxed) {
        let options = ["-n", "-c", "3", "-T", "1", "-R", "300", &db.app_url];
        let report = run(program("pgbench").arg("-f").arg(&script).args(options)).stdout;
        let count =
            report.split("actually processed: ").nth(1).and_then(|rest| rest.lines().next());
        committed += count.map_or(0, |count| count.parse().unwrap());
    }
    committed
}

/// Waits until each site has had more of the other's writes.
fn await_traffic(dbs: [&Database; 2]) {
    let heard = |db: &Database| -> u64 {
        db.run("SELECT count(*) FROM history WHERE site <> current_database()").parse().unwrap()
    };
    for db in dbs {
        let before = heard(db);
        eventually("writes arrive", || heard(db) > before + 100);
    }
}

#[test]
fn the_tables_end_equal_whatever_is_killed() {
    let brokers = thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(Broker::start)).map(|starting| starting.join().unwrap())
    });
    let servers = [(); 2].map(|()| Server::start(""));
    let mut london = Site::on("london", &brokers[0].url);
    let mut paris = Site::on("paris", &brokers[1].url);
    link(&mut london, &mut paris);
    let Place { site: mut london, db: here } = Place::start(london, servers[0].database(SCHEMA));
    let Place { site: mut paris, db: there } = Place::start(paris, servers[1].database(SCHEMA));
    for name in TABLES {
        london.ctl(&["add-hook", name]).ok();
        paris.ctl(&["add-hook", name]).ok();
    }

    let (dbs, done) = ([&here, &there], &AtomicBool::new(false));
    let committed = thread::scope(|scope| {
        let writers = dbs.map(|db| scope.spawn(move || write_until(done, db)));
        let faults = catch_unwind(AssertUnwindSafe(|| {
            await_traffic(dbs);
            london.kill().start();
            await_traffic(dbs);
            servers[1].kill();
            servers[1].revive();
            await_traffic(dbs);
            brokers.iter().for_each(Broker::kill);
            paris.kill().start();
            thread::scope(|scope| drop(brokers.each_ref().map(|one| scope.spawn(|| one.revive()))));
            await_traffic(dbs);
        }));
        done.store(true, Ordering::Relaxed);
        faults.unwrap();
        writers.map(|writer| writer.join().unwrap())
    });

    for site in [&london, &paris] {
        eventually_ok("all is applied", || match site.ctl(&["wait"]) {
            waited if waited.code == 0 => Ok(()),
            waited => Err(waited),
        });
    }
    for name in TABLES {
        assert_eq!(here.checksum(name), there.checksum(name), "{name}");
    }
    for (db, committed) in dbs.into_iter().zip(committed) {
        let kept = here.run(&format!("SELECT count(*) FROM history WHERE site = '{}'", db.name));
        assert!(
            committed > 0 && kept.parse::<u64>().unwrap() >= committed,
            "{kept} of {committed}"
        );
    }
    assert!(london.stat("conflicts") > 0);
    london.ctl(&["verify"]).ok();
    for server in &servers {
        assert!(!server.log().contains("deadlock detected"), "{}", server.log());
    }
}
