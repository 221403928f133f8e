//! `verify` and `sync`, as an operator runs them.

use std::time::Instant;

use reqwest::Method;
use serde_json::json;

use crate::{
    stage::*,
    support::{
        Load, Site, eventually, eventually_eq, link, linked_pair, pair_across_wan, send, settle,
    },
};

#[test]
fn verify_names_the_keys_that_differ_and_a_second_sync_finds_nothing() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    fill(&london, 0..300);
    settle(&[&london]);
    assert_agree(&london, &paris, 300);

    rome.put(BUCKET, "new", "from rome");
    rome.put(BUCKET, &key(1), "changed");
    rome.delete(BUCKET, &key(2));
    rome.put(BUCKET, &key(3), "rome's");
    rome.wait();
    apart(&london, &paris, || {
        paris.put(BUCKET, &key(3), "paris's");
    });
    let wanted =
        ["key-000001 outdated", "key-000002 outdated", "key-000003 outdated", "new missing"];
    for (site, peer) in [(&london, &paris), (&paris, &london)] {
        let found = report(site, "verify", peer, 1);
        assert_eq!(listed(&found), wanted);
        assert_eq!(
            (&found["differences"], &found["keys"][0]["site"]),
            (&json!(4), &json!(paris.name))
        );
    }
    let shown = paris.ctl(&["verify"]).exits(1).text();
    assert!(shown.contains(&format!("missing at {}", paris.name)), "{shown}");
    assert_eq!(paris.get(BUCKET, "new"), None, "verify repairs nothing");

    assert_eq!(report(&paris, "sync", &london, 0)["received"], 4);
    assert_eq!(paris.get_text(BUCKET, "new").unwrap(), "from rome");
    assert_eq!(paris.get(BUCKET, &key(2)), None);
    assert_eq!(report(&london, "sync", &paris, 0)["differences"], 0);
    assert_agree(&paris, &london, 301);
}

#[test]
fn a_run_can_be_limited_to_a_bucket() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    for site in [&london, &rome] {
        site.ctl(&["add-hook", "carts"]).ok();
    }
    settle(&[&london, &rome]);
    rome.put(BUCKET, "ada", "1");
    rome.put("carts", "ada", "2");
    rome.wait();

    paris.ctl(&["sync", "--bucket", "carts"]).ok();
    assert_eq!(paris.get_text("carts", "ada").unwrap(), "2");
    paris.ctl(&["verify", "--bucket", "carts"]).ok();
    paris.ctl(&["verify", "--bucket", BUCKET]).exits(1);
    assert!(paris.ctl(&["verify", "--bucket", "crats"]).exits(1).text().contains("hooked neither"));
    paris.ctl(&["verify", "oslo"]).exits(2);
    london.ctl(&["stop"]).ok();
    assert!(london.ctl(&["sync", "--timeout", "100ms"]).exits(1).text().contains("stopped"));
}

#[test]
fn writes_on_their_way_are_no_difference() {
    let (mut london, mut paris, mut rome) = chain();
    link(&mut paris, &mut rome);
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    let load = Load::start(&[&london, &paris, &rome], BUCKET, 150);
    for command in ["verify", "sync"].repeat(3) {
        load.advance(20);
        let found = report(&london, command, &paris, 0);
        assert!(found["differences"] == 0 && found["objects"] != 0, "{found}");
    }
    load.finish().assert_replicated(&[&london, &paris, &rome]);
}

#[test]
fn what_direction_and_hooks_forbid_is_listed_and_left_alone() {
    let (mut london, mut paris) = linked_pair();
    london.set_peer(&paris, "direction", "send");
    paris.set_peer(&london, "direction", "receive");
    start_all(&mut [&mut london, &mut paris]);
    paris.ctl(&["add-hook", "carts"]).ok();
    london.put(BUCKET, "shared", "london's");
    london.put("carts", "unhooked", "london's");
    london.put("private", "neither", "london's");
    london.wait();
    paris.put(BUCKET, "shared", "paris's");

    for (site, peer, command) in
        [(&london, &paris, "sync"), (&paris, &london, "sync"), (&paris, &london, "verify")]
    {
        let found = report(site, command, peer, 0);
        assert_eq!(listed(&found), ["unhooked missing", "shared outdated"]);
        assert_eq!(
            [&found["keys"][0]["barrier"], &found["keys"][1]["barrier"]],
            ["not_hooked", "one_way"]
        );
        assert_eq!([&found["differences"], &found["others"]], [0, 2]);
    }
    assert_eq!(london.get_text(BUCKET, "shared").unwrap(), "london's");
    assert_eq!(paris.get("carts", "unhooked"), None);
}

