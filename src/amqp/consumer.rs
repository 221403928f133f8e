//! Taking messages from a link's queue, on a connection of their own so that an alarm cannot hold up acks.

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::{
    Channel,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};

use super::{AmqpError, Connection, Result, Topology};

/// Enough to fill a long link. The sender's window bounds their bytes.
const PREFETCH_MESSAGES: u16 = 128;

/// Dropping it returns whatever was not acked to the queue.
pub struct Consumer {
    pub connection: Connection,
    channel: Channel,
}

pub struct Deliveries(lapin::Consumer);

pub struct Delivery {
    pub message: Bytes,
    pub tag: u64,
}

impl Consumer {
    pub async fn open(connection: Connection, topology: &Topology) -> Result<(Self, Deliveries)> {
        let channel = connection.lapin.create_channel().await?;
        channel.basic_qos(PREFETCH_MESSAGES, BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions::default();
        let deliveries = channel
            .basic_consume(topology.queue().into(), "".into(), options, FieldTable::default())
            .await?;
        Ok((Self { connection, channel }, Deliveries(deliveries)))
    }

    /// Acks the delivery with this tag and all before it.
    pub async fn ack_through(&self, tag: u64) -> Result<()> {
        Ok(self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?)
    }
}

impl Deliveries {
    pub async fn next(&mut self) -> Result<Delivery> {
        let cancelled =
            || AmqpError::new("the broker cancelled the consumer, as when its queue is deleted");
        let delivery = self.0.next().await.ok_or_else(cancelled)??;
        Ok(Delivery { tag: delivery.delivery_tag, message: delivery.data.into() })
    }
}
