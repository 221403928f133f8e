//! `rablctl doctor`, and a site whose clock is wrong.

use std::{fs, os::unix::fs::PermissionsExt, time::Instant};

use reqwest::Method;
use serde_json::json;

use crate::{assert_has, stranded, support::*};

/// What is not `ok`, a line each. Every one of them must have a mend.
#[track_caller]
fn complaints(site: &Site, exit_code: i32) -> String {
    let report = site.ctl(&["--json", "doctor"]).exits(exit_code).json();
    let findings = report["findings"].as_array().unwrap().iter();
    // How much disk is free is the machine's affair.
    let findings =
        findings.filter(|finding| finding["level"] != "ok" && finding["check"] != "disk");
    let line = |finding: &serde_json::Value| {
        ["level", "check", "detail", "mend"]
            .map(|field| finding[field].as_str().unwrap())
            .join(": ")
            + "\n"
    };
    findings.map(line).collect()
}

#[test]
fn differences_between_sites_are_warnings() {
    let (london, paris) = running_pair("users");
    settle(&[&london, &paris]);
    assert_eq!(complaints(&london, 0), "");
    assert_has(
        &london.ctl(&["doctor"]).ok(),
        &["broker", "permissions", "store", "disk", "round trip", "clock"],
    );

    paris.ctl(&["add-hook", "orders"]).ok();
    let props = paris.http(Method::PUT, "/buckets/users/props");
    send(props.json(&json!({"props": {"allow_mult": true}}))).expect(204);
    paris.ctl(&["stop"]).ok();
    eventually("london hears of the stop", || london.link_status(&paris)["stopped_there"] == true);
    let unhooked =
        format!("warning: hooks: orders is hooked at {} but not at {}", paris.name, london.name);
    assert_has(
        &complaints(&london, 0),
        &[&unhooked, "users has allow_mult false here, and true", "stopped there"],
    );
}

#[test]
fn a_config_is_checked_without_a_daemon() {
    let mut site = stranded("london");
    site.set("admin.lisen", "typo").write_config();
    assert_has(&complaints(&site, 1), &["failure: config", "lisen"]);

    let url = Broker::shared().url.replace("amqp://", "amqp://nobody:hunter2@");
    let mut site = Site::on("london", &url);
    site.set("admin.listen", format!("0.0.0.0:{}", site.admin_port)).write_config();
    fs::set_permissions(site.config_path(), fs::Permissions::from_mode(0o644)).unwrap();
    let found = complaints(&site, 3);
    assert_has(
        &found,
        &[
            "warning: config",
            "failure: broker",
            "user and password",
            "warning: tls",
            "failure: daemon",
        ],
    );
    assert!(!found.contains("hunter2"));
}

#[test]
fn an_absent_peer_and_a_full_disk_are_failures() {
    let (mut london, paris) = linked_pair();
    london.set("limits.disk_reserve", "1000 TiB").start();
    london.add_peer(&Site::new("rome")).write_config();
    let report = london.ctl(&["doctor"]).exits(1).stdout;
    let unheard = format!("{} has not been heard from", paris.name);
    assert_has(
        &report,
        &["FAIL  disk", "FAIL  round trip", &unheard, "added or removed since rabld started: rome"],
    );
}

#[test]
fn a_clock_an_hour_off_is_reported_and_leaves_lag_and_latency_right() {
    let (mut london, mut paris) = linked_pair();
    let faketime = [
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
        ("FAKETIME", "+1h"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    paris.env.extend(faketime.map(|(name, value)| (name.into(), value.into())));
    london.start_hooked("users");
    paris.start_hooked("users");
    settle(&[&london, &paris]);

    for (site, peer, skew) in [(&london, &paris, 3600.0), (&paris, &london, -3600.0)] {
        site.ctl(&["stop"]).ok();
        let before = Instant::now();
        site.put("users", &site.name, "value");
        let lag = site.lag(peer);
        assert!(!lag.is_zero() && lag <= before.elapsed(), "{lag:?}");
        site.ctl(&["start"]).ok();
        site.wait();

        let stats = site.json(&["stats"]);
        let seconds = |latency: &serde_json::Value| latency["max_us"].as_f64().unwrap() / 1e6;
        // The histograms round up by as much as a hundredth.
        let possible = lag.as_secs_f64()..=before.elapsed().as_secs_f64() * 1.01;
        assert!(possible.contains(&seconds(&stats["commit_to_receipt"])), "{stats}");
        assert!(seconds(&peer.json(&["stats"])["queue_latency"]) < possible.end() + 5.0);
        assert!((stats["clock_skew_seconds"].as_f64().unwrap() - skew).abs() < 5.0, "{stats}");
    }
    assert_has(&complaints(&london, 0), &["warning: clock", "ahead of", "NTP"]);
    assert_has(&paris.ctl(&["status"]).ok(), &["its clock is", "behind"]);
}
