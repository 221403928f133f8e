//! Comparing and repairing two sites, through their brokers alone.
//!
//! One daemon begins a run and one of the peer's joins it. From there both do the same work:
//!
//! 1. Let the link's backlog drain, then scan the store once into a survey of object digests.
//! 2. Descend the other's tree of digests, to find the objects that only this scan met.
//! 3. Read those afresh, let the link drain again, and offer their outlines. So a write that was
//!    merely on its way is no difference.
//! 4. Send what the other lacks through the link's bulk lane, and check that it took.
//!
//! A run keeps nothing across a restart. Its repairs are durable, so the next one finds less.

mod answers;
pub mod compare;
mod error;
mod link;
mod questions;
mod repair;
mod report;
mod run;
mod side;
mod survey;
mod upkeep;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use compare::{Policy, Scope};
use error::Result;
pub use error::SyncError;
use link::Link;
use questions::{Begin, Outcome};
pub use report::{Difference, Progress, Purpose, Report, Stage, Terms};
use run::{PATIENCE, Run};
use side::Side;

use crate::{
    clock::random_id,
    object::Site,
    peer::{Answers, Peer, Peers},
    retry::Retry,
    store::{Local, Store},
    tasks::Tasks,
};

/// How often an operator's run starts again before it gives up.
const MAX_INTERRUPTIONS: usize = 5;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Syncer {
    local: Local,
    store: Arc<dyn Store>,
    tasks: Tasks,
    links: BTreeMap<Site, Arc<Link>>,
}

impl Syncer {
    pub fn start(
        local: &Local,
        store: &Arc<dyn Store>,
        peers: &Peers,
        answers: &Answers,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let links = peers.iter().map(|(name, peer)| (name.clone(), Link::new(peer))).collect();
        let syncer = Arc::new(Self {
            local: local.clone(),
            store: store.clone(),
            tasks: tasks.clone(),
            links,
        });
        syncer.answer_questions(answers);
        for name in peers.keys() {
            let (own, peer) = (syncer.clone(), name.clone());
            tasks.supervise(format!("healing for {name}"), move || {
                own.clone().repay_debts(peer.clone())
            });
            if let Some(interval) = local.config.sync.interval(&local.config.store) {
                let (own, peer) = (syncer.clone(), name.clone());
                tasks.supervise(format!("scheduled sync for {name}"), move || {
                    own.clone().keep_schedule(peer.clone(), interval)
                });
            }
        }
        syncer
    }

    /// Runs a `verify` or a `sync` for an operator. It waits up to `timeout` for the link, and
    /// for as long as it takes for its turn. Dropping it ends the run at both sites.
    pub async fn run(
        &self,
        peer: &Arc<Peer>,
        terms: &Terms,
        timeout: Duration,
        show: &(dyn Fn(Progress) + Sync),
    ) -> Result<Report> {
        let link = &self.links[&peer.name];
        let trying = async {
            // The pause is jittered, so two sides that began at once do not collide again.
            let (mut interruptions, mut retry) = (0, Retry::default());
            loop {
                show(Progress::default());
                if tokio::time::timeout(timeout, peer.usable()).await.is_err() {
                    return Err(link.unusable().await);
                }
                // A gap in the log becomes a debt only once the link has read it.
                tokio::time::timeout(PROGRESS_INTERVAL, peer.drained()).await.ok();
                match self.attempt(link, terms, show).await {
                    Ok(Some(report)) => return Ok(report),
                    Ok(None) => {}
                    Err(SyncError::Interrupted(_)) if interruptions < MAX_INTERRUPTIONS => {
                        interruptions += 1;
                    }
                    Err(error) => return Err(error),
                }
                retry.pause().await;
            }
        };
        tokio::select! {
            outcome = trying => outcome,
            error = link.stuck(timeout) => Err(error),
        }
    }

    /// How far the run with a peer has come, if there is one.
    pub fn progress(&self, peer: &str) -> Option<Progress> {
        Some(self.links.get(peer)?.run.lock().as_ref()?.overall())
    }

    /// Why the last owed or scheduled sync with a peer failed, until one succeeds.
    pub fn last_error(&self, peer: &str) -> Option<String> {
        self.links.get(peer)?.last_error.lock().clone()
    }

    /// Begins a run and sees it through. `None` means that either side is busy with another.
    async fn attempt(
        &self,
        link: &Arc<Link>,
        terms: &Terms,
        show: &(dyn Fn(Progress) + Sync),
    ) -> Result<Option<Report>> {
        let (mut nodes, mut outcome) = (link.peer.nodes(), Ok(None));
        fastrand::shuffle(&mut nodes);
        for node in nodes {
            outcome = self.attempt_with(node, link, terms, show).await;
            // The store beside one of the peer's daemons may be down while the others' are up.
            if !matches!(outcome, Err(SyncError::Failed(_))) {
                break;
            }
        }
        outcome
    }