#[test]
fn keys_that_a_filter_holds_back_are_neither_sent_nor_named() {
    let (mut london, mut paris) = linked_pair();
    london.set_section(&format!("peers.{}.filter", paris.name), "except = [{ prefix = 'secret' }]");
    london.start().put(BUCKET, "secret-plan", "x");
    london.put(BUCKET, "notice", "y");
    london.ctl(&["add-hook", BUCKET]).ok();
    paris.start_hooked(BUCKET).put(BUCKET, "secret-of-paris", "z");
    settle(&[&london, &paris]);

    for (site, peer) in [(&london, &paris), (&paris, &london)] {
        let found = report(site, "sync", peer, 0);
        assert_eq!(found["keys"], json!([]), "{found}");
    }
    assert_eq!(report(&paris, "verify", &london, 0)["peer_objects"], 1);
    assert_eq!(paris.get_text(BUCKET, "notice").unwrap(), "y");
    assert_eq!(paris.get(BUCKET, "secret-plan"), None);
    assert_eq!(london.get_text(BUCKET, "secret-of-paris").unwrap(), "z");
}

#[test]
fn both_sites_may_sync_at_once_and_each_object_goes_once() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    fill(&rome, 0..1200);
    rome.wait();
    let found = report(&london, "verify", &paris, 1);
    assert_eq!((found["differences"].as_u64(), listed(&found).len()), (Some(1200), 1000));

    let repaired = std::thread::scope(|threads| {
        let runs = [(&london, &paris), (&paris, &london), (&london, &paris)]
            .map(|(site, peer)| threads.spawn(move || report(site, "sync", peer, 0)));
        runs.map(|run| run.join().unwrap()["differences"].as_u64().unwrap())
    });
    assert_eq!(repaired.iter().sum::<u64>(), 1200);
    assert_agree(&london, &paris, 1200);
}

#[test]
fn a_sync_outlasts_a_restart_of_its_peer() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    fill(&rome, 0..300);
    rome.wait();
    london.ctl(&["bandwidth", &paris.name, "4KiB"]).ok();
    let name = paris.name.clone();
    std::thread::scope(|threads| {
        let sync = threads.spawn(|| london.ctl(&["sync", &name]));
        eventually("the repair is under way", || london.stat("bytes_compressed") > 0);
        paris.kill().start();
        london.ctl(&["bandwidth", &name, "1GiB"]).ok();
        sync.join().unwrap().ok();
    });
    assert_agree(&london, &paris, 300);
}

#[test]
fn an_empty_site_is_seeded_and_then_verified_with_little_traffic() {
    let (mut london, mut paris, wan) = pair_across_wan();
    fill(london.start(), 0..MANY);
    london.delete(BUCKET, &key(0));
    paris.start();
    london.ctl(&["add-hook", BUCKET]).ok();
    london.wait();
    assert_eq!(paris.stat("consume"), MANY);
    assert_eq!(paris.get(BUCKET, &key(MANY - 1)).unwrap(), value(MANY - 1));

    let before = wan.bytes_forwarded();
    assert_agree(&paris, &london, MANY);
    // Less than the digests alone would take, with room for heartbeats on a slow machine.
    assert!(wan.bytes_forwarded() - before < 8 * MANY);
}

#[test]
fn comparing_keeps_within_the_bandwidth_limit() {
    const LIMIT: f64 = 20_000.0;
    let (mut london, mut paris, mut rome) = chain();
    london.set_peer(&paris, "bandwidth", LIMIT as i64);
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    fill(&rome, 0..3000);
    rome.wait();
    let (before, started) = (london.stat("question_bytes"), Instant::now());
    assert_eq!(report(&paris, "verify", &london, 1)["differences"], 3000);
    let allowed = LIMIT * (started.elapsed().as_secs_f64() + 0.5);
    let sent = (london.stat("question_bytes") - before) as f64;
    assert!(3.0 * LIMIT < sent && sent < allowed, "{sent} bytes, where {allowed} were allowed");
}

#[test]
fn a_schedule_repairs_with_no_operator() {
    let (mut london, mut paris, mut rome) = chain();
    paris.set("sync.every", "1s");
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    for word in ["first", "second"] {
        rome.put(BUCKET, "ada", word);
        eventually_eq("a sync brings it", || paris.get_text(BUCKET, "ada"), Some(word.into()));
    }
}

