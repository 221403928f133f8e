//! A peer that is away for long, and comes back.

use crate::start_both;
use crate::support::{Broker, Site, eventually, link, linked_pair, noise, settle};

const OBJECTS: u64 = 400;
const OBJECT_BYTES: usize = 20_000;
const WINDOW_BYTES: usize = 512 << 10;
const MESSAGE_BYTES: usize = 128 << 10;

fn narrow_the_link(london: &mut Site, paris: &Site) {
    london.set("amqp.max_message", MESSAGE_BYTES as i64);
    london.set_peer(paris, "window", WINDOW_BYTES as i64);
}

fn write_backlog(site: &Site) {
    for index in 0..OBJECTS {
        site.put("load", &index.to_string(), noise(index, OBJECT_BYTES));
    }
}

fn assert_has_backlog(site: &Site) {
    for index in 0..OBJECTS {
        let found = site.get("load", &index.to_string());
        assert!(found == Some(noise(index, OBJECT_BYTES)), "object {index}");
    }
}

#[test]
fn an_absent_peer_neither_fills_the_broker_nor_holds_back_another() {
    let (mut london, mut paris) = linked_pair();
    let mut tokyo = Site::new("tokyo");
    link(&mut london, &mut tokyo);
    narrow_the_link(&mut london, &paris);
    for site in [&mut london, &mut paris, &mut tokyo] {
        site.start_hooked("load");
    }
    settle(&[&london, &paris, &tokyo]);

    paris.kill();
    write_backlog(&london);
    // A sender that forgot its window at each start would add to the queue.
    london.kill().start();
    london.ctl(&["wait", &tokyo.name, "--timeout", "90s"]).ok();
    assert_has_backlog(&tokyo);

    let queued = Broker::shared().drain_queue(&london.queue_to(&paris));
    let queued_bytes: usize = queued.iter().map(Vec::len).sum();
    assert!((1..=WINDOW_BYTES + MESSAGE_BYTES).contains(&queued_bytes), "{queued_bytes} bytes");

    paris.start();
    london.wait();
    assert_has_backlog(&paris);
}

#[test]
fn a_catch_up_that_is_interrupted_goes_on_from_where_it_was() {
    let (mut london, mut paris, wan) = crate::support::pair_across_wan();
    narrow_the_link(&mut london, &paris);
    start_both(&mut london, &mut paris);
    paris.kill();
    write_backlog(&london);

    wan.throttle(1 << 20);
    paris.start();
    eventually("half has arrived", || london.backlog(&paris) < OBJECTS / 2);
    london.kill();
    paris.kill();
    wan.heal();
    london.start();
    paris.start();
    london.wait();
    assert_has_backlog(&paris);
    let sent_again = london.stat("publish");
    assert!(sent_again < OBJECTS * 3 / 4, "{sent_again} objects were sent");
}
