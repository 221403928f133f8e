//! Keeping a publishing connection to one broker open, for ever.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{Mutex, mpsc};

use super::{Peer, state::report};
use crate::{
    amqp::{self, Connection, Dialer, Inbox, Route, Topology},
    config::{Broker, Config, PeerConfig},
    object::Site,
    retry::Retry,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Past this, control messages are dropped. Each kind is repeated or superseded.
const OUTBOX_MESSAGES: usize = 128;

/// A control message, for one of the peer's daemons or for all.
type Letter = (Option<Site>, Bytes);

/// A broker that we share with the peer, whether or not it is up.
pub(super) struct Port {
    /// Ours, where we publish objects, rather than the peer's, where we consume them.
    pub is_home: bool,
    pub topology: Topology,
    brokers: Vec<Broker>,
    dialer: Dialer,
    outbox: mpsc::Sender<Letter>,
    letters: Mutex<mpsc::Receiver<Letter>>,
}

impl Port {
    pub fn all(config: &Config, name: &Site, peer: &PeerConfig) -> Vec<Self> {
        let port = |is_home, brokers: Vec<Broker>| {
            let (owner, guest) =
                if is_home { (&config.cluster_name, name) } else { (name, &config.cluster_name) };
            let tls = peer.tls.as_ref().filter(|_| !is_home).unwrap_or(&config.amqp.tls);
            let (outbox, letters) = mpsc::channel(OUTBOX_MESSAGES);
            let topology = Topology {
                owner: owner.clone(),
                guest: guest.clone(),
                queue_type: config.amqp.queue_type,
            };
            Self {
                is_home,
                topology,
                brokers,
                dialer: Dialer::new(&config.amqp, tls),
                outbox,
                letters: Mutex::new(letters),
            }
        };
        let home = peer.direction.sends().then(|| port(true, config.brokers.clone()));
        let away = peer
            .brokers
            .iter()
            .filter(|_| peer.direction.receives())
            .map(|broker| port(false, vec![broker.clone()]));
        home.into_iter().chain(away).collect()
    }

    pub async fn connect(&self, config: &Config, purpose: &str) -> amqp::Result<Connection> {
        let name = format!(
            "rabl {}/{}: {purpose} {}",
            config.cluster_name,
            config.node_name,
            self.topology.queue()
        );
        self.dialer.connect(&self.brokers, &name).await
    }

    pub fn post(&self, node: Option<&Site>, message: Bytes) {
        self.outbox.try_send((node.cloned(), message)).ok();
    }
}

/// Marks the route closed however its task ends, which also lets go of the socket.
struct Opened<'a>(&'a Peer, usize);

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        self.0.update(|state| {
            (state.routes[self.1].open, state.routes[self.1].flowing_us) = (None, None)
        });
    }
}

impl Peer {
    pub(super) async fn hold_route(self: Arc<Self>, index: usize) {
        let mut retry = Retry::default();
        loop {
            let began = std::time::Instant::now();
            let Err(error) = self.run_route(index).await;
            self.update(|state| {
                let route = &mut state.routes[index];
                let latest = match (route.has_opened, self.ports[index].is_home) {
                    // Sites never start together, so an error at the start is not kept.
                    (false, _) => &mut None,
                    (true, true) => &mut state.last_send_error,
                    (true, false) => &mut state.last_receive_error,
                };
                report(&self.name, &mut route.error, latest, error);
            });
            if began.elapsed() > 5 * HEARTBEAT_INTERVAL {
                retry.reset();
            }
            retry.pause().await;
        }
    }

    async fn run_route(self: &Arc<Self>, index: usize) -> amqp::Result<Infallible> {
        let (port, config) = (&self.ports[index], &self.local.config);
        let connection = port.connect(config, "publishing for").await?;
        let (route, inbox) =
            Route::open(connection, &port.topology, &config.cluster_name, &config.node_name)
                .await?;
        let route = Arc::new(route);
        tracing::info!(peer = %self.name, broker = route.connection.broker, "connected for {}", port.topology.queue());
        let mut letters = port.letters.lock().await;
        // What waited through an outage is stale.
        while letters.try_recv().is_ok() {}
        let _opened = Opened(self, index);
        self.update(|state| {
            let own = &mut state.routes[index];
            (own.open, own.has_opened, own.error) = (Some(route.clone()), true, None);
        });

        let send_letters = async {
            while let Some((node, message)) = letters.recv().await {
                route.tell(&self.name, node.as_deref(), &message).await?;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            ended = self.read_inbox(index, inbox) => ended,
            ended = self.publish(index, &route), if port.is_home => ended,
            ended = self.keep_queue(index, &route), if port.is_home => ended,
            ended = self.keep_beating(index) => ended,
            ended = self.keep_bound(&route) => ended,
            ended = send_letters => ended,
            error = route.connection.failure() => Err(error),
        }
    }

    async fn read_inbox(
        self: &Arc<Self>,
        index: usize,
        mut inbox: Inbox,
    ) -> amqp::Result<Infallible> {
        loop {
            self.take_control(index, &inbox.next().await?);
        }
    }

    async fn keep_bound(&self, route: &Route) -> amqp::Result<Infallible> {
        loop {
            tokio::time::sleep(5 * HEARTBEAT_INTERVAL).await;
            if self.nodes().is_empty() {
                route.rebind().await?;
            }
        }
    }

    async fn keep_beating(&self, index: usize) -> amqp::Result<Infallible> {
        loop {
            self.beat(index, false);
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}
