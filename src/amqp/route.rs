//! A daemon's publishing connection to one broker that it shares with a peer.

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::{
    BasicProperties, Channel, Confirmation, PublisherConfirm,
    options::{BasicConsumeOptions, BasicPublishOptions},
    types::{FieldTable, ShortString},
};

use super::{AmqpError, Connection, Result, Topology};

pub(super) const PERSISTENT: u8 = 2;

pub struct Route {
    pub connection: Connection,
    topology: Topology,
    control: Channel,
    inbox: ShortString,
    addresses: [String; 2],
    /// Only the owner publishes objects.
    objects: Option<Channel>,
}

/// Control messages for this daemon. It needs no acks, so an alarm cannot stall it.
pub struct Inbox(lapin::Consumer);

pub struct Confirm(pub(super) PublisherConfirm);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// No queue took it.
    Returned,
    Rejected,
}

impl Route {
    /// Opens the route as `site`'s daemon `node`. If that site is the owner, it declares the topology.
    pub async fn open(
        connection: Connection,
        topology: &Topology,
        site: &str,
        node: &str,
    ) -> Result<(Self, Inbox)> {
        let control = connection.lapin.create_channel().await?;
        let mut objects = None;
        if topology.owner == site {
            topology.declare(&control).await?;
            objects = Some(connection.confirming_channel().await?);
        }
        let addresses = [address(site, None), address(site, Some(node))];
        let inbox = topology.declare_inbox(&control, &addresses).await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        let letters =
            control.basic_consume(inbox.clone(), "".into(), no_ack, FieldTable::default()).await?;
        Ok((
            Self { connection, topology: topology.clone(), control, inbox, addresses, objects },
            Inbox(letters),
        ))
    }

    /// Declares the topology again, in case it was deleted, and says how many messages wait in the queue.
    pub async fn redeclare(&self) -> Result<u32> {
        self.topology.declare(self.owners_channel()?).await
    }

    /// Binds the inbox again, in case the exchange was deleted and declared anew.
    pub async fn rebind(&self) -> Result<()> {
        self.topology.bind_inbox(&self.control, &self.inbox, &self.addresses).await
    }

    /// Sends a control message to one of a site's daemons, or to all. It may be lost.
    pub async fn tell(&self, site: &str, node: Option<&str>, message: &[u8]) -> Result<()> {
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        self.control
            .basic_publish(
                self.topology.control(),
                address(site, node).into(),
                options,
                message,
                properties,
            )
            .await?;
        Ok(())
    }

    /// Publishes to the link's queue, persistently.
    pub async fn publish(&self, message: &[u8]) -> Result<Confirm> {
        let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let (exchange, key) = (self.topology.exchange(), self.topology.guest.as_str().into());
        Ok(Confirm(
            self.owners_channel()?
                .basic_publish(exchange, key, mandatory, message, properties)
                .await?,
        ))
    }

    fn owners_channel(&self) -> Result<&Channel> {
        self.objects
            .as_ref()
            .ok_or_else(|| AmqpError("only a broker's own site publishes objects to it".into()))
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Result<Bytes> {
        let delivery = self
            .0
            .next()
            .await
            .ok_or_else(|| AmqpError("the broker closed this daemon's inbox".into()))?;
        Ok(delivery?.data.into())
    }
}

impl Confirm {
    pub async fn outcome(self) -> Result<Outcome> {
        Ok(match self.0.await? {
            Confirmation::Ack(None) => Outcome::Stored,
            Confirmation::Ack(Some(_)) => Outcome::Returned,
            Confirmation::Nack(_) | Confirmation::NotRequested => Outcome::Rejected,
        })
    }
}

fn address(site: &str, node: Option<&str>) -> String {
    node.map_or_else(|| site.to_owned(), |node| format!("{site}.{node}"))
}