    async fn attempt_with(
        &self,
        node: Site,
        link: &Arc<Link>,
        terms: &Terms,
        show: &(dyn Fn(Progress) + Sync),
    ) -> Result<Option<Report>> {
        let peer = &link.peer;
        if !link.is_free_for(terms.purpose, None) {
            return Ok(None);
        }
        let run = self.prepare(peer, random_id(), node, terms.clone(), false).await?;
        let Some(_turn) = link.admit(&run) else { return Ok(None) };
        let (config, policy) = (&self.local.config, run.policy.clone());
        let begin =
            Begin { run: run.id, node: config.node_name.clone(), terms: terms.clone(), policy };
        let Some(peer_policy) = peer.ask_node(&run.node, &begin, PATIENCE).await? else {
            return Ok(None);
        };
        if run.is_scheduled() {
            tracing::info!(peer = %peer.name, "a scheduled sync begins");
        }
        let working = async {
            let buckets = self.take_side(&run, &peer_policy).await?;
            run.peer_reaches(Stage::Done).await;
            let theirs = run.ask(Outcome).await?;
            let own = run.findings.lock();
            let sides = ((&config.cluster_name, &*own), (&peer.name, &theirs));
            Ok(Some(Report::new(terms.purpose, buckets, sides.0, sides.1)))
        };
        let showing = async {
            loop {
                show(run.overall());
                tokio::time::sleep(PROGRESS_INTERVAL).await;
            }
        };
        tokio::select! {
            report = working => report,
            Err(error) = run.follow() => Err(error),
            never = showing => never,
        }
    }

    /// Takes the other side of a peer's run, unless this link is busy.
    async fn join(self: Arc<Self>, peer: Arc<Peer>, begin: Begin) -> Result<Option<Policy>> {
        let link = &self.links[&peer.name];
        if let Some(run) = link.run.lock().as_ref().filter(|run| run.id == begin.run) {
            return Ok(Some(run.policy.clone()));
        }
        if !link.is_free_for(begin.terms.purpose, Some(&begin.node)) {
            return Ok(None);
        }
        let run = self.prepare(&peer, begin.run, begin.node, begin.terms, true).await?;
        let Some(turn) = link.admit(&run) else { return Ok(None) };
        let policy = run.policy.clone();
        self.tasks.clone().spawn(async move {
            let _turn = turn;
            let working = async {
                if let Err(error) = self.take_side(&run, &begin.policy).await {
                    run.failure.get_or_init(|| error);
                }
                // The other side still has to ask what this one found.
                std::future::pending().await
            };
            tokio::select! {
                () = working => {}
                _ = run.follow() => {}
            }
        });
        Ok(Some(policy))
    }

    async fn prepare(
        &self,
        peer: &Arc<Peer>,
        id: u64,
        node: Site,
        terms: Terms,
        is_guest: bool,
    ) -> Result<Arc<Run>> {
        let (debt, direction) =
            (peer.debt().filter(|debt| terms.repay(debt)), peer.config.direction);
        let hooks =
            self.store.hooks().await?.into_iter().filter(|hook| terms.covers(hook)).collect();
        Ok(Arc::new(Run {
            id,
            terms,
            peer: peer.clone(),
            node,
            is_guest,
            debt,
            policy: Policy { hooks, sends: direction.sends(), receives: direction.receives() },
            progress: Default::default(),
            peer_progress: Default::default(),
            survey: Default::default(),
            findings: Default::default(),
            failure: Default::default(),
            laggards: Default::default(),
            displaced: Default::default(),
        }))
    }

    /// Does this side's work and what follows from it, and says how many buckets it compared.
    async fn take_side(&self, run: &Arc<Run>, peer_policy: &Policy) -> Result<usize> {
        let Terms { purpose, buckets } = &run.terms;
        let scope = Arc::new(Scope::new(&run.policy, peer_policy, purpose.lists_others()));
        Side { syncer: self, run, scope: &scope }.work().await?;
        if purpose.repairs() {
            self.pass_on_regained(&run.peer.name).await?;
            let repaid = run.debt.as_ref().map(|debt| run.peer.repay(debt));
            if repaid.is_some() || buckets.is_none() {
                self.links[&run.peer.name].last_error.lock().take();
            }
            if buckets.is_none() {
                self.restart_schedule(&run.peer.name).await;
            }
        }
        run.enter(Stage::Done, None);
        Ok(scope.buckets.len())
    }
}
