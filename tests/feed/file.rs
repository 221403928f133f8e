//! The file target, and through it what all targets share.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use serde_json::Value;

use crate::{
    consumer::{assert_mirrors, await_target, column, lone_site, parse},
    support::{Load, Site, client, eventually, eventually_eq, send},
};

fn site_with(target: &str) -> Site {
    let mut site = lone_site();
    site.set_section("targets.audit", &format!("file.path = 'out/changes.jsonl'\n{target}"));
    site
}

/// Oldest first.
fn files(site: &Site) -> Vec<PathBuf> {
    let entries = fs::read_dir(site.dir().join("out")).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort_by_key(|path| (path.ends_with("changes.jsonl"), path.clone()));
    files
}

fn written(site: &Site) -> Vec<Value> {
    files(site).iter().flat_map(|file| parse(fs::read(file).unwrap_or_default())).collect()
}

#[test]
fn crashes_and_a_torn_line_lose_nothing() {
    let mut site = site_with("file.max_size = '32 KiB'\nfile.keep = 1000");
    site.start();
    let load = Load::start(&[&site], "things", 1000);
    for _ in 0..2 {
        load.advance(200);
        site.kill();
        let current = site.dir().join("out/changes.jsonl");
        let mut file = File::options().append(true).create(true).open(current).unwrap();
        file.write_all(br#"{"event":"change","format":1,"posi"#).unwrap();
        site.start();
    }
    load.advance(100);
    load.finish();

    assert_mirrors(&site, "things", || written(&site));
    await_target(&site, |row| row["backlog"] == 0);
    assert!(files(&site).len() > 2);
    for text in files(&site).iter().map(|file| fs::read_to_string(file).unwrap()) {
        assert!(text.len() <= 32 << 10 && parse(&text).len() == text.lines().count());
    }
}

#[test]
fn only_so_many_files_are_kept() {
    let mut site = site_with("file.max_size = '1 KiB'\nfile.keep = 2");
    site.start();
    for key in ["a", "b", "c", "d", "e"] {
        site.put("letters", key, "x".repeat(600));
    }
    await_target(&site, |row| row["backlog"] == 0);
    assert_eq!(column(&written(&site), "key"), ["c", "d", "e"]);
    assert!(files(&site)[0].ends_with("changes.jsonl.000003"));
}

#[test]
fn a_stopped_target_stays_stopped_holds_the_log_and_catches_up() {
    let mut site = site_with("filter = 'key != \"secret\"'");
    site.set("change_log.retain", "0s").start();
    site.ctl(&["stop", "audit"]).ok();
    for key in ["a", "secret", "b"] {
        site.put("letters", key, "x");
    }
    site.kill().start();
    let row = await_target(&site, |row| row["lag_seconds"].as_f64() > Some(2.0));
    assert!(row["state"] == "stopped" && row["backlog"] == 3 && written(&site).is_empty(), "{row}");
    assert!(site.ctl(&["status"]).ok().contains("audit"));

    site.ctl(&["start", "audit"]).ok();
    eventually("it catches up", || column(&written(&site), "key") == ["a", "b"]);
    let metrics = || send(client().get(site.admin_url("/metrics"))).text();
    eventually("it is counted", || {
        metrics().contains("rabl_target_delivered_total{target=\"audit\"} 2")
    });
}

#[test]
fn a_target_that_falls_off_the_log_gets_a_gap_and_a_snapshot() {
    let mut site = site_with("");
    site.set("change_log.max_size", "1 KiB").start();
    site.put("letters", "doomed", "x");
    eventually_eq("it is written", || written(&site).len(), 1);
    site.ctl(&["stop", "audit"]).ok();
    site.delete("letters", "doomed");
    (0..50).for_each(|number| site.put("letters", &number.to_string(), "x"));
    let row = await_target(&site, |_| true);
    let resume = ["tail", "--no-follow", "--since", row["position"].as_str().unwrap()];
    eventually_eq("its position is gone", || site.ctl(&resume).code, 1);

    site.ctl(&["start", "audit"]).ok();
    assert_mirrors(&site, "letters", || written(&site));
    assert_eq!(column(&written(&site), "event")[..3], ["change", "gap", "snapshot"]);
}

#[test]
fn a_new_target_starts_where_it_is_told() {
    for (start, expected) in [
        ("now", &["change"][..]),
        ("oldest", &["change", "change"]),
        ("snapshot", &["snapshot", "snapshot_end", "change"]),
    ] {
        let mut site = lone_site();
        site.start().put("letters", "old", "x");
        let target = format!("start = '{start}'\nfile.path = 'out/changes.jsonl'");
        site.terminate().set_section("targets.audit", &target).start();
        await_target(&site, |row| row["position"].is_string());
        site.put("letters", "new", "x");
        await_target(&site, |row| row["backlog"] == 0);
        assert_eq!(column(&written(&site), "event"), expected);
    }
}

#[test]
fn a_file_that_cannot_be_written_is_retried() {
    let mut site = site_with("");
    fs::write(site.dir().join("out"), "a file where the folder should be").unwrap();
    site.start().put("letters", "a", "x");
    let row = await_target(&site, |row| row["state"] == "disconnected");
    assert!(row["last_error"].as_str().unwrap().contains("changes.jsonl"), "{row}");
    fs::remove_file(site.dir().join("out")).unwrap();
    assert_mirrors(&site, "letters", || written(&site));
}

#[test]
fn a_bad_target_stops_the_start_with_its_key() {
    for (target, expected) in [
        ("file.path = 'f'\nfilter = 'size >'", ["targets.audit.filter", "line 1, column 7"]),
        ("filter = 'true'", ["targets.audit", "exactly one"]),
        (
            "mqtt.url = 'mqtt://ann:hunter2@localhost'",
            ["targets.audit.mqtt.url", "keys of their own"],
        ),
        (
            "mqtt = { url = 'mqtt://localhost', topic = 'a/#' }",
            ["targets.audit.mqtt.topic", "without"],
        ),
        (
            "amqp = { brokers = ['amqp://localhost'], exchange = 'london' }",
            ["targets.audit.amqp", "another name"],
        ),
    ] {
        let mut site = lone_site();
        let error =
            site.set("cluster_name", "london").set_section("targets.audit", target).fail_to_start();
        assert!(
            expected.iter().all(|part| error.contains(part)) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
