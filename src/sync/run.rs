//! One side of a run: the state that its work and the peer's questions share.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    compare::Policy,
    error::{Result, SyncError},
    questions::{During, Follow, Step},
    report::{Findings, Progress, Purpose, Stage, Terms},
    survey::Survey,
};
use crate::{link::Debt, object::Site, peer::Peer};

/// How long a run outlasts a silent peer or a stopped link.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const FETCH_BYTES: usize = 4 << 20;
/// For an answer that takes work. Meanwhile [`Run::follow`] notices a peer that has gone.
const SLOWEST_ANSWER: Duration = Duration::from_secs(600);

pub(super) struct Run {
    pub id: u64,
    pub terms: Terms,
    pub peer: Arc<Peer>,
    /// The peer's daemon that takes the other side.
    pub node: Site,
    /// The other side began it.
    pub is_guest: bool,
    /// What the link owed before `policy` was read, if this run repays it.
    pub debt: Option<Debt>,
    pub policy: Policy,
    pub progress: watch::Sender<Progress>,
    pub peer_progress: watch::Sender<Progress>,
    pub survey: OnceLock<Arc<Survey>>,
    pub findings: Mutex<Findings>,
    /// Why this side's work stopped, kept for the side that began the run.
    pub failure: OnceLock<SyncError>,
    /// The peer's other daemons, and third sites', that were too far behind to wait for.
    pub laggards: Mutex<Vec<(Site, Site)>>,
    /// Raised when another run takes its place.
    pub displaced: CancellationToken,
}

impl Run {
    /// The peer's daemon, if that began the run.
    pub fn asker(&self) -> Option<&Site> {
        self.is_guest.then_some(&self.node)
    }

    pub fn is_scheduled(&self) -> bool {
        self.terms.purpose == Purpose::Scheduled
    }

    pub async fn ask<S: Step>(&self, step: S) -> Result<S::Answer> {
        self.ask_within(step, SLOWEST_ANSWER).await
    }

    async fn ask_within<S: Step>(&self, step: S, timeout: Duration) -> Result<S::Answer> {
        let question = During { run: self.id, step };
        self.peer.ask_node(&self.node, &question, timeout).await?.map_err(|error| match error {
            SyncError::Failed(cause) => SyncError::Failed(format!("{}: {cause}", self.peer.name)),
            interrupted => interrupted,
        })
    }

    pub fn enter(&self, stage: Stage, total: Option<u64>) {
        self.progress.send_replace(Progress { stage, done: 0, total });
    }

    pub fn advance(&self, count: usize) {
        self.progress.send_modify(|progress| progress.done += count as u64);
    }

    pub async fn peer_reaches(&self, stage: Stage) {
        // `self` holds the sender, so this cannot fail.
        self.peer_progress.subscribe().wait_for(|progress| progress.stage >= stage).await.ok();
    }

    /// The progress of the side that is behind.
    pub fn overall(&self) -> Progress {
        let left = |side: &Progress| side.total.unwrap_or(0).saturating_sub(side.done);
        let sides = (*self.progress.borrow(), *self.peer_progress.borrow());
        std::cmp::min_by_key(sides.0, sides.1, |side| (side.stage, std::cmp::Reverse(left(side))))
    }

    /// Keeps `peer_progress` fresh, until the other side has failed, finished or gone.
    pub async fn follow(&self) -> Result<Infallible> {
        let name = &self.peer.name;
        let following = async {
            loop {
                tokio::time::timeout(PATIENCE, self.peer.usable()).await.map_err(|_| {
                    SyncError::Interrupted(format!("the link to {name} went down or was stopped"))
                })?;
                let past = self.peer_progress.borrow().stage;
                self.peer_progress.send_replace(self.ask_within(Follow { past }, PATIENCE).await?);
            }
        };
        let displaced = || SyncError::Interrupted("another run took its place".into());
        self.displaced.run_until_cancelled(following).await.ok_or_else(displaced)?
    }
}
