//! What the two sides of a run ask each other, and how each is answered.
//!
//! A topic carries the version of its question, so a daemon refuses one that it cannot read.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Syncer,
    compare::{Lack, Outline, Policy},
    report::{Findings, Progress, Stage, Terms},
    run::{Result, Run, SyncError},
    survey::Survey,
};
use crate::{
    object::{Clock, Site},
    peer::{Answers, Peer, Question},
    store::{Found, blocking},
};

/// A site with at most this many objects can tell all their digests in one answer.
pub(super) const FEW_OBJECTS: u64 = 8192;
pub(super) const FETCH_BYTES: usize = 4 << 20;

/// Under a second, which is when a question is first repeated.
const LONGEST_HOLD: Duration = Duration::from_millis(500);
const THIRD_PARTY_PATIENCE: Duration = Duration::from_secs(5);

/// Asks a daemon to take the other side of a run. The answer is `None` while it is busy.
#[derive(Serialize, Deserialize)]
pub(super) struct Begin {
    pub run: u64,
    pub node: Site,
    pub terms: Terms,
    pub policy: Policy,
}

impl Question for Begin {
    const TOPIC: &'static str = "sync.1.begin";
    type Answer = Option<Policy>;
}

/// Answered once the asker's site has applied what the daemon had logged, with whether it has.
#[derive(Serialize, Deserialize)]
struct Drain;

impl Question for Drain {
    const TOPIC: &'static str = "sync.1.drain";
    type Answer = bool;
}

/// A question within a run.
pub(super) trait Step: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TOPIC: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(
        self,
        syncer: &Syncer,
        run: &Run,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
}

#[derive(Serialize, Deserialize)]
pub(super) struct During<S> {
    pub run: u64,
    pub step: S,
}

impl<S: Step> Question for During<S> {
    const TOPIC: &'static str = S::TOPIC;
    type Answer = Result<S::Answer>;
}

impl Syncer {
    pub(super) fn answer_questions(self: &Arc<Self>, answers: &Answers) {
        let syncer = self.clone();
        answers.on(move |peer, begin: Begin| {
            let syncer = syncer.clone();
            async move { syncer.join(peer, begin).await.map_err(|error| error.to_string()) }
        });
        answers.on(|peer: Arc<Peer>, Drain| async move {
            let drained = tokio::time::timeout(THIRD_PARTY_PATIENCE, peer.drained()).await;
            Ok(matches!(drained, Ok(Ok(()))))
        });
        self.answer_step::<Follow>(answers);
        self.answer_step::<Glance>(answers);
        self.answer_step::<Sums>(answers);
        self.answer_step::<Holds>(answers);
        self.answer_step::<Offer>(answers);
        self.answer_step::<Outcome>(answers);
    }

    fn answer_step<S: Step>(self: &Arc<Self>, answers: &Answers) {
        let syncer = self.clone();
        answers.on(move |peer: Arc<Peer>, During { run, step }: During<S>| {
            let syncer = syncer.clone();
            async move {
                let current = syncer.links[&peer.name].run.lock().clone();
                Ok(match current.filter(|current| current.id == run) {
                    Some(run) => step.answer(&syncer, &run).await,
                    None => Err(SyncError::Interrupted(format!(
                        "{} left the run, as it does when it restarts",
                        syncer.local.config.cluster_name
                    ))),
                })
            }
        });
    }

    /// Waits for what third sites and the peer's other daemons have on its way here. The asker may
    /// have those writes already, and they are no difference.
    async fn let_others_arrive(&self, run: &Run) {
        let senders = self.links.values().map(|link| &link.peer);
        let senders = senders.filter(|peer| peer.config.direction.receives());
        let nodes = senders.flat_map(|peer| peer.nodes().into_iter().map(move |node| (peer, node)));
        let waits: Vec<_> = nodes
            .map(|(peer, node)| async move {
                let daemon = (peer.name.clone(), node);
                let is_asker = (&daemon.0, &daemon.1) == (&run.peer.name, &run.node);
                if is_asker || run.laggards.lock().contains(&daemon) {
                    return;
                }
                if !peer.ask_node(&daemon.1, &Drain, THIRD_PARTY_PATIENCE).await.unwrap_or(false) {
                    run.laggards.lock().push(daemon);
                }
            })
            .collect();
        join_all(waits).await;
    }
}

