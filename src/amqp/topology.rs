//! The exchanges and queues of one direction of a link, on its sender's broker.
//!
//! | Name | Kind | Carries |
//! |---|---|---|
//! | `OWNER` | direct exchange | objects, keyed by peer |
//! | `OWNER.GUEST` | durable queue | objects for that peer |
//! | `OWNER.GUEST.control` | direct exchange | heartbeats, receipts and questions, both ways |
//! | `OWNER.GUEST.inbox.*` | exclusive queues | the same, for one connected daemon |
//!
//! The guest touches only names that start with `OWNER.GUEST`, which keeps its permissions narrow.

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{Connection, Result};
use crate::{clock::random_id, config::QueueType, object::Site};

/// An inbox outlives a lost connection until the broker notices. These bound it meanwhile.
const INBOX_MESSAGES: i64 = 4096;
const INBOX_BYTES: i64 = 16 << 20;

/// The config limits the names, so none is too long for AMQP.
#[derive(Clone, Debug)]
pub struct Topology {
    pub owner: Site,
    pub guest: Site,
    pub queue_type: QueueType,
}

impl Topology {
    pub(super) fn exchange(&self) -> ShortString {
        self.owner.as_str().into()
    }

    pub fn queue(&self) -> String {
        format!("{}.{}", self.owner, self.guest)
    }

    pub(super) fn control(&self) -> ShortString {
        format!("{}.control", self.queue()).into()
    }

    /// Declares the owner's side ahead of time.
    pub async fn set_up(&self, connection: &Connection) -> Result<()> {
        self.declare(&connection.lapin.create_channel().await?).await.map(drop)
    }

    /// Declares what the owner declares, and says how many messages wait in the queue.
    pub(super) async fn declare(&self, channel: &Channel) -> Result<u32> {
        let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
        for exchange in [self.exchange(), self.control()] {
            channel
                .exchange_declare(exchange, ExchangeKind::Direct, durable, FieldTable::default())
                .await?;
        }
        let mut arguments = queue_arguments(self.queue_type);
        arguments.insert("x-single-active-consumer".into(), true.into());
        if self.queue_type == QueueType::Quorum {
            // Lost connections count as deliveries, and no value means "never" to both 3.x and 4.x.
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(1_000_000_000));
        }
        let queue = channel
            .queue_declare(self.queue().into(), QueueDeclareOptions::durable(), arguments)
            .await?;
        bind(channel, queue.name(), self.exchange(), &self.guest).await?;
        Ok(queue.message_count())
    }

    /// Declares a queue that gets what is addressed to any of `addresses`, and ends with the connection.
    pub(super) async fn declare_inbox(
        &self,
        channel: &Channel,
        addresses: &[String],
    ) -> Result<ShortString> {
        let name = ShortString::from(format!("{}.inbox.{:016x}", self.queue(), random_id()));
        let mut arguments = queue_arguments(QueueType::Classic);
        arguments.insert("x-max-length".into(), AMQPValue::LongLongInt(INBOX_MESSAGES));
        arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(INBOX_BYTES));
        channel.queue_declare(name.clone(), QueueDeclareOptions::exclusive(), arguments).await?;
        self.bind_inbox(channel, &name, addresses).await?;
        Ok(name)
    }

    pub(super) async fn bind_inbox(
        &self,
        channel: &Channel,
        inbox: &ShortString,
        addresses: &[String],
    ) -> Result<()> {
        for address in addresses {
            bind(channel, inbox, self.control(), address).await?;
        }
        Ok(())
    }
}

/// The type is always given, since a vhost can change the default.
fn queue_arguments(queue_type: QueueType) -> FieldTable {
    let name = match queue_type {
        QueueType::Classic => "classic",
        QueueType::Quorum => "quorum",
    };
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(name.into()));
    arguments
}

async fn bind(
    channel: &Channel,
    queue: &ShortString,
    exchange: ShortString,
    key: &str,
) -> Result<()> {
    Ok(channel
        .queue_bind(
            queue.clone(),
            exchange,
            key.into(),
            QueueBindOptions::default(),
            FieldTable::default(),
        )
        .await?)
}
