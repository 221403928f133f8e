//! Queues and exchanges that an operator empties or removes.

use crate::start_both;
use crate::support::{Broker, Load, Site, eventually, linked_pair};

/// Destroys London's last write while it waits for Paris. No later write reveals the gap.
fn destroy_the_last_write(destroy: impl Fn(&Broker, &str)) {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let (broker, queue) = (Broker::shared(), london.queue_to(&paris));
    paris.terminate();
    london.put("load", "last", "value");
    eventually("it is queued", || broker.queue_depth(&queue) > Some(0));
    destroy(broker, &queue);
    paris.start();
    // Not `wait`, which might prod the link.
    eventually("it arrives", || paris.get("load", "last").is_some());
}

#[test]
fn a_purged_queue_is_refilled_with_no_later_write() {
    destroy_the_last_write(|broker, queue| assert!(broker.purge_queue(queue).unwrap() > 0));
}

#[test]
fn a_deleted_queue_is_refilled_with_no_later_write() {
    destroy_the_last_write(|broker, queue| assert!(broker.delete_queue(queue).unwrap() > 0));
}

fn delete_exchange(name: &str) {
    let deleted = Broker::shared().with_channel(async |channel| {
        channel.exchange_delete(name.into(), Default::default()).await
    });
    deleted.unwrap();
}

#[test]
fn whatever_is_removed_from_the_broker_under_load_is_declared_again() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let removals: [fn(&Site, &Site); 3] = [
        |from, to| assert!(Broker::shared().delete_queue(&from.queue_to(to)).is_ok()),
        |from, _| delete_exchange(&from.name),
        |from, to| delete_exchange(&format!("{}.control", from.queue_to(to))),
    ];
    for remove in removals {
        let load = Load::start(&[&london, &paris], "load", 100);
        load.advance(20);
        remove(&london, &paris);
        load.advance(20);
        load.finish().assert_replicated(&[&london, &paris]);
    }
}

#[test]
fn messages_that_come_twice_and_out_of_order_change_nothing() {
    let (mut london, mut paris) = linked_pair();
    start_both(&mut london, &mut paris);
    let (broker, queue) = (Broker::shared(), london.queue_to(&paris));
    paris.terminate();
    let load = Load::start(&[&london], "load", 400);
    load.advance(200);
    let writes = load.finish();
    eventually("they are queued", || broker.queue_depth(&queue) > Some(1));

    let mut messages = broker.drain_queue(&queue);
    messages.extend(messages.clone());
    fastrand::Rng::with_seed(1).shuffle(&mut messages);
    broker.enqueue(&queue, &messages);
    paris.start();
    writes.assert_replicated(&[&london, &paris]);
    assert_eq!(paris.stat("decode_error"), 0);
}
