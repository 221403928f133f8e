//! Processes are killed while every node takes writes, and no acknowledged write is lost.

use reqwest::Method;
use serde_json::json;

use crate::{
    clusters::{Pair, unique},
    support::{Broker, Load, eventually, eventually_eq},
};

const WRITES_PER_SECOND: u32 = 40;

#[test]
#[ignore = "needs Riak"]
fn daemons_and_brokers_are_killed_under_load() {
    let brokers = [Broker::start(), Broker::start()];
    let mut pair = Pair::on(&[&brokers[0], &brokers[1]], &[Broker::shared()]);
    let bucket = pair.bucket();
    let load = Load::start(&pair.daemons(), &bucket, WRITES_PER_SECOND);
    for (index, broker) in brokers.iter().enumerate() {
        load.advance(60);
        pair.london.daemons[index].kill();
        load.advance(60);
        pair.london.daemons[index].start();
        load.advance(60);
        broker.kill();
        load.advance(60);
        if index == 0 {
            broker.wipe();
        }
        broker.revive();
    }
    load.advance(60);
    let writes = load.finish();
    println!("{} writes were acknowledged", writes.acknowledged);
    writes.assert_replicated(&pair.daemons());
    pair.assert_equal();
}

#[test]
#[ignore = "needs Riak"]
fn the_daemons_of_a_site_can_share_a_broker_cluster() {
    let first = Broker::start();
    let second = first.start_cluster_node();
    let pair = Pair::on(&[&first, &second], &[Broker::shared()]);
    let load = Load::start(&pair.daemons(), &pair.bucket(), WRITES_PER_SECOND);
    load.advance(100);
    second.kill();
    load.advance(100);
    second.revive();
    load.advance(100);
    load.finish().assert_replicated(&pair.daemons());
    pair.assert_equal();
}

#[test]
#[ignore = "needs Riak"]
fn a_lost_sink_daemon_leaves_its_work_to_the_others() {
    let mut pair = Pair::start();
    let bucket = pair.bucket();
    for index in 0..pair.paris.daemons.len() {
        let key = format!("without-{index}");
        pair.paris.daemons[index].kill();
        pair.london.first().put(&bucket, &key, "arrives");
        pair.london.wait();
        assert_eq!(pair.paris.first().get_text(&bucket, &key).unwrap(), "arrives");
        pair.paris.daemons[index].start();
    }
}

#[test]
#[ignore = "needs Riak"]
fn riak_nodes_are_killed_under_load() {
    let pair = Pair::start();
    let bucket = unique("bucket");
    // A put that a kill cuts short may be on one replica, where a quorum read can miss it.
    for cluster in pair.both() {
        let props = json!({"props": {"r": "all"}});
        cluster.send_json(Method::PUT, &format!("/buckets/{bucket}/props"), props);
    }
    pair.hook("default", &bucket);
    let load = Load::start(&pair.daemons(), &bucket, WRITES_PER_SECOND);
    let victims = [(&pair.paris, 0), (&pair.paris, 1), (&pair.london, 1)];
    for (round, (cluster, index)) in victims.into_iter().enumerate() {
        load.advance(60);
        cluster.nodes[index].kill();
        eventually("its daemon is unhealthy", || !cluster.daemons[index].is_healthy());

        let (source, sink, key) =
            (pair.london.first(), &pair.paris.daemons[1 - index], format!("round-{round}"));
        eventually("Riak takes a write", || {
            source.ctl(&["put", &bucket, &key, "arrives"]).code == 0
        });
        eventually_eq(
            "the other nodes carry on",
            || sink.ctl(&["get", &bucket, &key]).stdout.trim().to_owned(),
            "arrives",
        );

        cluster.nodes[index].start();
        eventually("the hook is back by itself", || cluster.daemons[index].is_healthy());
    }
    load.advance(60);
    let writes = load.finish();
    println!("{} writes were acknowledged", writes.acknowledged);
    // Nobody asks for a sync: the restarts must have started the ones that they need.
    pair.wait();
    eventually_eq("the sites agree", || pair.london.first().ctl(&["verify"]).code, 0);
    writes.assert_replicated(&pair.daemons());
}

#[test]
#[ignore = "needs Riak"]
fn wait_covers_the_writes_of_every_node() {
    let mut pair = Pair::start();
    let bucket = pair.bucket();
    pair.london.daemons[1].kill();
    // Each node coordinates some of these.
    let keys = || (0..20).map(|number| number.to_string());
    keys().for_each(|key| pair.london.daemons[1].put(&bucket, &key, "spooled"));
    pair.london.first().ctl(&["wait", "--timeout", "3s"]).exits(1);
    pair.london.daemons[1].start();
    pair.london.first().wait();
    assert!(keys().all(|key| pair.paris.first().get(&bucket, &key).is_some()));
}
