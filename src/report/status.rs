//! How this site stands.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Reporter;
use crate::{
    clock::steady_us,
    object::Site,
    peer::{Peer, PeerStatus},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub cluster_name: Site,
    pub store: String,
    pub uptime_seconds: f64,
    pub healthy: bool,
    pub problems: Vec<String>,
    pub peers: Vec<PeerStatus>,
}

impl Reporter {
    pub async fn status(&self) -> Status {
        let config = &self.daemon.local.config;
        let peers = join_all(self.daemon.peers.values().map(Peer::status)).await;
        let store = self.daemon.store.health().await.err().map(|error| error.to_string());
        let links = peers.iter().flat_map(|peer| peer.problems.clone());
        let problems: Vec<_> = store.into_iter().chain(links).collect();
        Status {
            cluster_name: config.cluster_name.clone(),
            store: config.store.kind().into(),
            uptime_seconds: steady_us() as f64 / 1e6,
            healthy: problems.is_empty(),
            problems,
            peers,
        }
    }
}
