//! Sites that lost data, or never had it, get it with no operator.

use crate::{
    stage::*,
    support::{Site, eventually, link, linked_pair, noise, settle},
};

#[test]
fn a_new_site_is_seeded_and_brings_what_it_had() {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    fill(london.start_hooked(BUCKET), 0..200);
    paris.start_hooked(BUCKET).put(BUCKET, "local", "from paris");
    link(london.terminate(), paris.terminate());
    london.start();
    paris.start();
    settle(&[&london, &paris]);
    assert_eq!(paris.get(BUCKET, &key(199)).unwrap(), value(199));
    assert_eq!(london.get_text(BUCKET, "local").unwrap(), "from paris");
    assert_agree(&london, &paris, 201);
}

#[test]
fn an_emptied_site_is_seeded_again() {
    let (london, mut paris) = pair();
    fill(&london, 0..100);
    paris.put(BUCKET, "own", "from paris");
    settle(&[&london, &paris]);
    std::fs::remove_dir_all(paris.kill().data_dir()).unwrap();
    paris.start();
    london.wait();
    assert_eq!(paris.get_text(BUCKET, "own").unwrap(), "from paris");
    assert_agree(&london, &paris, 101);
}

#[test]
fn a_long_outage_meets_a_cap_then_an_alarm_then_a_sync() {
    let (mut london, mut paris) = linked_pair();
    london.set("change_log.max_size", "64 KiB").set_peer(&paris, "window", "1 MiB");
    start_all(&mut [&mut london, &mut paris]);
    london.put(BUCKET, "doomed", "x");
    london.wait();
    paris.terminate();
    // Once the window is full, the cursor stands still and the log grows.
    for number in 0..12 {
        london.put(BUCKET, &format!("large-{number}"), noise(number, 200_000));
    }
    london.delete(BUCKET, "doomed");
    fill(&london, 0..3000);
    eventually("the cap is reached", || {
        london.link_status(&paris)["producer"]["sync_owed"].is_string()
    });
    assert!(!london.is_healthy());
    assert!(london.ctl(&["status"]).text().contains("change_log.max_size"));

    paris.start();
    settle(&[&london, &paris]);
    assert_eq!(paris.get(BUCKET, "doomed"), None);
    assert_agree(&london, &paris, 3013);
}

#[test]
fn a_restored_site_gets_back_what_it_lost_and_its_new_writes_arrive() {
    let (mut london, mut paris) = pair();
    london.put(BUCKET, "counter", "1");
    london.put(BUCKET, "doomed", "x");
    london.wait();
    let backup = Backup::take(&mut london);
    for count in ["2", "3", "4"] {
        london.put(BUCKET, "counter", count);
    }
    london.put(BUCKET, "own", "lost at london");
    london.delete(BUCKET, "doomed");
    paris.put(BUCKET, "other", "lost at london too");
    settle(&[&london, &paris]);

    // It writes on past where its log once ended before the peer can tell it anything.
    paris.terminate();
    backup.restore(&mut london);
    london.start().put(BUCKET, "counter", "after the restore");
    fill(&london, 0..20);
    paris.start();
    settle(&[&paris, &london]);

    assert_eq!(london.get_text(BUCKET, "own").unwrap(), "lost at london");
    assert_eq!(london.get_text(BUCKET, "other").unwrap(), "lost at london too");
    assert_eq!(london.get(BUCKET, "doomed"), None);
    for site in [&london, &paris] {
        assert_eq!(site.get_text(BUCKET, "counter").unwrap(), "after the restore");
        assert_eq!(site.json(&["conflicts", "list"])["conflicts"][0]["loser"]["preview"], "4");
    }
    assert_agree(&london, &paris, 24);
}

#[test]
fn a_site_cloned_from_another_exchanges_writes_with_it() {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    london.start_hooked(BUCKET).put(BUCKET, "ada", "1");
    Backup::take(&mut london).restore(&mut paris);
    london.put(BUCKET, "ada", "london's");
    link(london.terminate(), &mut paris);
    paris.start().put(BUCKET, "ada", "the clone's");
    london.start().put(BUCKET, "alan", "2");
    settle(&[&london, &paris]);
    assert_eq!(london.get_text(BUCKET, "ada").unwrap(), "the clone's");
    assert_eq!(paris.json(&["conflicts", "list"])["conflicts"][0]["loser"]["preview"], "london's");
    assert_agree(&london, &paris, 2);
}

/// Three linked sites, with the link between Rome and Paris stopped.
fn open_triangle() -> (Site, Site, Site) {
    let (mut london, mut paris, mut rome) = chain();
    link(&mut paris, &mut rome);
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    rome.ctl(&["stop", &paris.name]).ok();
    (london, paris, rome)
}

#[test]
fn a_dead_peers_writes_come_from_a_third_site() {
    let (london, paris, mut rome) = open_triangle();
    rome.put(BUCKET, "last", "words");
    rome.ctl(&["wait", &london.name]).ok();
    rome.kill();
    assert_eq!(paris.get(BUCKET, "last"), None);
    paris.ctl(&["sync", &london.name]).ok();
    assert_eq!(paris.get_text(BUCKET, "last").unwrap(), "words");
}

#[test]
fn writes_that_a_restored_site_gets_back_go_on_to_a_third() {
    let (mut london, paris, mut rome) = open_triangle();
    let backup = Backup::take(&mut rome);
    rome.put(BUCKET, "rescued", "only london had it");
    rome.ctl(&["wait", &london.name]).ok();
    london.terminate();
    backup.restore(&mut rome);
    rome.start().ctl(&["start"]).ok();
    paris.ctl(&["wait", &rome.name]).ok();
    london.start();
    eventually("paris has it", || paris.get(BUCKET, "rescued").is_some());
}

#[test]
fn three_sites_come_to_rest_though_one_refuses_its_own_lost_write() {
    let (london, paris, mut rome) = open_triangle();
    rome.ctl(&["start"]).ok();
    let backup = Backup::take(&mut rome);
    rome.put(BUCKET, "large", [0; 5000]);
    rome.put(BUCKET, "small", "x");
    rome.wait();
    backup.restore(&mut rome);
    rome.set("limits.max_object", "1 KiB").start();
    eventually("both have offered it", || rome.stat("parked") == 2);

    let sites = [&london, &paris, &rome];
    let syncs = || sites.map(|site| site.log().matches("synced, because").count());
    eventually("no sync runs or is owed", || {
        let before = syncs();
        let statuses = sites.map(|site| site.json(&["status"])["peers"].take());
        let mut links = statuses.iter().flat_map(|peers| peers.as_array().unwrap());
        links.all(|link| link["sync"].is_null() && link["producer"]["sync_owed"].is_null())
            && syncs() == before
    });
    assert!(syncs().iter().sum::<usize>() < 20, "{:?}", syncs());
    assert_eq!(rome.get_text(BUCKET, "small").unwrap(), "x");
}
