//! Confirmed publishing to a topic exchange.

use std::future::ready;

use futures_util::{FutureExt, future::Either};
use lapin::{
    BasicProperties, Channel, ExchangeKind,
    options::{BasicPublishOptions, ExchangeDeclareOptions},
    types::{FieldTable, ShortString},
};

use super::{AmqpError, Confirm, Connection, Outcome, Result, route::PERSISTENT};

pub struct Topic {
    pub connection: Connection,
    channel: Channel,
    exchange: ShortString,
}

impl Topic {
    /// Declares the exchange as durable. Its name, like each routing key, has at most 255 bytes.
    pub async fn open(connection: Connection, exchange: &str) -> Result<Self> {
        let exchange = ShortString::from(exchange);
        let channel = connection.confirming_channel().await?;
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel
            .exchange_declare(exchange.clone(), ExchangeKind::Topic, durable, FieldTable::default())
            .await
            .map_err(|error| {
                AmqpError(format!("cannot declare {exchange} as a durable topic exchange: {error}"))
            })?;
        Ok(Self { connection, channel, exchange })
    }

    /// Publishes each routing key and JSON body persistently, in order, and waits for the broker's
    /// answers. A `mandatory` message comes back if no queue takes it.
    pub async fn publish(
        &mut self,
        messages: Vec<(String, &[u8])>,
        mandatory: bool,
    ) -> Result<Vec<Outcome>> {
        let options = BasicPublishOptions { mandatory, ..BasicPublishOptions::default() };
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into());
        let mut sends = Vec::with_capacity(messages.len());
        for (key, json) in messages {
            let (exchange, properties) = (self.exchange.clone(), properties.clone());
            let mut send = Box::pin(self.channel.basic_publish(
                exchange,
                key.into(),
                options,
                json,
                properties,
            ));
            // The first poll queues it. To wait for its write would cost a thread switch a message.
            sends.push(match (&mut send).now_or_never() {
                Some(sent) => Either::Left(ready(sent)),
                None => Either::Right(send),
            });
        }
        let mut outcomes = Vec::with_capacity(sends.len());
        for send in sends {
            outcomes.push(Confirm(send.await?).outcome().await?);
        }
        // A channel opened while a quorum queue had no leader rejects everything, for ever.
        if outcomes.contains(&Outcome::Rejected) {
            self.channel.close(200, "renewing".into()).await?;
            self.channel = self.connection.confirming_channel().await?;
        }
        Ok(outcomes)
    }
}
