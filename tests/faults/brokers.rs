//! Brokers that crash, lose their disk, run out of memory or refuse messages.

use crate::support::{Broker, Load, Proxy, Site};
use crate::support::{eventually, eventually_eq, eventually_ok, free_port, noise};
use crate::{pair_on, start_both};

/// Leaves messages from London waiting in its broker, where a fault can destroy them.
fn fill_queue(broker: &Broker, london: &Site, paris: &Site, load: &Load) {
    paris.ctl(&["stop"]).ok();
    load.advance(50);
    let queue = london.queue_to(paris);
    eventually("messages wait", || broker.queue_depth(&queue) > Some(0));
}

#[test]
fn a_killed_broker_and_then_a_wiped_one_lose_nothing() {
    let broker = Broker::start();
    let (mut london, mut paris) = pair_on(&broker.url, &Broker::shared().url);
    start_both(&mut london, &mut paris);

    let load = Load::start(&[&london, &paris], "load", 100);
    load.advance(50);
    broker.kill();
    // Writes go on without a broker.
    load.advance(50);
    eventually_eq("London notices", || london.producer_state(&paris), "disconnected");
    broker.revive();
    load.advance(50);
    load.finish().assert_replicated(&[&london, &paris]);

    let load = Load::start(&[&london, &paris], "load", 100);
    fill_queue(&broker, &london, &paris, &load);
    broker.wipe();
    let writes = load.finish();
    broker.revive();
    paris.ctl(&["start"]).ok();
    writes.assert_replicated(&[&london, &paris]);
}

#[test]
fn a_memory_alarm_and_then_refused_messages_only_delay_writes() {
    let broker = Broker::start();
    let (mut london, mut paris) = pair_on(&broker.url, &Broker::shared().url);
    start_both(&mut london, &mut paris);

    let load = Load::start(&[&london, &paris], "load", 100);
    broker.set_memory_alarm(true);
    eventually_eq("London notices", || london.producer_state(&paris), "blocked");
    eventually("London counts it", || london.stat("publish_blocked") > 0);
    load.advance(50);
    // The other direction goes through the other broker.
    paris.put("load", "during-alarm", "value");
    eventually("Paris's write arrives", || london.get("load", "during-alarm").is_some());
    broker.set_memory_alarm(false);
    load.finish().assert_replicated(&[&london, &paris]);

    let queue = format!("^{}$", london.queue_to(&paris));
    let refuse_all = r#"{"max-length-bytes": 1, "overflow": "reject-publish"}"#;
    paris.ctl(&["stop"]).ok();
    broker.ctl(&["set_policy", "refuse", &queue, refuse_all, "--apply-to", "queues"]);
    let load = Load::start(&[&london, &paris], "load", 100);
    eventually("a send fails", || london.stat("publish_fail") > 0);
    let writes = load.finish();
    broker.ctl(&["clear_policy", "refuse"]);
    paris.ctl(&["start"]).ok();
    writes.assert_replicated(&[&london, &paris]);
}

#[test]
fn a_site_fails_over_to_the_next_broker_listed() {
    // Two brokers that know nothing of each other, behind an address that nobody answers.
    let (first, second) = (Broker::start(), Broker::shared());
    let absent = format!("amqp://127.0.0.1:{}", free_port());
    let silent = Proxy::to(first.port);
    silent.black_hole();
    let urls = vec![&*absent, &*silent.url, &*first.url, &*second.url];
    let (mut london, mut paris) = pair_on(&first.url, &second.url);
    london.set("brokers", urls);
    paris.add_peer(&london);
    start_both(&mut london, &mut paris);

    let load = Load::start(&[&london, &paris], "load", 100);
    fill_queue(&first, &london, &paris, &load);
    first.kill();
    paris.ctl(&["start"]).ok();
    load.advance(50);
    load.finish().assert_replicated(&[&london, &paris]);
}

#[test]
fn quorum_queues_carry_on_when_a_cluster_loses_a_node() {
    let first = Broker::start();
    let others = [first.start_cluster_node(), first.start_cluster_node()];
    let urls = vec![&*first.url, &*others[0].url, &*others[1].url];
    let (mut london, mut paris) = pair_on(&first.url, &Broker::shared().url);
    london.set("brokers", urls).set("amqp.queue_type", "quorum");
    paris.add_peer(&london);
    start_both(&mut london, &mut paris);
    eventually_ok("the queue has three members", || {
        let queues = others[0].ctl(&["list_queues", "name", "type", "members"]);
        let line = queues.lines().find(|line| line.contains("\tquorum\t"));
        line.filter(|line| line.matches("@localhost").count() == 3).map(drop).ok_or(queues)
    });

    let load = Load::start(&[&london, &paris], "load", 100);
    load.advance(100);
    // London is connected to this node, which therefore leads the queue.
    first.kill();
    load.advance(100);
    load.finish().assert_replicated(&[&london, &paris]);
}

#[test]
fn the_largest_object_crosses_a_capped_broker_and_small_ones_overtake_it() {
    let broker = Broker::with_config("max_message_size = 1048576");
    let wan = Proxy::to(broker.port);
    let (mut london, mut paris) = pair_on(&broker.url, &Broker::shared().url);
    london.set_peer(&paris, "window", "2 MiB");
    paris.set_peer(&london, "brokers", vec![wan.url.as_str()]);
    start_both(&mut london, &mut paris);

    // At this rate the large object would take a minute.
    wan.throttle(1 << 20);
    let large = noise(1, 64 << 20);
    london.put("load", "large", &large);
    eventually("it is under way", || wan.bytes_forwarded() > 1 << 20);
    london.put("load", "small", "value");
    eventually("the small one arrives", || paris.get("load", "small").is_some());
    assert!(paris.get("load", "large").is_none());

    // The chunks that had arrived go with the process.
    paris.kill().start();
    wan.heal();
    london.wait();
    assert!(paris.get("load", "large") == Some(large));
}
