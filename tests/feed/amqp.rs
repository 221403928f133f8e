//! The AMQP target, read with rabbitmq-c's `amqp-consume`.

use std::process::Command;

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use reqwest::Method;

use crate::{
    consumer::{Follower, assert_mirrors, await_target, column, lone_site},
    support::{Broker, Load, Site, send},
};

fn started_site(broker: &Broker, settings: &str) -> Site {
    let mut site = lone_site();
    let target = format!("brokers = ['{}']\n{settings}", broker.url);
    site.set_section("targets.search.amqp", &target).start();
    await_target(&site, |row| row["state"] == "connected");
    site
}

/// Declares a durable queue for the routing key, and returns its name.
fn bind(broker: &Broker, site: &Site, key: &str) -> String {
    let (queue, exchange) = (format!("{}-{key}", site.name), format!("{}.feed.search", site.name));
    let bound = broker.with_channel(async |channel| {
        let (queue, none) = (queue.as_str(), FieldTable::default);
        channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), none()).await?;
        channel
            .queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), none())
            .await
    });
    bound.unwrap();
    queue
}

fn consume(broker: &Broker, queue: &str) -> Follower {
    Follower::start(Command::new("amqp-consume").args(["--url", &broker.url, "-q", queue, "cat"]))
}

#[test]
fn killing_the_daemon_and_the_broker_misses_no_change() {
    let broker = Broker::start();
    let mut site = started_site(&broker, "");
    let queue = bind(&broker, &site, "things");
    let load = Load::start(&[&site], "things", 200);
    load.advance(100);
    site.kill().start();
    load.advance(100);
    broker.kill();
    await_target(&site, |row| row["state"] == "disconnected");
    load.advance(50);
    site.kill().start();
    load.advance(50);
    load.finish();
    broker.revive();

    let consumer = consume(&broker, &queue);
    assert_mirrors(&site, "things", || consumer.events());
}

#[test]
fn an_event_waits_until_a_queue_is_bound_for_its_bucket() {
    let broker = Broker::shared();
    let site = started_site(broker, "max_message = '1 KiB'");
    let users = consume(broker, &bind(broker, &site, "users"));
    let request = site.http(Method::PUT, "/types/web/buckets/a.b/keys/cart");
    send(request.header("content-type", "text/plain").body("tea")).expect(204);
    let row = await_target(&site, |row| row["state"] == "blocked");
    assert!(row["last_error"].as_str().unwrap().contains("`web.a%2Eb`"), "{row}");
    site.put("users", "large", "x".repeat(2000));

    let carts = consume(broker, &bind(broker, &site, "web.*"));
    assert_eq!(column(&carts.await_events(1), "value"), ["tea"]);
    let large = &users.await_events(1)[0];
    assert!(large["value_omitted"] == true && large["size"] == 2000, "{large}");
}

#[test]
fn a_rejected_event_goes_again_on_a_new_channel() {
    let broker = &Broker::start();
    let site = started_site(broker, "");
    let queue = bind(broker, &site, "users");
    let refuse_all = r#"{"max-length-bytes": 1, "overflow": "reject-publish"}"#;
    broker.ctl(&["set_policy", &queue, &queue, refuse_all, "--apply-to", "queues"]);
    let channels = || broker.ctl(&["list_channels", "pid"]);
    let first = channels();
    site.put("users", "ada", "Lovelace");
    await_target(&site, |row| row["state"] == "blocked");
    assert_ne!(channels(), first);
    broker.ctl(&["clear_policy", &queue]);
    assert_eq!(column(&consume(broker, &queue).await_events(1), "value"), ["Lovelace"]);
}

#[test]
fn a_backlog_comes_in_order_and_unroutable_events_can_be_dropped() {
    let broker = Broker::shared();
    let site = started_site(broker, "unroutable = 'drop'");
    let users = consume(broker, &bind(broker, &site, "users"));
    site.ctl(&["stop", "search"]).ok();
    site.put("pets", "tortoise", "x");
    let keys: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    keys.iter().for_each(|key| site.put("users", key, "x"));
    site.ctl(&["start", "search"]).ok();
    assert_eq!(column(&users.await_events(keys.len()), "key"), keys);
}
