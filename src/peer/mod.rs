//! A running link: the state machines of [`crate::link`], joined to the store and the brokers.
//!
//! ```text
//! change log -> reader -> Sender -> publisher -> our broker ... -> consumer -> Receiver -> store
//!                           ^                                         |
//!                           +------------- control <---- receipts ----+
//! ```
//!
//! The tasks share one [`State`] under a lock that is never held across an await, and wait on
//! signals for it to change.

mod apply;
mod consumer;
mod control;
mod keeper;
mod meters;
mod parking;
mod publisher;
mod questions;
mod reader;
mod route;
mod state;
mod status;
mod unpack;
mod wait;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

pub use meters::{Count, LATENCY_BUCKETS_SECONDS, Latency, Meters};
pub use questions::{Answers, AskError, Question};
use route::Port;
use state::State;
pub use status::{ConsumerState, ConsumerStatus, PeerStatus, ProducerState, ProducerStatus};

use crate::{
    amqp::AmqpError,
    clock::{sleep_until, steady_us},
    config::PeerConfig,
    link::{Debt, Lane, Ledger},
    object::{Object, Site},
    store::{Local, Result, Store, blocking, log::Pin},
    tasks::Tasks,
    wire::Commits,
};

pub type Peers = BTreeMap<Site, Arc<Peer>>;

pub struct Peer {
    pub name: Site,
    pub config: PeerConfig,
    pub meters: Meters,
    local: Local,
    store: Arc<dyn Store>,
    answers: Arc<Answers>,
    tasks: Tasks,
    /// Our own broker first, if we send; then each of the peer's, if we receive.
    ports: Vec<Port>,
    pin: Pin,
    state: Mutex<State>,
    /// Raised when anything in `state` changes but a new parcel.
    changed: watch::Sender<()>,
    /// Raised by a new parcel, for the publisher alone.
    offered: Notify,
    /// What the data directory holds. Locked through each save, so that saves stay in order.
    saved: Mutex<Ledger>,
    /// Held to bring a repair into the bulk lane, so that only one is packed for each free place.
    repairing: tokio::sync::Mutex<()>,
    /// Held by the question or answer that waits for the bandwidth limit.
    paying: tokio::sync::Mutex<()>,
    calls: Mutex<questions::Calls>,
}

/// Each configured peer's ledger, made if it is new. Called before the store can log anything. Blocks.
pub fn ledgers(local: &Local) -> Result<BTreeMap<Site, Ledger>> {
    local
        .config
        .peers
        .iter()
        .map(|(name, config)| Ok((name.clone(), keeper::load_ledger(local, name, config)?)))
        .collect()
}

impl Peer {
    pub fn new(
        name: &Site,
        ledger: Ledger,
        local: &Local,
        store: &Arc<dyn Store>,
        answers: &Arc<Answers>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let config = local.config.peers[name].clone();
        let ports = Port::all(&local.config, name, &config);
        Arc::new(Self {
            name: name.clone(),
            meters: Meters::new(name),
            pin: local.log.pin(if config.direction.sends() { ledger.cursor } else { u64::MAX }),
            state: Mutex::new(State::new(local, name, &config, ledger.clone(), ports.len())),
            saved: Mutex::new(ledger),
            local: local.clone(),
            store: store.clone(),
            answers: answers.clone(),
            tasks: tasks.clone(),
            changed: watch::Sender::new(()),
            offered: Notify::new(),
            repairing: tokio::sync::Mutex::default(),
            paying: tokio::sync::Mutex::default(),
            calls: Mutex::default(),
            config,
            ports,
        })
    }

    pub fn start(self: &Arc<Self>) {
        self.supervise("keeper", Self::keep);
        if self.config.direction.sends() {
            self.supervise("live reader", Self::read_live);
            self.supervise("bulk reader", Self::read_bulk);
        }
        for (index, port) in self.ports.iter().enumerate() {
            self.supervise("route", move |peer| peer.hold_route(index));
            if !port.is_home {
                self.supervise("consumer", move |peer| peer.consume(index));
            }
        }
    }

    /// Pauses or resumes both directions, durably, and returns once that is in effect.
    pub async fn set_paused(self: &Arc<Self>, paused: bool) -> Result<()> {
        self.update(|state| state.ledger.paused = paused);
        self.save_durably().await?;
        self.until(|state| {
            (!state.ledger.paused || state.routes.iter().all(|route| !route.consuming))
                .then_some(())
        })
        .await;
        self.beat_everywhere(false);
        Ok(())
    }

