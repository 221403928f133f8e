//! Mistakes that would otherwise show only later, as a link that never connects.

use anyhow::{Context, Result, anyhow};

use crate::{config::Config, tls};

/// Reads the secrets, the certificates and the filters that the config names.
pub fn preflight(config: &Config) -> Result<()> {
    let own =
        ("brokers".to_owned(), &config.brokers, "amqp.tls".to_owned(), Some(&config.amqp.tls));
    let peers = config.peers.iter().map(|(name, peer)| {
        (
            format!("peers.{name}.brokers"),
            &peer.brokers,
            format!("peers.{name}.tls"),
            peer.tls.as_ref(),
        )
    });
    for (brokers_key, brokers, tls_key, tls) in std::iter::once(own).chain(peers) {
        for broker in brokers {
            broker.reveal().map_err(|problem| anyhow!("`{brokers_key}`: {problem}"))?;
        }
        if let Some(tls) = tls.filter(|tls| tls.ca_file.is_some() || tls.cert_file.is_some()) {
            tls::client_config(tls).with_context(|| format!("`{tls_key}`"))?;
        }
    }
    crate::feed::check(config)
}
