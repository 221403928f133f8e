//! Messages and objects that cannot be applied.

use xxhash_rust::xxh3::xxh3_64;

use crate::start_both;
use crate::support::{Broker, Site, eventually_eq, linked_pair, noise};

/// The number of the one parked item whose reason mentions `reason`.
fn parked_for(site: &Site, reason: &str) -> String {
    let listing = site.json(&["parked", "list"]);
    let items = listing["items"].as_array().unwrap().iter();
    let matching: Vec<_> =
        items.filter(|item| item["reason"].as_str().unwrap().contains(reason)).collect();
    assert_eq!(matching.len(), 1, "{reason} in {listing}");
    matching[0]["number"].to_string()
}

#[test]
fn unreadable_messages_are_kept_and_counted_once_while_the_rest_flows() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let from_the_future = [rabl::wire::VERSION + 1, 1, 2, 3];
    let newer = [b"rabl", &xxh3_64(&from_the_future).to_be_bytes()[..], &from_the_future].concat();
    let garbage = b"not one of ours".to_vec();
    Broker::shared().enqueue(&london.queue_to(&paris), &[&garbage, &newer, &garbage]);
    london.put("load", "after", "value");
    london.wait();
    assert_eq!(paris.get_text("load", "after").unwrap(), "value");
    assert_eq!((paris.parked(&london), paris.stat("decode_error")), ((2, 0), 2));

    paris.kill().start();
    let (garbage, newer) =
        (parked_for(&paris, "not a rabl message"), parked_for(&paris, "upgrade"));
    assert!(paris.ctl(&["parked", "show", &newer]).ok().contains("wire version"));
    paris.ctl(&["parked", "retry", &newer]).exits(1);
    paris.ctl(&["parked", "discard", &garbage]).ok();
    assert_eq!(paris.parked(&london), (1, 0));
    assert_eq!(parked_for(&paris, "upgrade"), newer);
}

#[test]
fn an_object_that_the_peer_refuses_fails_wait_until_it_is_retried() {
    let (mut london, mut paris) = linked_pair();
    paris.set("limits.max_object", "10 kB");
    start_both(&mut london, &mut paris);
    london.put("load", "too-large", noise(1, 20_000));
    london.put("load", "after", "value");
    let complaint = london.ctl(&["wait", "--timeout", "90s"]).exits(1).text();
    assert!(complaint.contains("too-large"), "{complaint}");
    assert_eq!(paris.get_text("load", "after").unwrap(), "value");
    assert_eq!((paris.parked(&london), paris.stat("consume_fail")), ((0, 1), 1));

    let item = parked_for(&paris, "limits.max_object");
    paris.ctl(&["parked", "retry", &item]).exits(1);
    paris.terminate().set("limits.max_object", "1 MB").start();
    paris.ctl(&["parked", "retry", &item]).ok();
    assert_eq!(paris.get("load", "too-large"), Some(noise(1, 20_000)));
    eventually_eq("nothing is parked", || paris.parked(&london), (0, 0));
    london.wait();
}
