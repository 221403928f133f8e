//! Histories that have split other replicators' sites, or brought back their dead.

use reqwest::Method;

use crate::{
    stage::*,
    support::{Site, link, send, settle},
};

#[test]
fn a_key_deleted_while_a_peer_was_away_stays_deleted_through_sync() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    london.put(BUCKET, "by-link", "x");
    london.put(BUCKET, "by-sync", "x");
    london.wait();
    paris.terminate();
    london.delete(BUCKET, "by-link");
    rome.delete(BUCKET, "by-sync");
    rome.wait();

    paris.start().ctl(&["sync"]).ok();
    for site in [&london, &paris] {
        assert_eq!([site.get(BUCKET, "by-link"), site.get(BUCKET, "by-sync")], [None, None]);
    }
    assert_agree(&paris, &london, 2);
}

#[test]
fn simultaneous_writes_have_one_winner_for_each_key_and_the_loser_is_kept() {
    let (london, paris) = pair();
    apart(&london, &paris, || {
        london.put(BUCKET, "first", "london's");
        paris.put(BUCKET, "first", "paris's");
        paris.put(BUCKET, "second", "paris's");
        london.put(BUCKET, "second", "london's");
    });
    for site in [&london, &paris] {
        assert_eq!(site.get_text(BUCKET, "first").unwrap(), "paris's");
        assert_eq!(site.get_text(BUCKET, "second").unwrap(), "london's");
        let page = site.json(&["conflicts", "list"]);
        let losers = page["conflicts"].as_array().unwrap().iter().map(|conflict| {
            [&conflict["key"], &conflict["loser"]["origin"], &conflict["loser"]["preview"]]
                .map(|field| field.as_str().unwrap())
        });
        let mut losers: Vec<_> = losers.collect();
        losers.sort();
        assert_eq!(
            losers,
            [["first", &london.name, "london's"], ["second", &paris.name, "paris's"]]
        );
    }
}

#[test]
fn redelivery_and_syncs_do_not_multiply_siblings() {
    const PATH: &str = "/types/web/buckets/carts/keys/ada";
    let (mut london, mut paris, mut rome) = chain();
    link(&mut paris, &mut rome);
    for site in [&mut london, &mut paris, &mut rome] {
        site.start().ctl(&["add-hook", "carts", "--type", "web"]).ok();
        site.ctl(&["stop"]).ok();
    }
    // Each site overwrites its own last write many times, unaware of the others.
    for site in [&london, &paris, &rome] {
        for round in 0..10 {
            let read = send(site.http(Method::GET, PATH));
            let mut write = site.http(Method::PUT, PATH).header("content-type", "text/plain");
            if let Some(vclock) = read.header("x-riak-vclock") {
                write = write.header("x-riak-vclock", vclock);
            }
            send(write.body(format!("{} {round}", site.name))).expect(204);
        }
    }
    // Its cursors go back to the start, so it sends everything a second time.
    let backup = Backup::take(&mut london);
    for restore in [false, true] {
        if restore {
            backup.restore(&mut london);
            london.start();
        }
        let sites = [&london, &paris, &rome];
        sites.iter().for_each(|site| _ = site.ctl(&["start"]).ok());
        settle(&sites);
        sites.iter().for_each(|site| _ = site.ctl(&["sync"]).ok());
        for site in sites {
            let read = site.json(&["get", "carts", "ada", "--type", "web"]);
            let values: Vec<_> = read["siblings"]
                .as_array()
                .unwrap()
                .iter()
                .map(|sibling| &sibling["value"])
                .collect();
            assert_eq!(
                values,
                sites.map(|writer| format!("{} 9", writer.name)).iter().collect::<Vec<_>>()
            );
        }
    }
}

#[test]
fn an_old_tombstone_that_arrives_late_spares_the_new_value() {
    let (mut london, mut paris, mut rome) = chain();
    link(&mut paris, &mut rome);
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    london.put(BUCKET, "ada", "first life");
    london.wait();
    london.ctl(&["stop", &rome.name]).ok();
    london.delete(BUCKET, "ada");
    london.ctl(&["wait", &paris.name]).ok();
    london.ctl(&["stop", &paris.name]).ok();
    paris.put(BUCKET, "ada", "second life");
    paris.ctl(&["wait", &rome.name]).ok();

    let applied = rome.stat("consume");
    london.ctl(&["start", &rome.name]).ok();
    london.ctl(&["wait", &rome.name]).ok();
    assert!(rome.stat("consume") > applied, "the tombstone arrived");
    london.ctl(&["start"]).ok();
    settle(&[&london, &paris, &rome]);
    for site in [&london, &paris, &rome] {
        assert_eq!(site.get_text(BUCKET, "ada").unwrap(), "second life");
        assert_eq!(site.json(&["conflicts", "list"])["held"], 0);
    }
}

fn put_with(site: &Site, key: &str, headers: &[(&str, &str)], value: Vec<u8>) {
    let request = site.object(Method::PUT, BUCKET, key).body(value);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    send(request).expect(204);
}

#[test]
fn a_repair_carries_objects_unaltered_so_a_second_sync_finds_nothing() {
    let (mut london, mut paris, mut rome) = chain();
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    let headers = [
        ("content-type", "text/plain; charset=latin1"),
        ("x-riak-meta-colour", "red"),
        ("x-riak-index-age_int", "36, 7"),
    ];
    put_with(&rome, "described", &headers, b"\xff\0".into());
    put_with(&rome, "empty", &headers[..1], Vec::new());
    put_with(&rome, "large", &headers[..1], crate::support::noise(1, 3 << 20));
    rome.put(BUCKET, "odd/\n\0 ключ", "x");
    rome.put(BUCKET, "gone", "x");
    rome.delete(BUCKET, "gone");
    rome.wait();

    assert_eq!(report(&london, "sync", &paris, 0)["sent"], 5);
    let applied = paris.stat("consume");
    paris.terminate().start();
    assert_eq!(report(&london, "sync", &paris, 0)["differences"], 0);
    assert_eq!((applied, paris.stat("consume")), (5, 0));
}

#[test]
fn a_sync_says_so_when_the_peer_will_not_take_a_repair() {
    let (mut london, mut paris, mut rome) = chain();
    paris.set("limits.max_object", "1 KiB");
    start_all(&mut [&mut london, &mut paris, &mut rome]);
    rome.put(BUCKET, "large", [0; 5000]);
    rome.put(BUCKET, "small", "x");
    rome.wait();
    let found = report(&london, "sync", &paris, 1);
    assert_eq!([&found["keys"][0]["repaired"], &found["keys"][1]["repaired"]], [false, true]);

    // Past the keys that are listed and checked one by one, it goes by what the peer has parked.
    fill(&rome, 0..1100);
    rome.wait();
    assert_eq!(report(&london, "sync", &paris, 1)["parked"], 1);
}
