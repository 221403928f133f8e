//! Filters on a peer, and the BGP example, which needs two sites too.

use std::{fs::File, path::Path, process::Command};

use serde_json::Value;

use crate::{
    consumer::{column, tail},
    support::{Site, eventually_eq, link, linked_pair, running_pair, spawn},
};

const UK_STAYS_HOME: &str = "except = [{ bucket = 'users', prefix = 'uk/' }]";

fn held(site: &Site) -> Vec<String> {
    let events = tail(site, &["--snapshot"]);
    events.iter().filter_map(|event| event["key"].as_str().map(String::from)).collect()
}

#[test]
fn a_peers_filter_holds_in_seeding_replication_verify_and_sync() {
    let (mut london, mut paris) = linked_pair();
    let filter = format!("only = [{{ bucket = 'users' }}]\n{UK_STAYS_HOME}");
    london.set_section(&format!("peers.{}.filter", paris.name), &filter).start();
    for (bucket, key) in [("users", "uk/early"), ("users", "fr/early"), ("payroll", "early")] {
        london.put(bucket, key, "x");
    }
    london.ctl(&["add-hook", "users"]).ok();
    london.ctl(&["add-hook", "payroll"]).ok();
    paris.start_hooked("users");
    for (bucket, key) in [("users", "uk/late"), ("users", "fr/late"), ("payroll", "late")] {
        london.put(bucket, key, "x");
    }
    london.wait();
    assert_eq!(held(&paris), ["fr/early", "fr/late"]);

    for site in [&london, &paris] {
        site.ctl(&["verify"]).ok();
        site.ctl(&["sync"]).ok();
    }
    assert_eq!(held(&paris), ["fr/early", "fr/late"]);
}

#[test]
fn doctor_names_a_third_site_that_would_pass_on_what_is_held_back() {
    let ((mut london, mut paris), mut berlin) = (linked_pair(), Site::new("berlin"));
    link(&mut london, &mut berlin);
    link(&mut berlin, &mut paris);
    let filter_key = format!("peers.{}.filter", paris.name);
    london.set_section(&filter_key, UK_STAYS_HOME);
    for site in [&mut london, &mut paris, &mut berlin] {
        site.start_hooked("users");
    }
    let berlin_name = berlin.name.clone();
    let leaks = || {
        let report = london.json(&["doctor"]);
        let is_leak = |finding: &&Value| {
            finding["check"].as_str().unwrap().contains("filter")
                && finding["level"] != "ok"
                && finding["detail"].as_str().unwrap().contains(&berlin_name)
        };
        report["findings"].as_array().unwrap().iter().filter(is_leak).count()
    };
    eventually_eq("doctor reports berlin", leaks, 1);
    berlin.terminate().set_section(&filter_key, UK_STAYS_HOME).start();
    eventually_eq("doctor is content", leaks, 0);
}

#[test]
fn the_bgp_example_shows_one_origins_routes_at_the_second_site() {
    let (london, paris) = running_pair("routes");
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/bgp");
    let mut load = Command::new(example.join("load"));
    load.arg(london.store_url("/buckets/routes")).env("no_proxy", "*");
    load.stdin(File::open(example.join("updates.txt")).unwrap());
    assert!(spawn(&mut load).wait_for_exit().success());
    london.wait();

    let routes = tail(&paris, &["--snapshot", "--filter", "json.origin_as == 64511"]);
    assert_eq!(
        column(&routes, "key"),
        ["198.51.100.0/24 192.0.2.1", "2001:db8:100::/48 2001:db8::1", "-"]
    );
    assert!(column(&routes, "value")[0].contains("64496 64501 64511"));
    assert_eq!(held(&paris).len(), 4);
}
