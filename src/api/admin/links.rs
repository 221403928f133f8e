//! Starting, stopping, limiting and waiting for links.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, extract::State, routing::post};
use futures_util::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};

use super::{Answer, ApiError, choose_peers, default_timeout, peer_named};
use crate::{
    daemon::Daemon,
    object::Site,
    peer::{Peer, ProducerState},
};

const MIN_BYTES_PER_SECOND: u64 = 1000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// A peer or a feed target; all peers if absent.
    pub peer: Option<Site>,
}

#[derive(Serialize, Deserialize)]
pub struct Switched {
    pub running: bool,
    pub peers: Vec<Site>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bandwidth {
    pub peer: Site,
    pub bytes_per_second: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub peer: Option<Site>,
    #[serde(with = "humantime_serde", default = "default_timeout")]
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Waited {
    pub applied: bool,
    pub peers: Vec<Site>,
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Declared {
    pub exchange: Site,
    pub queues: Vec<String>,
}

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/start", post(async |daemon, choice| switch(daemon, choice, true).await))
        .route("/api/stop", post(async |daemon, choice| switch(daemon, choice, false).await))
        .route("/api/bandwidth", post(limit))
        .route("/api/wait", post(wait))
        .route("/api/setup", post(set_up))
}

async fn switch(
    daemon: State<Arc<Daemon>>,
    Json(choice): Json<Choice>,
    running: bool,
) -> Answer<Switched> {
    let peers = match choice.peer {
        Some(target) if daemon.feed.has_target(&target) => {
            daemon.feed.set_paused(&target, !running).await?;
            vec![target]
        }
        name => {
            let peers = choose_peers(&daemon, name.as_ref())?;
            try_join_all(peers.iter().map(|peer| peer.set_paused(!running))).await?;
            names(&peers)
        }
    };
    tracing::info!(?peers, running, "switched by an operator");
    Ok(Json(Switched { running, peers }))
}

async fn limit(daemon: State<Arc<Daemon>>, Json(wanted): Json<Bandwidth>) -> Answer<Bandwidth> {
    if wanted.bytes_per_second.is_some_and(|rate| rate < MIN_BYTES_PER_SECOND) {
        return Err(ApiError::usage(
            "the lowest limit is 1 kB a second; `rablctl stop` pauses a link",
        ));
    }
    sent_to(&daemon, &wanted.peer)?.set_bandwidth(wanted.bytes_per_second).await?;
    Ok(Json(wanted))
}

async fn wait(daemon: State<Arc<Daemon>>, Json(wait): Json<Wait>) -> Answer<Waited> {
    let mut peers = match &wait.peer {
        Some(name) => vec![sent_to(&daemon, name)?],
        None => choose_peers(&daemon, None)?,
    };
    peers.retain(|peer| peer.config.direction.sends());
    let outcomes = join_all(peers.iter().map(|peer| wait_for(peer, wait.timeout))).await;
    let problems: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    Ok(Json(Waited { applied: problems.is_empty(), peers: names(&peers), problems }))
}

async fn wait_for(peer: &Arc<Peer>, timeout: Duration) -> Result<(), String> {
    if let Ok(outcome) = tokio::time::timeout(timeout, peer.wait()).await {
        return outcome;
    }
    let status = peer.status().await;
    let mut reasons = Vec::new();
    if let Some(producer) = status.producer {
        reasons.push(format!("its backlog is {}", producer.backlog));
        reasons.extend(producer.sync_owed.map(|reason| format!("a sync is due ({reason})")));
        if producer.state == ProducerState::Stopped {
            reasons.push("the link is stopped here, until `rablctl start`".into());
        }
    }
    if status.stopped_there {
        reasons.push("the link is stopped there, until `rablctl start`".into());
    }
    reasons.extend(status.problems);
    let timeout = humantime::format_duration(timeout);
    Err(format!("timed out after {timeout} waiting for {}: {}", peer.name, reasons.join("; ")))
}

async fn set_up(daemon: State<Arc<Daemon>>) -> Answer<Declared> {
    let queues = try_join_all(daemon.peers.values().map(|peer| peer.setup())).await;
    Ok(Json(Declared {
        exchange: daemon.local.config.cluster_name.clone(),
        queues: queues.map_err(ApiError::unavailable)?.into_iter().flatten().collect(),
    }))
}

fn sent_to(daemon: &Daemon, name: &str) -> Result<Arc<Peer>, ApiError> {
    let peer = peer_named(daemon, name)?;
    if peer.config.direction.sends() {
        Ok(peer)
    } else {
        Err(ApiError::usage(format!("this site only receives from {name}; run this command there")))
    }
}

fn names(peers: &[Arc<Peer>]) -> Vec<Site> {
    peers.iter().map(|peer| peer.name.clone()).collect()
}
