//! Offering objects to the peer, and sending those that it lacks.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::sync::Semaphore;

use super::{
    compare::{Lack, Outline, Scope},
    error::Result,
    questions::Offer,
    run::Run,
};
use crate::{
    clock::{micros, now_us},
    object::Object,
};

pub(super) type Batch = Vec<Object>;

/// The most that batches in flight may hold. Each counts for at least an eighth of it.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const OFFER_BYTES: usize = 80 << 10;
const RECENT: Duration = Duration::from_secs(10);
/// Ample for a write that can already be read to reach the change log.
const LOGGING_DELAY: Duration = Duration::from_millis(100);

/// Handles several batches at once, and takes the next only when memory allows.
pub(super) async fn in_flight<F: Future<Output = Result<()>>>(
    batches: impl Stream<Item = Result<Batch>>,
    handle: impl Fn(Batch) -> F,
) -> Result<()> {
    let (room, handle) = (&Semaphore::new(IN_FLIGHT_BYTES), &handle);
    let admitted = batches.and_then(|batch| async move {
        let bytes: usize = batch.iter().map(Object::size).sum();
        let weight = bytes.clamp(IN_FLIGHT_BYTES / 8, IN_FLIGHT_BYTES);
        Ok((batch, room.acquire_many(weight as u32).await))
    });
    let handling = admitted.try_for_each_concurrent(None, |(batch, place)| async move {
        let _place = place;
        handle(batch).await
    });
    handling.await
}

pub(super) struct Repairer<'a> {
    pub run: &'a Run,
    pub scope: &'a Scope,
}

impl Repairer<'_> {
    /// Sends objects without offering them first.
    pub async fn seed(&self, objects: Batch) -> Result<()> {
        self.settle(objects.into_iter().map(|object| (object, Lack::Missing)).collect()).await;
        Ok(())
    }

    pub async fn repair(&self, objects: Batch) -> Result<()> {
        self.settle(self.lacked(objects).await?).await;
        Ok(())
    }

    /// Those of `objects` that the peer lacks even once everything on its way there has arrived.
    pub async fn lacked(&self, objects: Batch) -> Result<Vec<(Object, Lack)>> {
        let now_us = now_us();
        let is_recent = |(object, _): &(Object, Lack)| {
            object.winner().is_some_and(|last| last.time_us.abs_diff(now_us) < micros(RECENT))
        };
        let (recent, mut lacked): (Vec<_>, _) =
            self.offer(objects).await?.into_iter().partition(is_recent);
        if !recent.is_empty() {
            tokio::time::sleep(LOGGING_DELAY).await;
            lacked
                .extend(self.offer(recent.into_iter().map(|(object, _)| object).collect()).await?);
        }
        Ok(lacked)
    }

    async fn offer(&self, objects: Batch) -> Result<Vec<(Object, Lack)>> {
        self.run.peer.drained().await?;
        let mut outlines = objects.iter().map(Outline::of).peekable();
        let mut offers = Vec::new();
        while outlines.peek().is_some() {
            let mut bytes = 0;
            let mut fits = |outline: &Outline| {
                bytes += outline.object.size();
                bytes <= OFFER_BYTES || bytes == outline.object.size()
            };
            offers.push(Offer(std::iter::from_fn(|| outlines.next_if(&mut fits)).collect()));
        }
        let mut lacks = Vec::new();
        for offer in offers {
            lacks.extend(self.run.ask(offer).await?);
        }
        let lacked = objects.into_iter().zip(lacks);
        Ok(lacked.filter_map(|(object, lack)| Some((object, lack?))).collect())
    }

    /// Records what the peer lacks, and sends what the run and the link allow.
    async fn settle(&self, lacked: Vec<(Object, Lack)>) {
        let (run, mut due) = (self.run, Vec::new());
        {
            let mut findings = run.findings.lock();
            for (object, lack) in lacked {
                match self.scope.barrier(&object.id.bucket) {
                    barrier @ Some(_) => findings.others.push(&object.id, lack, barrier),
                    None => {
                        findings.repairable.push(&object.id, lack, None);
                        due.push(object);
                    }
                }
            }
        }
        if run.terms.purpose.repairs() {
            run.peer.send(due).await;
        }
    }
}
