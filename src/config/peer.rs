//! `[peers.NAME]`: one other site.

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{Broker, ClientTls};
use crate::object::KeyFilter;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PeerConfig {
    /// That site's RabbitMQ: consumed from each.
    pub brokers: Vec<Broker>,
    pub direction: Direction,
    /// The most that may be on its way to the peer without a receipt.
    pub window: ByteSize,
    /// Bytes a second, after compression.
    #[serde(deserialize_with = "rate")]
    pub bandwidth: Option<ByteSize>,
    pub filter: KeyFilter,
    /// Replaces `[amqp.tls]` for this peer's brokers.
    pub tls: Option<ClientTls>,
}

impl Default for PeerConfig {
    fn default() -> Self {
        Self {
            brokers: Vec::new(),
            direction: Direction::Both,
            window: ByteSize::mib(16),
            bandwidth: None,
            filter: KeyFilter::default(),
            tls: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Both,
    Send,
    Receive,
}

impl Direction {
    pub fn sends(self) -> bool {
        self != Self::Receive
    }

    pub fn receives(self) -> bool {
        self != Self::Send
    }
}

/// Reads bytes a second. `10 Mb` is refused: to network people it means an eighth of `10 MB`.
pub fn parse_rate(text: &str) -> Result<ByteSize, String> {
    let size = text.trim().trim_end_matches("/s");
    if size.ends_with('b') || size.ends_with("bit") || size.ends_with("bps") {
        return Err(format!(
            "{text:?} may mean bits; give bytes a second with a capital B, as in 10MB (80 Mbit/s)"
        ));
    }
    size.parse()
        .map_err(|_| format!("{text:?} is not a rate; give bytes a second, as in 500KiB or 10MB"))
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ByteSize>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected bytes a second, as in \"10 MB\"")]
    enum Given {
        Bytes(u64),
        Text(String),
    }
    match Given::deserialize(deserializer)? {
        Given::Bytes(bytes) => Ok(Some(ByteSize(bytes))),
        Given::Text(text) => parse_rate(&text).map(Some).map_err(D::Error::custom),
    }
}