#[test]
fn a_throttled_sync_gives_way_to_an_operator() {
    let (mut london, mut paris) = linked_pair();
    london.set("sync.every", "1s").set("sync.rate", 1);
    fill(london.start_hooked(BUCKET), 0..500);
    paris.start();
    settle(&[&london, &paris]);
    for (site, peer) in [(&london, &paris), (&paris, &london)] {
        // At one object a second, a run that has begun is still going.
        eventually("a scheduled run is under way", || {
            let log = london.log();
            let last = log.lines().rfind(|line| line.contains(" sync"));
            last.is_some_and(|line| line.contains("a scheduled sync begins"))
        });
        assert_agree(site, peer, 500);
    }
}

#[test]
fn expired_values_are_no_difference_and_never_come_back() {
    let (mut london, mut paris) = linked_pair();
    let props = json!({"props": {"ttl": 1}});
    send(london.start_hooked(BUCKET).http(Method::PUT, "/buckets/users/props").json(&props))
        .expect(204);
    london.put(BUCKET, "brief", "soon gone");
    paris.start_hooked(BUCKET);
    settle(&[&london, &paris]);
    assert_agree(&london, &paris, 1);
    eventually("it expires", || {
        [&london, &paris].iter().all(|site| site.get(BUCKET, "brief").is_none())
    });
    assert_eq!(report(&paris, "sync", &london, 0)["differences"], 0);
    assert_eq!(paris.get(BUCKET, "brief"), None);
}

/// Overwrites a stopped site's stored record of a key, as a failing disk might.
fn damage(site: &mut Site, key: &str) {
    let db = fjall::Database::builder(site.terminate().data_dir().join("db")).open().unwrap();
    let objects = db.keyspace("objects", Default::default).unwrap();
    let mut records = objects.iter().map(|record| record.into_inner().unwrap());
    let (name, record) = records.find(|(name, _)| name.ends_with(key.as_bytes())).unwrap();
    let mut record = record.to_vec();
    *record.iter_mut().nth_back(2).unwrap() ^= 1;
    objects.insert(name, record).unwrap();
    db.persist(fjall::PersistMode::SyncAll).unwrap();
}

#[test]
fn damage_is_found_and_repaired_from_a_peer_that_has_a_good_copy() {
    let (mut london, mut paris) = pair();
    london.put(BUCKET, "ada", "Lovelace");
    london.put(BUCKET, "alan", "Turing");
    london.wait();
    damage(&mut paris, "ada");
    paris.start();
    assert_eq!(listed(&report(&london, "verify", &paris, 1)), ["ada damaged"]);
    assert!(paris.ctl(&["dump", "/dev/null"]).exits(1).text().contains("users/ada"));
    assert_eq!(report(&paris, "sync", &london, 0)["differences"], 1);
    assert_eq!(paris.get_text(BUCKET, "ada").unwrap(), "Lovelace");
    assert_agree(&london, &paris, 2);

    for site in [&mut london, &mut paris] {
        damage(site, "alan");
        site.start();
    }
    assert!(london.ctl(&["sync"]).exits(1).text().contains("no good copy"));
}

#[test]
fn a_write_damaged_before_it_was_sent_fails_wait_until_an_operator_has_seen_it() {
    let (mut london, paris) = pair();
    london.put(BUCKET, "ada", "Byron");
    london.wait();
    london.ctl(&["stop"]).ok();
    london.put(BUCKET, "ada", "Lovelace");
    damage(&mut london, "ada");
    london.start().ctl(&["start"]).ok();
    assert!(london.ctl(&["wait", "--timeout", "90s"]).exits(1).stderr.contains("damaged"));
    // The sync has brought the older value back, so the sites agree and only the record tells.
    assert_eq!(london.get_text(BUCKET, "ada").unwrap(), "Byron");
    london.kill().start();
    assert!(london.ctl(&["wait", "--timeout", "90s"]).exits(1).stderr.contains("damaged"));
    assert_eq!(london.stat("parked"), 1);
    assert!(london.ctl(&["parked", "list"]).ok().contains("users/ada"));
    london.ctl(&["parked", "retry", "--all"]).exits(1);

    london.put(BUCKET, "ada", "Lovelace");
    london.ctl(&["parked", "discard", "--all"]).ok();
    london.wait();
    assert_eq!(paris.get_text(BUCKET, "ada").unwrap(), "Lovelace");
}

#[test]
fn damage_that_an_owed_sync_cannot_send_fails_wait() {
    let (mut london, mut paris) = linked_pair();
    london.start().put(BUCKET, "ada", "Lovelace");
    damage(&mut london, "ada");
    paris.start();
    london.start_hooked(BUCKET);
    assert!(london.ctl(&["wait", "--timeout", "90s"]).exits(1).stderr.contains("damaged"));
}
