//! An MQTT broker that gets one JSON message for each event, at QoS 1, on its bucket's topic.
//!
//! It speaks MQTT 5, because an older broker acknowledges even a message that it has refused.

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use rumqttc::{
    NetworkOptions, TlsConfiguration, Transport,
    v5::{
        AsyncClient, Event, EventLoop, Incoming, MqttOptions,
        mqttbytes::{QoS, v5::PubAckReason},
    },
};
use secrecy::ExposeSecret;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::sink::{Message, Outlet, Sink};
use crate::{
    config::{Config, MqttTarget},
    store::blocking,
    tls,
};

const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_IN_FLIGHT: u16 = 256;

#[derive(Clone)]
pub(super) struct MqttSink {
    target: MqttTarget,
    client_id: String,
    topic: String,
}

struct MqttOutlet {
    client: AsyncClient,
    topic: String,
    /// One for each message that the broker has taken, and at last the error that ends the connection.
    acks: mpsc::UnboundedReceiver<Result<()>>,
    _connection: AbortOnDropHandle<()>,
}

impl MqttSink {
    /// Blocks.
    pub fn new(config: &Config, name: &str, target: &MqttTarget) -> Result<Self> {
        let Config { cluster_name, node_name, .. } = config;
        let sink = Self {
            target: target.clone(),
            client_id: format!("rabl.{cluster_name}.{node_name}.{name}"),
            topic: target.topic.clone().unwrap_or_else(|| format!("rabl/{cluster_name}")),
        };
        sink.options().map(|_| sink)
    }

    /// Read at each connection, so that renewed secrets and certificates need no restart. Blocks.
    fn options(&self) -> Result<MqttOptions> {
        let MqttTarget { url, username, password, tls, .. } = &self.target;
        let mut options = MqttOptions::new(&self.client_id, &url.host, url.port);
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        options.set_network_options(network).set_keep_alive(KEEP_ALIVE);
        options.set_outgoing_inflight_upper_limit(MAX_IN_FLIGHT);
        if let Some(username) = username {
            let password = password.as_ref().map(|secret| secret.reveal()).transpose();
            let password = password.map_err(anyhow::Error::msg)?.unwrap_or_default();
            options.set_credentials(username, password.expose_secret());
        }
        if url.encrypted {
            let config = TlsConfiguration::Rustls(Arc::new(tls::client_config(tls)?));
            options.set_transport(Transport::tls_with_config(config));
        }
        Ok(options)
    }
}

impl fmt::Display for MqttSink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", String::from(self.target.url.clone()), self.topic)
    }
}

#[async_trait]
impl Sink for MqttSink {
    async fn connect(&self) -> Result<Box<dyn Outlet>> {
        let sink = self.clone();
        let options = blocking(move || sink.options()).await?;
        let (client, mut connection) = AsyncClient::new(options, MAX_IN_FLIGHT.into());
        connection.poll().await.map_err(|error| anyhow!("cannot connect to {self}: {error}"))?;
        let (acked, acks) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            loop {
                let ack = next_ack(&mut connection).await;
                let failed = ack.is_err();
                if acked.send(ack).is_err() || failed {
                    return;
                }
            }
        });
        let (topic, _connection) = (self.topic.clone(), AbortOnDropHandle::new(task));
        Ok(Box::new(MqttOutlet { client, topic, acks, _connection }))
    }
}

async fn next_ack(connection: &mut EventLoop) -> Result<()> {
    loop {
        let event =
            connection.poll().await.map_err(|error| anyhow!("the connection failed: {error}"))?;
        if let Event::Incoming(Incoming::PubAck(ack)) = event {
            match ack.reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => return Ok(()),
                reason => bail!(
                    "the broker refused a message ({reason:?}); check its access rules and limits"
                ),
            }
        }
    }
}

impl MqttOutlet {
    async fn ack(&mut self) -> Result<()> {
        self.acks.recv().await.context("the connection was lost")?
    }
}

#[async_trait]
impl Outlet for MqttOutlet {
    async fn deliver(&mut self, messages: &mut Vec<Message>) -> Result<Option<String>> {
        for message in messages.iter() {
            let (topic, json) =
                (format!("{}/{}", self.topic, message.route('/')), message.json.clone());
            if self.client.publish_bytes(topic, QoS::AtLeastOnce, false, json).await.is_err() {
                return Err(self.failure().await);
            }
        }
        for _ in 0..messages.len() {
            self.ack().await?;
        }
        Ok(None)
    }

    async fn failure(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.ack().await {
                return error;
            }
        }
    }
}
