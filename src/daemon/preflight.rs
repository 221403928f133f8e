//! Mistakes that would otherwise show only later, as a link that never connects.

use anyhow::{Context, Result, anyhow};

use crate::{
    config::{Config, Secret, ServerTls, StoreConfig},
    tls,
};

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
    check_listener("admin", config.admin.token.as_ref(), config.admin.tls.as_ref())?;
    match &config.store {
        StoreConfig::Embedded(store) => {
            check_listener("store", store.token.as_ref(), store.tls.as_ref())?
        }
        StoreConfig::Postgres(store) => {
            check_secret("store.url", Some(&store.url))?;
            check_secret("store.password", store.password.as_ref())?;
        }
        StoreConfig::Riak(_) => {}
    }
    crate::feed::check(config)
}

fn check_secret(key: &str, secret: Option<&Secret>) -> Result<()> {
    secret
        .map(Secret::reveal)
        .transpose()
        .map(drop)
        .map_err(|problem| anyhow!("`{key}`: {problem}"))
}

fn check_listener(section: &str, token: Option<&Secret>, tls: Option<&ServerTls>) -> Result<()> {
    check_secret(&format!("{section}.token"), token)?;
    tls.map(tls::server_config).transpose().map(drop).with_context(|| format!("`{section}.tls`"))
}
