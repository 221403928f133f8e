//! Confirmed publishing to a topic exchange.

use lapin::{
    BasicProperties, Channel, ExchangeKind,
    options::{BasicPublishOptions, ConfirmSelectOptions, ExchangeDeclareOptions},
    types::{FieldTable, ShortString},
};

use super::{AmqpError, Confirm, Connection, Result, route::PERSISTENT};

pub struct Topic {
    pub connection: Connection,
    channel: Channel,
    exchange: ShortString,
}

impl Topic {
    /// Declares the exchange as durable. Its name, like each routing key, has at most 255 bytes.
    pub async fn open(connection: Connection, exchange: &str) -> Result<Self> {
        let exchange = ShortString::from(exchange);
        let channel = connection.lapin.create_channel().await?;
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel
            .exchange_declare(exchange.clone(), ExchangeKind::Topic, durable, FieldTable::default())
            .await
            .map_err(|error| {
                AmqpError(format!("cannot declare {exchange} as a durable topic exchange: {error}"))
            })?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { connection, channel, exchange })
    }

    /// Publishes persistently. A `mandatory` message comes back if no queue takes it.
    pub async fn publish(
        &self,
        routing_key: &str,
        json: &[u8],
        mandatory: bool,
    ) -> Result<Confirm> {
        let options = BasicPublishOptions { mandatory, ..BasicPublishOptions::default() };
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into());
        let (exchange, key) = (self.exchange.clone(), routing_key.into());
        Ok(Confirm(self.channel.basic_publish(exchange, key, options, json, properties).await?))
    }
}
