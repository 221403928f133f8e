//! How one side of a run answers the other's questions.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{
    Syncer,
    compare::Lack,
    error::{Result, SyncError},
    questions::{Begin, Drain, During, Follow, Glance, Holds, Offer, Outcome, Step, Sums},
    run::{FETCH_BYTES, Run},
    survey::Survey,
};
use crate::{
    object::Clock,
    peer::{Answers, Peer},
    store::{Found, blocking},
};

/// Under a second, which is when a question is first repeated.
const LONGEST_HOLD: Duration = Duration::from_millis(500);
const THIRD_PARTY_PATIENCE: Duration = Duration::from_secs(5);

trait Answered: Step {
    fn answer(
        self,
        syncer: &Syncer,
        run: &Run,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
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

    fn answer_step<S: Answered>(self: &Arc<Self>, answers: &Answers) {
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

impl Answered for Follow {
    async fn answer(self, _: &Syncer, run: &Run) -> Result<Self::Answer> {
        let mut progress = run.progress.subscribe();
        let moved = progress.wait_for(|progress| progress.stage > self.past);
        tokio::time::timeout(LONGEST_HOLD, run.displaced.run_until_cancelled(moved)).await.ok();
        run.failure.get().cloned().map_or(Ok(*run.progress.borrow()), Err)
    }
}

impl Answered for Glance {
    async fn answer(self, syncer: &Syncer, run: &Run) -> Result<Self::Answer> {
        let survey = run.survey.get().filter(|survey| survey.is_small).cloned();
        if survey.is_some() {
            // What follows comes with no offer, so any of it may be our own.
            syncer.expect_regained(run).await?;
        }
        Ok(blocking(move || survey.map(|survey| survey.digests()).transpose()).await?)
    }
}

impl Answered for Sums {
    async fn answer(self, _: &Syncer, run: &Run) -> Result<Self::Answer> {
        Ok(survey_of(run)?.tree.sums(&self.0))
    }
}

impl Answered for Holds {
    async fn answer(self, _: &Syncer, run: &Run) -> Result<Self::Answer> {
        let survey = survey_of(run)?;
        Ok(blocking(move || survey.holds(&self.0)).await?)
    }
}

impl Answered for Offer {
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

impl Answered for Outcome {
    async fn answer(self, _: &Syncer, run: &Run) -> Result<Self::Answer> {
        Ok(run.findings.lock().clone())
    }
}
