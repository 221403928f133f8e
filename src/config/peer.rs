//! `[peers.NAME]`: one other site.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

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