    /// Sets the limit in bytes a second. It lasts until the config file's own limit is changed.
    pub async fn set_bandwidth(self: &Arc<Self>, bytes_per_second: Option<u64>) -> Result<()> {
        self.update(|state| {
            state.ledger.bandwidth =
                Some((bytes_per_second, self.config.bandwidth.map(|rate| rate.0)));
            state.sender.set_bandwidth(bytes_per_second);
        });
        self.save_durably().await
    }

    /// Declares this site's exchanges and queue for the peer, and names the queue.
    pub async fn setup(&self) -> Result<Option<String>, AmqpError> {
        let Some(port) = self.ports.iter().find(|port| port.is_home) else {
            return Ok(None);
        };
        let connection = port.connect(&self.local.config, "setup").await?;
        port.topology.set_up(&connection).await?;
        connection.close().await;
        Ok(Some(port.topology.queue()))
    }

    pub fn debt(&self) -> Option<Debt> {
        self.state.lock().ledger.debt().filter(|_| self.config.direction.sends()).cloned()
    }

    /// Records durably that the peer may lack something that the log does not name.
    pub async fn owe(self: &Arc<Self>, reason: &str) -> Result<()> {
        self.update(|state| state.ledger.owe(None, reason));
        self.save_durably().await
    }

    /// Records that a sync which began after `debt` arose has covered it.
    pub fn repay(&self, debt: &Debt) {
        self.update(|state| {
            state.ledger.repay(debt);
            state.fell_off &= state.ledger.debt().is_some();
        });
    }

    /// Carries objects in the bulk lane, and resolves once the peer has applied them. The caller
    /// has checked hooks and direction; the filter is applied here.
    pub async fn send(&self, mut objects: Vec<Object>) {
        objects.retain(|object| {
            self.config.direction.sends() && self.config.filter.allows(&object.id)
        });
        if objects.is_empty() {
            return;
        }
        let (done, applied) = oneshot::channel();
        let turn = self.repairing.lock().await;
        self.room(Lane::Bulk).await;
        let objects = objects.into_iter().map(Arc::new).collect();
        let load = self.pack(Lane::Bulk, 0..0, objects, Commits::default(), Some(done)).await;
        self.offer(load, true);
        drop(turn);
        // The other end is dropped unsent only with the peer itself.
        applied.await.ok();
    }

    /// The names of the peer's daemons that are alive.
    pub fn nodes(&self) -> Vec<Site> {
        self.state.lock().presence.alive(steady_us()).map(|(name, _)| name.clone()).collect()
    }

    /// Sets the figures that our heartbeats carry.
    pub fn set_summary(&self, summary: Bytes) {
        self.state.lock().summary = summary;
    }

    /// The last figures heard from each of the peer's daemons, and their age.
    pub fn summaries(&self) -> Vec<(Site, Duration, Bytes)> {
        let (state, now_us) = (self.state.lock(), steady_us());
        let heard = state.presence.nodes().iter().filter(|(_, node)| !node.summary.is_empty());
        heard
            .map(|(name, node)| {
                (
                    name.clone(),
                    Duration::from_micros(now_us.saturating_sub(node.heard_us)),
                    node.summary.clone(),
                )
            })
            .collect()
    }

    fn supervise<F>(self: &Arc<Self>, name: &str, task: impl Fn(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let peer = self.clone();
        self.tasks.supervise(format!("{name} for {}", self.name), move || task(peer.clone()));
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.send_replace(());
        result
    }

    /// Waits until `ready` gives an answer.
    async fn until<T>(&self, ready: impl Fn(&State) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(answer) = ready(&self.state.lock()) {
                return answer;
            }
            // `self` holds the sender, so this cannot fail.
            changed.changed().await.ok();
        }
    }

    /// Waits until the lane wants another parcel.
    async fn room(&self, lane: Lane) {
        let at_us = self.until(|state| state.sender.wants_at(lane)).await;
        if at_us > steady_us() {
            sleep_until(Some(at_us)).await;
        }
    }

    async fn save_durably(self: &Arc<Self>) -> Result<()> {
        let peer = self.clone();
        blocking(move || peer.save(true)).await
    }
}
