//! A network between the sites that is silent, slow or corrupting.

use std::time::{Duration, Instant};

use crate::start_both;
use crate::support::{Load, Site, eventually, linked_pair, noise, pair_across_wan, settle};

#[test]
fn a_silent_link_shows_as_dead_with_true_lag_and_then_recovers() {
    let (mut london, mut paris, wan) = pair_across_wan();
    start_both(&mut london, &mut paris);
    eventually("both are healthy", || london.is_healthy() && paris.is_healthy());

    wan.black_hole();
    let before_write = Instant::now();
    london.put("load", "stuck", "value");
    let after_write = Instant::now();
    let load = Load::start(&[&london], "load", 20);
    // Paris has nothing to send, and must notice all the same.
    eventually("both are unhealthy", || !london.is_healthy() && !paris.is_healthy());
    eventually("Paris's status shows it", || paris.consumer_state(&london) != "consuming");

    let least = after_write.elapsed();
    let lag = london.lag(&paris);
    let slack = Duration::from_secs(1);
    assert!(
        least - slack <= lag && lag <= before_write.elapsed() + slack,
        "{lag:?} after {least:?}"
    );
    assert!(london.backlog(&paris) > 0);
    assert_eq!(paris.lag(&london), Duration::ZERO);

    wan.heal();
    load.finish().assert_replicated(&[&london, &paris]);
    assert_eq!((london.lag(&paris), london.backlog(&paris)), (Duration::ZERO, 0));
    eventually("both are healthy", || london.is_healthy() && paris.is_healthy());
}

#[test]
fn an_error_from_before_the_first_connection_is_forgotten_and_a_later_one_is_kept() {
    let (mut london, mut paris, wan) = pair_across_wan();
    let error =
        |site: &Site, peer: &Site| site.link_status(peer)["consumer"]["last_error"].is_string();
    london.start();
    eventually("the peer's absence shows", || error(&london, &paris));
    paris.start();
    settle(&[&london, &paris]);
    assert!(!error(&london, &paris));

    wan.reset_connections();
    eventually("the break shows", || error(&london, &paris));
    settle(&[&london, &paris]);
    assert!(error(&london, &paris));
}

#[test]
fn flipped_bytes_never_reach_the_store() {
    let (mut london, mut paris, network) = pair_across_wan();
    // Also between a daemon and its own broker, which then stores the damage.
    london.set("brokers", vec![network.url.as_str()]);
    start_both(&mut london, &mut paris);
    let load = Load::start(&[&london, &paris], "load", 200);
    network.flip_one_byte_in(10_000);
    eventually("much is damaged", || network.bytes_flipped() >= 20 && paris.parked(&london).0 > 0);
    let writes = load.finish();
    network.heal();
    writes.assert_replicated(&[&london, &paris]);
}

#[test]
fn a_slow_link_that_keeps_dropping_its_connections_loses_nothing() {
    let (mut london, mut paris, wan) = pair_across_wan();
    start_both(&mut london, &mut paris);
    wan.delay(Duration::from_millis(40));
    let load = Load::start(&[&london, &paris], "load", 100);
    for _ in 0..3 {
        let applied = paris.stat("consume");
        eventually("objects flow", || paris.stat("consume") > applied + 20);
        wan.reset_connections();
    }
    load.finish().assert_replicated(&[&london, &paris]);
}

#[test]
fn a_bandwidth_limit_holds_and_can_be_lifted_while_running() {
    const LIMIT: u64 = 100_000;
    const OBJECT: u64 = 20_000;
    let (mut london, mut paris) = linked_pair();
    london.set_peer(&paris, "bandwidth", "100 kB");
    let started = Instant::now();
    start_both(&mut london, &mut paris);
    // At the limit these take longer than `wait` will.
    let count = 600;
    for index in 0..count {
        london.put("load", &index.to_string(), noise(index, OBJECT as usize));
    }
    eventually("some arrive", || paris.stat("consume") >= 10);
    // A loaded machine can only make fewer arrive. One message may go ahead of its allowance.
    let arrived = paris.stat("consume") * OBJECT;
    let allowed = LIMIT * (started.elapsed().as_secs() + 2) + (512 << 10);
    assert!(arrived <= allowed, "{arrived} bytes, where {allowed} were allowed");

    london.ctl(&["bandwidth", &paris.name, "off"]).ok();
    london.wait();
    assert_eq!(paris.get("load", "599"), Some(noise(599, OBJECT as usize)));
}

#[test]
fn a_value_that_grew_while_its_peer_was_away_does_not_hold_small_ones_up() {
    let (mut london, mut paris) = linked_pair();
    // At this rate the large value would take over two minutes.
    london.set_peer(&paris, "bandwidth", "100 kB");
    start_both(&mut london, &mut paris);
    london.ctl(&["stop"]).ok();
    let large = noise(1, 16 << 20);
    london.put("load", "before", "small");
    (0..200).for_each(|_| london.put("load", "grown", "small"));
    london.put("load", "grown", &large);
    london.put("load", "after", "small");
    // A restart leaves the log with keys alone.
    london.terminate().start().ctl(&["start"]).ok();

    eventually("the last small one arrives", || paris.get("load", "after").is_some());
    assert!(paris.get("load", "before").is_some() && paris.get("load", "grown").is_none());
    london.ctl(&["bandwidth", &paris.name, "off"]).ok();
    london.wait();
    assert!(paris.get("load", "grown") == Some(large));
    assert_eq!(paris.stat("consume"), 3, "the large value went once");
}
