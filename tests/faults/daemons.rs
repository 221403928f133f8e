//! Daemons that crash, freeze, or are given the wrong name.

use rustix::process::Signal;

use crate::start_both;
use crate::support::{Load, Site, eventually, linked_pair};

#[test]
fn killing_either_daemon_or_both_loses_nothing() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let load = Load::start(&[&london, &paris], "load", 400);
    for _ in 0..2 {
        load.advance(100);
        london.kill().start();
        load.advance(100);
        paris.kill().start();
    }
    load.advance(100);
    london.kill();
    paris.kill();
    let writes = load.finish();
    london.start();
    paris.start();
    writes.assert_replicated(&[&london, &paris]);
}

#[test]
fn messages_delivered_to_a_daemon_that_dies_before_applying_them_come_again() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    paris.daemon().signal(Signal::STOP);
    let load = Load::start(&[&london], "load", 400);
    load.advance(200);
    let writes = load.finish();
    eventually("London has sent some", || london.stat("publish") > 0);
    london.ctl(&["wait", "--timeout", "1s"]).exits(1);
    paris.kill().start();
    writes.assert_replicated(&[&london, &paris]);
}

#[test]
fn a_site_cannot_be_its_own_peer() {
    let mut london = Site::new("london");
    let brokers = london.config["brokers"].clone();
    london.set(&format!("peers.{}.brokers", london.name), brokers);
    let refusal = london.fail_to_start();
    assert!(refusal.contains("its own peer"), "{refusal}");
}

#[test]
fn a_second_daemon_cannot_open_the_same_data() {
    let (mut london, mut twin) = (Site::new("london"), Site::new("twin"));
    london.start().put("users", "ada", "Lovelace");
    let token = london.token();
    twin.set("cluster_name", london.name.clone());
    twin.set("data_dir", london.data_dir().to_str().unwrap());
    let refusal = twin.fail_to_start();
    assert!(refusal.contains("another"), "{refusal}");
    assert_eq!(london.token(), token);
    assert_eq!(london.get_text("users", "ada").unwrap(), "Lovelace");
}

#[test]
fn two_sites_with_one_name_are_refused_and_the_one_that_stays_gets_everything() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let load = Load::start(&[&london, &paris], "load", 100);
    let mut namesake = Site::new("namesake");
    namesake.set("cluster_name", paris.name.clone());
    namesake.add_peer(&london).start();
    for site in [&london, &paris, &namesake] {
        eventually("it says what is wrong", || {
            site.ctl(&["status"]).text().contains("cluster_name")
        });
        assert!(!site.is_healthy());
    }
    assert_eq!(london.producer_state(&paris), "refused");

    namesake.kill();
    load.finish().assert_replicated(&[&london, &paris]);
}
