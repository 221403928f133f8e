//! How this site stands.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Forecast, Heard, Recent, Reporter, trend::Reading};
use crate::{
    clock::{now_us, steady_us},
    feed::TargetStatus,
    object::Site,
    peer::{ConsumerState, Peer, PeerStatus, ProducerState},
    sync::Progress,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub cluster_name: Site,
    pub node_name: Site,
    pub version: String,
    pub store: String,
    pub uptime_seconds: u64,
    /// The store works, and so does every link that no operator has stopped.
    pub healthy: bool,
    pub store_healthy: bool,
    pub problems: Vec<String>,
    /// How many changes were ever logged for peers.
    pub changes_logged: u64,
    pub conflicts_held: u64,
    pub parked: u64,
    pub peers: Vec<Link>,
    pub targets: Vec<TargetStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    #[serde(flatten)]
    pub status: PeerStatus,
    /// `None` if we do not send to the peer.
    pub forecast: Option<Forecast>,
    pub recent: Recent,
    /// What the peer's last heartbeat said.
    pub heard: Option<Heard>,
    /// How far a sync or a verify has come, if one runs.
    pub sync: Option<Progress>,
    /// Why the last sync that the daemon began by itself failed.
    pub sync_error: Option<String>,
}

impl Reporter {
    pub async fn status(&self) -> Status {
        let store_problem = self.store_problem().await;
        let peers: Vec<_> =
            self.read_links().await.into_iter().map(|reading| self.link(reading)).collect();
        let link_problems = peers.iter().flat_map(|link| &link.status.problems);
        let problems: Vec<_> = store_problem.iter().chain(link_problems).cloned().collect();
        let local = &self.daemon.local;
        Status {
            cluster_name: local.config.cluster_name.clone(),
            node_name: local.config.node_name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            store: local.config.store.kind().into(),
            uptime_seconds: now_us().saturating_sub(self.daemon.started_us) / 1_000_000,
            healthy: problems.is_empty(),
            store_healthy: store_problem.is_none(),
            problems,
            changes_logged: local.log.extent().head.objects,
            conflicts_held: local.conflicts.shelf.counts().held,
            parked: local.parking.shelf.counts().held,
            peers,
            targets: self.daemon.feed.targets(),
        }
    }

    pub(super) async fn read_links(&self) -> Vec<Reading> {
        join_all(self.daemon.peers.values().map(|peer| async {
            Reading {
                peer: peer.clone(),
                head: self.daemon.local.log.extent().head,
                seconds: steady_us() as f64 / 1e6,
                status: self.link_status(peer).await,
            }
        }))
        .await
    }

    /// A failing sync is a problem if the peer lacks something that only a sync can bring.
    async fn link_status(&self, peer: &Arc<Peer>) -> PeerStatus {
        let mut status = peer.status().await;
        let awaits_sync = status.producer.as_ref().is_some_and(|producer| {
            producer.sync_owed.is_some() && producer.state == ProducerState::Connected
        });
        if awaits_sync && status.reachable && !status.stopped_there {
            let error = self.daemon.sync.last_error(&peer.name);
            status.problems.extend(
                error.map(|error| format!("the sync owed to {} failed: {error}", peer.name)),
            );
        }
        status
    }

    fn link(&self, reading: Reading) -> Link {
        let mut trends = self.trends.lock();
        let trend = trends.entry(reading.status.name.clone()).or_default();
        Link {
            forecast: trend.forecast(&reading),
            recent: trend.recent,
            heard: Heard::from(&reading.peer, None),
            sync: self.daemon.sync.progress(&reading.peer.name),
            sync_error: self.daemon.sync.last_error(&reading.peer.name),
            status: reading.status,
        }
    }
}

impl Link {
    /// Whether an operator has stopped it, at either end.
    pub fn is_stopped(&self) -> bool {
        self.status.stopped_there || self.is_stopped_here()
    }

    pub fn is_stopped_here(&self) -> bool {
        let PeerStatus { producer, consumer, .. } = &self.status;
        producer.as_ref().is_some_and(|producer| producer.state == ProducerState::Stopped)
            || consumer.as_ref().is_some_and(|consumer| consumer.state == ConsumerState::Stopped)
    }
}