fn survey_of(run: &Run) -> Result<Arc<Survey>> {
    let early = || SyncError::Interrupted("a question came before its stage of the run".into());
    run.survey.get().cloned().ok_or_else(early)
}

/// The other side's progress, as soon as it is past a stage, or else after a short while.
#[derive(Serialize, Deserialize)]
pub(super) struct Follow {
    pub past: Stage,
}

impl Step for Follow {
    const TOPIC: &'static str = "sync.1.follow";
    type Answer = Progress;

    async fn answer(self, _: &Syncer, run: &Run) -> Result<Progress> {
        let mut progress = run.progress.subscribe();
        let moved = progress.wait_for(|progress| progress.stage > self.past);
        tokio::time::timeout(LONGEST_HOLD, run.displaced.run_until_cancelled(moved)).await.ok();
        run.failure.get().cloned().map_or(Ok(*run.progress.borrow()), Err)
    }
}

/// All the other side's digests, if it has few objects.
#[derive(Serialize, Deserialize)]
pub(super) struct Glance;

impl Step for Glance {
    const TOPIC: &'static str = "sync.1.glance";
    type Answer = Option<Vec<u64>>;

    async fn answer(self, syncer: &Syncer, run: &Run) -> Result<Self::Answer> {
        let survey = run.survey.get().filter(|survey| survey.is_small).cloned();
        if survey.is_some() {
            // What follows comes with no offer, so any of it may be our own.
            syncer.expect_regained(run).await?;
        }
        Ok(blocking(move || survey.map(|survey| survey.digests()).transpose()).await?)
    }
}

/// The sums at some nodes of the other side's tree.
#[derive(Serialize, Deserialize)]
pub(super) struct Sums(pub Vec<u32>);

impl Step for Sums {
    const TOPIC: &'static str = "sync.1.sums";
    type Answer = Vec<u64>;

    async fn answer(self, _: &Syncer, run: &Run) -> Result<Vec<u64>> {
        Ok(survey_of(run)?.tree.sums(&self.0))
    }
}

/// Whether the other side's scan met each of these digests.
#[derive(Serialize, Deserialize)]
pub(super) struct Holds(pub Vec<u64>);

impl Step for Holds {
    const TOPIC: &'static str = "sync.1.holds";
    type Answer = Vec<bool>;

    async fn answer(self, _: &Syncer, run: &Run) -> Result<Vec<bool>> {
        let survey = survey_of(run)?;
        Ok(blocking(move || survey.holds(&self.0)).await?)
    }
}

/// What the other side's store lacks, now, of each of these objects.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer(pub Vec<Outline>);

impl Step for Offer {
    const TOPIC: &'static str = "sync.1.offer";
    type Answer = Vec<Option<Lack>>;

    async fn answer(self, syncer: &Syncer, run: &Run) -> Result<Self::Answer> {
        syncer.let_others_arrive(run).await;
        let (mut lacks, mut regains) = (Vec::with_capacity(self.0.len()), false);
        while let rest @ [_, ..] = &self.0[lacks.len()..] {
            let ids = rest.iter().map(|outline| outline.object.id.clone()).collect();
            let copies = syncer.store.fetch(ids, FETCH_BYTES).await?;
            lacks.extend(rest.iter().zip(copies).map(|(outline, copy)| {
                let (lack, clock) = match copy {
                    Found::Object(copy) => (outline.lacked_by(&copy), copy.clock),
                    Found::Missing => (Some(Lack::Missing), Clock::default()),
                    Found::Damaged(_) => (Some(Lack::Damaged), Clock::default()),
                };
                regains |= outline.has_write_lost_by(&syncer.local.config.cluster_name, &clock);
                // Any other answer would tell the peer that we hold a version of our own.
                let is_held_back = !run.peer.config.filter.allows(&outline.object.id);
                lack.map(|lack| if is_held_back { Lack::Missing } else { lack })
            }));
        }
        if regains {
            syncer.expect_regained(run).await?;
        }
        Ok(lacks)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome;

impl Step for Outcome {
    const TOPIC: &'static str = "sync.1.outcome";
    type Answer = Findings;

    async fn answer(self, _: &Syncer, run: &Run) -> Result<Findings> {
        Ok(run.findings.lock().clone())
    }
}
