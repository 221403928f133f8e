//! A topic exchange that gets one JSON message for each event, routed by bucket.

use std::fmt;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::sink::{Message, Outlet, Sink};
use crate::{
    amqp::{Dialer, Outcome, topic::Topic},
    config::{AmqpTarget, Broker, Config, Unroutable},
    tls,
};

pub(super) struct AmqpSink {
    dialer: Dialer,
    brokers: Vec<Broker>,
    connection_name: String,
    exchange: String,
    mandatory: bool,
}

struct AmqpOutlet {
    topic: Topic,
    mandatory: bool,
    /// The broker has refused a message of the batch in hand.
    refused: bool,
}

impl AmqpSink {
    /// Blocks.
    pub fn new(config: &Config, name: &str, target: &AmqpTarget) -> Result<Self> {
        let site = &config.cluster_name;
        let brokers = target.brokers.as_ref().unwrap_or(&config.brokers).clone();
        ensure!(!brokers.is_empty(), "list at least one broker");
        for broker in &brokers {
            broker.reveal().map_err(anyhow::Error::msg)?;
        }
        target.tls.as_ref().map(tls::client_config).transpose()?;
        let exchange = target.exchange.clone().unwrap_or_else(|| format!("{site}.feed.{name}"));
        let replicates = |site: &str| {
            let rest = exchange.strip_prefix(site);
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('.') && rest.ends_with(".control")
            })
        };
        ensure!(
            !config.peers.keys().chain([site]).any(|site| replicates(site)),
            "replication may use the exchange {exchange:?}; choose another name"
        );
        Ok(Self {
            dialer: Dialer::new(&config.amqp, target.tls.as_ref().unwrap_or(&config.amqp.tls)),
            brokers,
            connection_name: format!("rabl {site} target {name}"),
            exchange,
            mandatory: target.unroutable == Unroutable::Wait,
        })
    }
}

impl fmt::Display for AmqpSink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.exchange)
    }
}

#[async_trait]
impl Sink for AmqpSink {
    async fn connect(&self) -> Result<Box<dyn Outlet>> {
        let connection = self.dialer.connect(&self.brokers, &self.connection_name).await?;
        let topic = Topic::open(connection, &self.exchange).await?;
        Ok(Box::new(AmqpOutlet { topic, mandatory: self.mandatory, refused: false }))
    }
}

impl AmqpOutlet {
    /// Says why not, unless the broker has stored them all.
    async fn publish(&mut self, messages: &[Message]) -> Result<Option<String>> {
        let routed = messages.iter().map(|message| (message.route('.'), &message.json[..]));
        let outcomes = self.topic.publish(routed.collect(), self.mandatory).await?;
        Ok(outcomes.into_iter().zip(messages).find_map(|(outcome, message)| {
            let mend = match outcome {
                Outcome::Stored => return None,
                Outcome::Returned => r#"bind one, filter it out, or set unroutable = "drop""#,
                Outcome::Rejected => "one that is bound is full or down",
            };
            Some(format!("no queue takes the routing key `{}`: {mend}", message.route('.')))
        }))
    }
}

#[async_trait]
impl Outlet for AmqpOutlet {
    async fn deliver(&mut self, messages: &mut Vec<Message>) -> Result<Option<String>> {
        if !self.refused && self.publish(messages).await?.is_none() {
            return Ok(None);
        }
        // A return may have been matched to the wrong message, so all go again. One at a time, they
        // stop at the first that is refused, and the queues that do take theirs are not flooded.
        self.refused = true;
        for index in 0..messages.len() {
            if let Some(obstacle) = self.publish(&messages[index..=index]).await? {
                messages.drain(..index);
                return Ok(Some(obstacle));
            }
        }
        self.refused = false;
        Ok(None)
    }

    async fn failure(&mut self) -> anyhow::Error {
        self.topic.connection.failure().await.into()
    }
}
