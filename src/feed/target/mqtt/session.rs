//! A connection that only publishes, over rumqttc's codec.
//!
//! rumqttc's own client hides its socket, and this needs it: Mosquitto leaves Nagle's algorithm on,
//! so the last acknowledgements of each batch would wait 40 ms for our delayed TCP ack.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Codec, Connect, ConnectReturnCode, Login, Packet, PingReq, PubAckReason, Publish},
};
use rustls::ClientConfig;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::{codec::Framed, either::Either};

use crate::config::MqttUrl;

/// Long, because nothing is sent while the target waits for its store.
const KEEP_ALIVE_SECONDS: u16 = 600;
const PING_SECONDS: u16 = 10;
const MAX_IN_FLIGHT: u16 = 1024;
const MAX_INCOMING_BYTES: u32 = 64 << 10;
const FAILED: &str = "the connection failed";

pub(super) struct Session {
    packets: Framed<Either<TcpStream, TlsStream<TcpStream>>, Codec>,
    window: usize,
    in_flight: HashSet<u16>,
    last_id: u16,
    ping_interval: Duration,
    ping_at: Instant,
    /// Nothing has come since the last ping.
    pinged: bool,
}

impl Session {
    pub async fn open(
        url: &MqttUrl,
        client_id: &str,
        login: Option<Login>,
        tls: Option<ClientConfig>,
    ) -> Result<Self> {
        let host = url.host.trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, url.port)).await?;
        tcp.set_nodelay(true)?;
        let stream = match tls.map(|config| TlsConnector::from(Arc::new(config))) {
            Some(tls) => Either::Right(tls.connect(host.to_owned().try_into()?, tcp).await?),
            None => Either::Left(tcp),
        };
        let codec = Codec { max_incoming_size: Some(MAX_INCOMING_BYTES), max_outgoing_size: None };
        let mut packets = Framed::new(stream, codec);
        let connect = Connect {
            keep_alive: KEEP_ALIVE_SECONDS,
            client_id: client_id.into(),
            clean_start: true,
            properties: None,
        };
        packets.send(Packet::Connect(connect, None, login)).await?;
        let Some(Packet::ConnAck(answer)) = packets.next().await.transpose()? else {
            bail!("it does not answer as an MQTT 5 broker");
        };
        ensure!(answer.code == ConnectReturnCode::Success, "it refused ({:?})", answer.code);
        let (window, max_bytes, keep_alive) =
            answer.properties.map_or_else(Default::default, |terms| {
                (terms.receive_max, terms.max_packet_size, terms.server_keep_alive)
            });
        packets.codec_mut().max_outgoing_size = max_bytes;
        let ping_seconds = keep_alive.filter(|seconds| (1..PING_SECONDS).contains(seconds));
        let ping_interval = Duration::from_secs(ping_seconds.unwrap_or(PING_SECONDS).into());
        Ok(Self {
            packets,
            window: window.unwrap_or(MAX_IN_FLIGHT).clamp(1, MAX_IN_FLIGHT).into(),
            in_flight: HashSet::new(),
            last_id: 0,
            ping_interval,
            ping_at: Instant::now() + ping_interval,
            pinged: false,
        })
    }

    /// Queues a message, once the broker's window has room for it.
    pub async fn publish(&mut self, topic: String, payload: Bytes) -> Result<()> {
        let id = self.last_id % u16::MAX + 1;
        while self.in_flight.len() >= self.window || self.in_flight.contains(&id) {
            self.take_packet().await?;
        }
        self.in_flight.insert(id);
        self.last_id = id;
        let message = Publish { pkid: id, ..Publish::new(topic, QoS::AtLeastOnce, payload, None) };
        self.packets.feed(Packet::Publish(message)).await.context(FAILED)
    }

    /// Returns once the broker has taken every message.
    pub async fn finish(&mut self) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.take_packet().await?;
        }
        Ok(())
    }

    /// It is safe to cancel.
    pub async fn take_packet(&mut self) -> Result<()> {
        match self.next_packet().await.context(FAILED)? {
            Packet::PubAck(ack) => {
                ensure!(
                    matches!(
                        ack.reason,
                        PubAckReason::Success | PubAckReason::NoMatchingSubscribers
                    ),
                    "the broker refused a message ({:?}); check its access rules and limits",
                    ack.reason
                );
                self.in_flight.remove(&ack.pkid);
            }
            Packet::Disconnect(goodbye) => bail!("the broker hung up ({:?})", goodbye.reason_code),
            _ => {}
        }
        Ok(())
    }

    async fn next_packet(&mut self) -> Result<Packet> {
        // Output is flushed only when input has run dry, so that messages share a write.
        let mut next = self.packets.next().now_or_never();
        loop {
            if let Some(packet) = next {
                self.pinged = false;
                return Ok(packet.context("the broker closed it")??);
            }
            self.packets.flush().await?;
            self.acknowledge_at_once()?;
            next = timeout_at(self.ping_at, self.packets.next()).await.ok();
            if next.is_none() {
                ensure!(!self.pinged, "the broker does not answer a ping");
                self.packets.feed(Packet::PingReq(PingReq)).await?;
                (self.pinged, self.ping_at) = (true, Instant::now() + self.ping_interval);
            }
        }
    }

    /// The kernel drops this setting by itself, so it is made before each wait.
    fn acknowledge_at_once(&self) -> std::io::Result<()> {
        let tcp = match self.packets.get_ref() {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        };
        socket2::SockRef::from(tcp).set_tcp_quickack(true)
    }
}
