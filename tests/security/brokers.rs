//! Brokers that demand TLS, certificates and permissions.

use std::sync::LazyLock;

use lapin::options::{BasicGetOptions, QueueDeclareOptions};

use crate::certificates::Authority;
use crate::support::{Broker, Load, Site, eventually, eventually_ok, free_port, link};

/// A broker with a second listener, which speaks TLS and demands a client certificate.
struct Guarded {
    broker: Broker,
    authority: Authority,
    tls_port: u16,
}

static GUARDED: LazyLock<Guarded> = LazyLock::new(|| {
    let (authority, tls_port) = (Authority::new(), free_port());
    let identity = authority.issue("broker", "IP:127.0.0.1");
    let broker = Broker::with_config(&format!(
        "listeners.ssl.1 = 127.0.0.1:{tls_port}
ssl_options.cacertfile = {}
ssl_options.certfile = {}
ssl_options.keyfile = {}
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
",
        authority.ca_file(),
        identity.cert_file,
        identity.key_file
    ));
    Guarded { broker, authority, tls_port }
});

fn tls_url(host: &str) -> String {
    format!("amqps://{host}:{}", GUARDED.tls_port)
}

fn trusting(authority: &Authority) -> String {
    format!("ca_file = '{}'\n", authority.ca_file())
}

fn client_of(authority: &Authority, name: &str) -> String {
    authority.issue(name, &format!("DNS:{name}")).toml()
}

#[test]
fn sites_replicate_over_tls_with_a_private_authority_and_client_certificates() {
    let authority = &GUARDED.authority;
    let mut london = Site::on("london", &tls_url("127.0.0.1"));
    let mut paris = Site::new("paris");
    link(&mut london, &mut paris);
    london.set_section("amqp.tls", &(trusting(authority) + &client_of(authority, "london")));
    let for_london = trusting(authority) + &client_of(authority, "paris");
    paris.set_section(&format!("peers.{}.tls", london.name), &for_london);
    london.start_hooked("load");
    paris.start_hooked("load");

    let load = Load::start(&[&london, &paris], "load", 200);
    load.advance(50);
    load.finish().assert_replicated(&[&london, &paris]);
}

#[test]
fn a_connection_that_either_end_cannot_verify_is_refused() {
    let (ours, other) = (&GUARDED.authority, &Authority::new());
    let known = client_of(ours, "known");
    for (fault, host, tls) in [
        ("only the system's authorities", "127.0.0.1", known.clone()),
        ("another authority", "127.0.0.1", trusting(other) + &known),
        ("another host name", "localhost", trusting(ours) + &known),
        ("no client certificate", "127.0.0.1", trusting(ours)),
        ("a stranger's certificate", "127.0.0.1", trusting(ours) + &client_of(other, "stranger")),
    ] {
        let (mut london, paris) = (Site::on("london", &tls_url(host)), Site::new("paris"));
        london.add_peer(&paris).set_section("amqp.tls", &tls).start();
        assert_ne!(london.ctl(&["setup"]).code, 0, "{fault}");
        eventually_ok("status gives the cause", || {
            let error = london.producer_error(&paris);
            let names_tls = ["ertificate", "alert"].iter().any(|word| error.contains(word));
            names_tls.then_some(()).ok_or((fault, error))
        });
        assert_eq!(GUARDED.broker.queue_depth(&london.queue_to(&paris)), None, "{fault}");
        // Without a daemon it does not wait for a round trip. A reset can overtake the alert.
        london.kill();
        eventually_ok("doctor blames TLS", || {
            let report = london.ctl(&["doctor"]).stdout;
            report.contains("FAIL  tls").then_some(()).ok_or((fault, report))
        });
    }
}

/// Runs the `rabbitmqctl` commands of the security page, with the sites' real names put in.
fn grant_documented_permissions(broker: &Broker, london: &Site, paris: &Site) {
    let page = include_str!("../../docs/security.md").replace("\\\n", "");
    let commands = page.lines().filter_map(|line| line.strip_prefix("rabbitmqctl "));
    for command in commands {
        let command = command.replace("london", &london.name).replace("paris", &paris.name);
        let words = command.split_whitespace().map(|word| word.trim_matches('\''));
        broker.ctl(&words.collect::<Vec<_>>());
    }
}

#[test]
fn the_documented_permissions_are_enough_and_keep_a_peer_to_its_own_queue() {
    let broker = &GUARDED.broker;
    let url_for = |site: &Site| format!("amqp://{}:PASSWORD@127.0.0.1:{}", site.name, broker.port);
    let (mut london, mut paris) = (Site::on("london", &broker.url), Site::new("paris"));
    let tokyo = Site::new("tokyo");
    link(&mut london, &mut paris);
    let own_url = url_for(&london);
    london.add_peer(&tokyo).set("brokers", vec![own_url]);
    paris.set_peer(&london, "brokers", vec![url_for(&paris)]);
    grant_documented_permissions(broker, &london, &paris);
    london.start().ctl(&["setup"]).ok();
    paris.start();

    // Objects, receipts and heartbeats; then the questions and answers of a comparison.
    london.put("users", "ada", "Lovelace");
    london.ctl(&["add-hook", "users"]).ok();
    london.ctl(&["wait", &paris.name, "--timeout", "90s"]).ok();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
    paris.ctl(&["verify"]).ok();
    eventually("Paris is healthy", || paris.is_healthy());

    let as_paris = Broker::at(&url_for(&paris));
    let (own, tokyos) = (london.queue_to(&paris), london.queue_to(&tokyo));
    let publish = |exchange: &str, key: &str| {
        as_paris.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let sent = channel.basic_publish(
                exchange.into(),
                key.into(),
                Default::default(),
                b"",
                Default::default(),
            );
            sent.await?.await.map(drop)
        })
    };
    let refusals = [
        as_paris.with_channel(async |channel| {
            channel.basic_get(tokyos.as_str().into(), BasicGetOptions::default()).await.map(drop)
        }),
        as_paris.with_channel(async |channel| {
            channel
                .queue_declare("spare".into(), QueueDeclareOptions::durable(), Default::default())
                .await
                .map(drop)
        }),
        as_paris.delete_queue(&own).map(drop),
        publish(&london.name, &tokyo.name),
        publish("", &tokyos),
        publish(&format!("{tokyos}.control"), &london.name),
    ];
    for (index, refusal) in refusals.into_iter().enumerate() {
        let error = refusal.expect_err(&format!("attempt {index}")).to_string();
        assert!(error.contains("ACCESS"), "attempt {index}: {error}");
    }
}
