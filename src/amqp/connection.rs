//! Connecting to a broker, with a time-out, and letting go of it for certain.

use std::{net::Shutdown, os::fd::AsFd, sync::Arc, time::Duration};

use async_compat::Compat;
use futures_util::StreamExt;
use lapin::{
    AsyncTcpStream, Channel, ConnectionProperties, Event,
    options::ConfirmSelectOptions,
    tcp::RustlsConnector,
    uri::{AMQPScheme, AMQPUri},
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::{net::TcpStream, time::timeout};

use super::{AmqpError, Result};
use crate::{
    config::{AmqpConfig, Broker, ClientTls},
    store::blocking,
};

/// Short, because a dead connection stays the queue's active consumer until the broker notices.
const HEARTBEAT_SECONDS: u16 = 3;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Dialer {
    timeout: Duration,
    tls: ClientTls,
}

pub struct Connection {
    pub(super) lapin: lapin::Connection,
    /// The broker's URL, without its password.
    pub broker: String,
    _socket: Socket,
}

/// Shuts the socket when dropped. lapin's own close waits for an answer that may never come.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        // It fails only if the socket is already closed.
        self.0.shutdown(Shutdown::Both).ok();
    }
}

impl Dialer {
    pub fn new(config: &AmqpConfig, tls: &ClientTls) -> Self {
        Self { timeout: config.connect_timeout, tls: tls.clone() }
    }

    /// Connects to the first of `brokers` that answers. `name` shows in the broker's own tools.
    pub async fn connect(&self, brokers: &[Broker], name: &str) -> Result<Connection> {
        let mut failures = Vec::new();
        for broker in brokers {
            match timeout(self.timeout, self.connect_to(broker, name)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => failures.push(format!("{broker}: {error}")),
                Err(_) => failures.push(format!(
                    "{broker}: no answer within {}",
                    humantime::format_duration(self.timeout)
                )),
            }
        }
        Err(AmqpError(format!("cannot connect to {}", failures.join(", nor to "))))
    }

    async fn connect_to(&self, broker: &Broker, name: &str) -> Result<Connection> {
        let mut uri: AMQPUri =
            broker.reveal().and_then(|url| url.expose_secret().parse()).map_err(AmqpError)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let host = uri.authority.host.trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, uri.authority.port)).await?;
        tcp.set_nodelay(true)?;
        let socket = Socket(tcp.as_fd().try_clone_to_owned()?.into());
        let mut stream = AsyncTcpStream::Plain(Compat::new(tcp));
        if uri.scheme == AMQPScheme::AMQPS {
            // Read at each connection, so that renewed certificates need no restart.
            let tls = self.tls.clone();
            let config = blocking(move || crate::tls::client_config(&tls))
                .await
                .map_err(|error| AmqpError(format!("{error:#}")))?;
            stream = stream.into_rustls(&RustlsConnector::from(Arc::new(config)), host).await?;
        }
        let stream = Mutex::new(Some(stream));
        let hand_over = async move |_, _| {
            stream
                .lock()
                .take()
                .ok_or_else(|| std::io::Error::other("the connection was lost").into())
        };
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let lapin = lapin::Connection::connector(
            uri,
            lapin::runtime::default_runtime()?,
            hand_over,
            properties,
        )
        .await?;
        Ok(Connection { lapin, broker: broker.to_string(), _socket: socket })
    }
}

impl Connection {
    /// Whether a memory or disk alarm is holding its publishes.
    pub fn is_blocked(&self) -> bool {
        self.lapin.status().blocked()
    }

    pub(super) async fn confirming_channel(&self) -> Result<Channel> {
        let channel = self.lapin.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(channel)
    }

    /// Resolves when the connection or one of its channels fails.
    pub async fn failure(&self) -> AmqpError {
        let mut events = std::pin::pin!(self.lapin.events_listener());
        // Events are not replayed, so the state is checked too.
        while self.lapin.status().connected()
            && let Some(event) = events.next().await
        {
            if let Event::Error(error) = event {
                return error.into();
            }
        }
        AmqpError("the broker closed the connection".into())
    }

    /// Says goodbye if the broker is listening, so that acks already sent take effect.
    pub async fn close(&self) {
        timeout(CLOSE_TIMEOUT, self.lapin.close(200, "closing".into())).await.ok();
    }
}
