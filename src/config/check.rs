//! Settings that each parse, but cannot be right.

use bytesize::ByteSize;

use super::{ClientTls, Config, StoreConfig, check_name};

#[derive(Debug)]
pub struct Contradiction {
    /// Dotted, as in `peers.paris.window`.
    pub key: String,
    /// The cause and the mend.
    pub problem: String,
}

impl Contradiction {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

pub(super) fn require(holds: bool, key: &str, problem: &str) -> Result<(), Contradiction> {
    if holds { Ok(()) } else { Err(Contradiction::new(key, problem)) }
}

pub(super) fn paired(key: &str, tls: &ClientTls) -> Result<(), Contradiction> {
    let both_or_neither = tls.cert_file.is_some() == tls.key_file.is_some();
    require(both_or_neither, key, "give both cert_file and key_file, or neither")
}

impl Config {
    pub(super) fn check(&self) -> Result<(), Contradiction> {
        let named = |key: &str, name: &str| {
            check_name(name).map_err(|problem| Contradiction::new(key, problem))
        };
        named("cluster_name", &self.cluster_name)?;
        named("node_name", &self.node_name)?;
        paired("amqp.tls", &self.amqp.tls)?;
        let max_message = self.amqp.max_message;
        require(
            (ByteSize::kib(128)..=ByteSize::mib(16)).contains(&max_message),
            "amqp.max_message",
            "set it between 128 KiB and 16 MiB",
        )?;
        require(!self.amqp.connect_timeout.is_zero(), "amqp.connect_timeout", "set it above zero")?;
        require(
            (ByteSize::b(1)..=ByteSize::mib(512)).contains(&self.limits.max_object),
            "limits.max_object",
            "set it between 1 B and 512 MiB",
        )?;
        for (name, peer) in &self.peers {
            let key = |field: &str| format!("peers.{name}{field}");
            named(&key(""), name)?;
            require(
                *name != self.cluster_name,
                &key(""),
                "a site cannot be its own peer; give each site a cluster_name of its own, and name the other site here",
            )?;
            require(
                !peer.direction.sends() || !self.brokers.is_empty(),
                "brokers",
                "sending needs this site's broker; list at least one",
            )?;
            require(
                !peer.direction.receives() || !peer.brokers.is_empty(),
                &key(".brokers"),
                "receiving needs that site's broker; list at least one, or set direction = \"send\"",
            )?;
            require(
                peer.window >= max_message,
                &key(".window"),
                "set it to at least amqp.max_message",
            )?;
            require(
                peer.bandwidth.is_none_or(|rate| rate >= ByteSize::kb(1)),
                &key(".bandwidth"),
                "set it to at least 1 kB (a second), or leave it out for no limit",
            )?;
            peer.tls.as_ref().map_or(Ok(()), |tls| paired(&key(".tls"), tls))?;
        }
        for (name, target) in &self.targets {
            let key = format!("targets.{name}");
            named(&key, name)?;
            require(!self.peers.contains_key(name), &key, "a peer has this name; choose another")?;
            target.check(&key)?;
        }
        self.admin.check()?;
        self.sync.check()?;
        match &self.store {
            StoreConfig::Embedded(store) => store.check(self),
            StoreConfig::Riak(store) => store.check(self),
            StoreConfig::Postgres(store) => store.check(self),
        }
    }
}
