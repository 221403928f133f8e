//! A link as sync sees it: it has one run at a time, whichever side began it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    error::SyncError,
    report::Purpose,
    run::{PATIENCE, Run},
};
use crate::{object::Site, peer::Peer};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Link {
    pub peer: Arc<Peer>,
    pub run: Mutex<Option<Arc<Run>>>,
    /// Why the last sync that no operator asked for failed.
    pub last_error: Mutex<Option<String>>,
}

/// A run's hold on its link.
pub(super) struct Turn(Arc<Link>, Arc<Run>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.run.lock().take_if(|current| Arc::ptr_eq(current, &self.1));
        self.1.displaced.cancel();
    }
}

impl Link {
    pub fn new(peer: &Arc<Peer>) -> Arc<Self> {
        Arc::new(Self { peer: peer.clone(), run: Mutex::default(), last_error: Mutex::default() })
    }

    /// Whether a run could start now. `asker` is the peer's daemon that begins it, if one does.
    pub fn is_free_for(&self, purpose: Purpose, asker: Option<&Site>) -> bool {
        self.allows(self.run.lock().as_deref(), purpose, asker)
    }

    /// Makes `run` the link's run, unless it has to wait for another.
    pub fn admit(self: &Arc<Self>, run: &Arc<Run>) -> Option<Turn> {
        let mut current = self.run.lock();
        if !self.allows(current.as_deref(), run.terms.purpose, run.asker()) {
            return None;
        }
        if let Some(displaced) = current.replace(run.clone()) {
            displaced.displaced.cancel();
        }
        Some(Turn(self.clone(), run.clone()))
    }

    fn allows(&self, current: Option<&Run>, purpose: Purpose, asker: Option<&Site>) -> bool {
        // What an owed sync is about to send is on its way, and no difference.
        let is_healing = self.peer.debt().is_some() && self.last_error.lock().is_none();
        let must_wait = is_healing && matches!(purpose, Purpose::Verify | Purpose::Scheduled);
        let gives_way = |current: &Run| {
            // A daemon begins a run only when it has left its last.
            let is_abandoned = asker.is_some() && current.asker() == asker;
            is_abandoned || (current.is_scheduled() && purpose != Purpose::Scheduled)
        };
        !must_wait && current.is_none_or(gives_way)
    }

    /// Resolves once the link has had a problem, and nothing has moved, for `timeout` or longer.
    pub async fn stuck(&self, timeout: Duration) -> SyncError {
        let (mut last, mut still) = (None, Duration::ZERO);
        while still < timeout.max(PATIENCE) {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let is_healthy = self.peer.status().await.problems.is_empty();
            let progress = self.run.lock().as_ref().map(|run| run.overall());
            let meters = &self.peer.meters;
            let now = Some((progress, meters.delivered.get(), meters.consume.get()));
            let has_moved = std::mem::replace(&mut last, now) != now;
            still = if is_healthy || has_moved { Duration::ZERO } else { still + WATCH_INTERVAL };
        }
        self.unusable().await
    }

    pub async fn unusable(&self) -> SyncError {
        let problems = self.peer.status().await.problems;
        let stopped = "it is stopped; run `rablctl start` at both sites";
        let cause = problems.first().map_or(stopped, String::as_str);
        SyncError::Failed(format!("the link to {} is not usable: {cause}", self.peer.name))
    }
}
