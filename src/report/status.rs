//! How this site stands.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Forecast, Heard, Recent, Reporter, trend::Reading};
use crate::{
    clock::{now_us, steady_us},
    object::Site,
    peer::{ConsumerState, PeerStatus, ProducerState},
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
        }
    }

    pub(super) async fn read_links(&self) -> Vec<Reading> {
        join_all(self.daemon.peers.values().map(|peer| async {
            Reading {
                peer: peer.clone(),
                head: self.daemon.local.log.extent().head,
                seconds: steady_us() as f64 / 1e6,
                status: peer.status().await,
            }
        }))
        .await
    }

    fn link(&self, reading: Reading) -> Link {
        let mut trends = self.trends.lock();
        let trend = trends.entry(reading.status.name.clone()).or_default();
        Link {
            forecast: trend.forecast(&reading),
            recent: trend.recent,
            heard: Heard::from(&reading.peer, None),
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
