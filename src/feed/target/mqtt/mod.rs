//! An MQTT broker that gets one JSON message for each event, at QoS 1, on its bucket's topic.
//!
//! It speaks MQTT 5, because an older broker acknowledges even a message that it has refused.

mod session;

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use rumqttc::v5::mqttbytes::v5::Login;
use rustls::ClientConfig;
use secrecy::ExposeSecret;
use tokio::time::timeout;

use session::Session;

use super::sink::{Message, Outlet, Sink};
use crate::{
    config::{Config, MqttTarget},
    store::blocking,
    tls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct MqttSink {
    target: MqttTarget,
    client_id: String,
    topic: String,
}

struct MqttOutlet {
    session: Session,
    topic: String,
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
        sink.credentials().map(|_| sink)
    }

    /// Read at each connection, so that renewed secrets and certificates need no restart. Blocks.
    fn credentials(&self) -> Result<(Option<Login>, Option<ClientConfig>)> {
        let MqttTarget { url, username, password, tls, .. } = &self.target;
        let password = password.as_ref().map(|secret| secret.reveal()).transpose();
        let password = password.map_err(anyhow::Error::msg)?.unwrap_or_default();
        let login = username.as_ref().map(|name| Login::new(name, password.expose_secret()));
        Ok((login, url.encrypted.then(|| tls::client_config(tls)).transpose()?))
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
        let (login, tls) = blocking(move || sink.credentials()).await?;
        let opening = Session::open(&self.target.url, &self.client_id, login, tls);
        let opened = timeout(CONNECT_TIMEOUT, opening).await.context("no answer").flatten();
        let session = opened.with_context(|| format!("cannot connect to {self}"))?;
        Ok(Box::new(MqttOutlet { session, topic: self.topic.clone() }))
    }
}

#[async_trait]
impl Outlet for MqttOutlet {
    async fn deliver(&mut self, messages: &mut Vec<Message>) -> Result<Option<String>> {
        for message in messages.iter() {
            let topic = format!("{}/{}", self.topic, message.route('/'));
            self.session.publish(topic, message.json.clone()).await?;
        }
        self.session.finish().await.map(|()| None)
    }

    async fn failure(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.session.take_packet().await {
                return error;
            }
        }
    }
}
