//! Start-up, upkeep and shutdown.

mod load;
mod logging;
mod memory;
mod preflight;
mod upkeep;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use logging::start_logging;
pub use preflight::preflight;

use crate::{
    clock::now_us,
    config::Config,
    feed::Feed,
    peer::{self, Answers, LATENCY_BUCKETS_SECONDS, Peer, Peers},
    store::{self, Local, Store, blocking, embedded::Embedded},
    sync::Syncer,
    tasks::Tasks,
};

/// How long requests under way get to finish at a stop.
const GRACE: Duration = Duration::from_secs(5);

/// Everything that runs in one `rabld`.
pub struct Daemon {
    pub local: Local,
    pub store: Arc<dyn Store>,
    /// The store again, if clients reach it through this daemon.
    pub embedded: Option<Arc<Embedded>>,
    pub peers: Peers,
    pub answers: Arc<Answers>,
    pub sync: Arc<Syncer>,
    pub feed: Arc<Feed>,
    pub metrics: PrometheusHandle,
    pub tasks: Tasks,
    pub started_us: u64,
    /// Held through a load.
    loading: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// The database failed a write and has room again. Only a new process can reopen it.
    Restart,
}

impl Daemon {
    /// Opens the store and prepares the links. It needs no broker.
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        raise_file_limit();
        memory::tune_allocator();
        let metrics =
            PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS_SECONDS)?.install_recorder()?;
        let failed = format!("cannot open the data directory {}", config.data_dir.display());
        let opened = blocking(|| {
            Local::open(Arc::new(config)).and_then(|local| Ok((peer::ledgers(&local)?, local)))
        });
        let (ledgers, local) = opened.await.context(failed)?;
        let store::Opened { store, embedded } =
            store::open(&local).await.context("cannot open the store")?;
        let (tasks, answers) = (Tasks::default(), Arc::new(Answers::default()));
        let link = |(name, ledger)| {
            let peer = Peer::new(&name, ledger, &local, &store, &answers, &tasks);
            (name, peer)
        };
        let peers: Peers = ledgers.into_iter().map(link).collect();
        let sync = Syncer::start(&local, &store, &peers, &answers, &tasks);
        let feed = Feed::start(&local, &store, &tasks).await?;
        let daemon = Self {
            local,
            store,
            embedded,
            peers,
            answers,
            sync,
            feed,
            metrics,
            tasks,
            started_us: now_us(),
            loading: Default::default(),
        };
        daemon.pass_on_load().await?;
        Ok(Arc::new(daemon))
    }

    /// Replicates until a signal comes. `serving` is the listeners, which end when the tasks are stopped.
    pub async fn run(
        self: Arc<Self>,
        serving: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Ending> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let serving = tokio::spawn(serving);
        self.peers.values().for_each(Peer::start);
        let config = &self.local.config;
        tracing::info!(cluster = %config.cluster_name, store = config.store.kind(), peers = self.peers.len(), "started");
        let ending = tokio::select! {
            _ = terminate.recv() => Ending::Stopped,
            _ = interrupt.recv() => Ending::Stopped,
            () = upkeep::until_restart_is_due(&self) => Ending::Restart,
        };
        tracing::info!("stopping");
        self.tasks.stop_all().await;
        let finish = async {
            serving.await.ok();
            self.store.close().await;
        };
        if tokio::time::timeout(GRACE, finish).await.is_err() {
            tracing::warn!("some requests did not finish in time, and are cut off");
        }
        for peer in self.peers.values() {
            let peer = peer.clone();
            if let Err(error) = blocking(move || peer.save(true)).await {
                tracing::warn!(
                    "a cursor was not saved, so some objects will be sent again: {error}"
                );
            }
        }
        if let Err(error) = self.local.log.set_tidemark() {
            tracing::warn!("the end of the change log was not noted: {error}");
        }
        tracing::info!("stopped");
        Ok(ending)
    }
}

/// The usual soft limit of 1024 is less than the listeners and the database may need together.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
