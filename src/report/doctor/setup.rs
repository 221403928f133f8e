//! The checks that need only a config: its brokers, and what crosses a network unencrypted.

use std::net::{IpAddr, SocketAddr};

use futures_util::future::join_all;
use url::Url;

use super::failure;
use crate::{
    amqp::Dialer,
    config::{Broker, ClientTls, Config, ServerTls, StoreConfig},
    finding::Finding,
};

pub async fn check_setup(config: &Config) -> Vec<Finding> {
    let own = config.brokers.iter().map(|broker| (&config.cluster_name, broker, &config.amqp.tls));
    let consumed = config.peers.iter().filter(|(_, peer)| peer.direction.receives());
    let theirs = consumed.flat_map(|(name, peer)| {
        let tls = peer.tls.as_ref().unwrap_or(&config.amqp.tls);
        peer.brokers.iter().map(move |broker| (name, broker, tls))
    });
    let mut checks = Vec::new();
    for (site, broker, tls) in own.chain(theirs) {
        checks.push(check_broker(config, site, broker, tls));
    }
    let mut findings = join_all(checks).await.concat();
    findings.extend(check_listener("admin", config.admin.listen, config.admin.tls.as_ref()));
    if let StoreConfig::Embedded(store) = &config.store {
        findings.extend(check_listener("store", store.listen, store.tls.as_ref()));
    }
    findings
}

async fn check_broker(
    config: &Config,
    site: &str,
    broker: &Broker,
    tls: &ClientTls,
) -> Vec<Finding> {
    let url = Url::parse(&broker.to_string()).ok();
    let has_tls = url.as_ref().is_some_and(|url| url.scheme() == "amqps");
    let dialer = Dialer::new(&config.amqp, tls);
    let mut findings = Vec::new();
    match dialer.connect(std::slice::from_ref(broker), "rabl doctor").await {
        Ok(connection) => {
            connection.close().await;
            findings.push(Finding::ok("broker", format!("logged in to {site}'s {broker}")));
            findings.extend(has_tls.then(|| Finding::ok("tls", format!("{broker} has a trusted certificate"))));
        }
        Err(error) if is_tls_failure(&error.to_string()) => findings.push(failure(
            "tls",
            &error.to_string(),
            "set ca_file to the authority that signed the broker's certificate, use a host name that it lists, \
             and if the broker wants them, give a cert_file and key_file from an authority that it trusts",
        )),
        Err(error) => findings.push(failure(
            "broker",
            &error.to_string(),
            &format!("start {site}'s RabbitMQ, open the way to it, or correct its URL"),
        )),
    }
    if !has_tls && url.as_ref().and_then(Url::host_str).is_some_and(|host| !is_loopback(host)) {
        let detail = format!("the password and the objects reach {broker} unencrypted");
        findings.push(Finding::warning(
            "tls",
            detail,
            "use amqps://, unless that network is private",
        ));
    }
    findings
}

fn check_listener(section: &str, address: SocketAddr, tls: Option<&ServerTls>) -> Option<Finding> {
    (tls.is_none() && !address.ip().to_canonical().is_loopback()).then(|| {
        let detail = format!("{section}.listen is {address}, where its token travels unencrypted");
        Finding::warning("tls", detail, format!("set {section}.tls, or listen on 127.0.0.1"))
    })
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// An alert is the broker's refusal, such as `UnknownCA` for our certificate.
fn is_tls_failure(error: &str) -> bool {
    ["certificate", "fatal alert"].iter().any(|words| error.to_lowercase().contains(words))
}
