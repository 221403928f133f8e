//! The work of one side of a run. Both sides do the same: each finds and sends what the other lacks.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::{Stream, TryStreamExt};
use tokio::time::Instant;

use super::{
    Syncer,
    compare::{Descent, Lack, Scope},
    error::Result,
    questions::{FEW_OBJECTS, Glance, Holds, Sums},
    repair::{Batch, Repairer, in_flight},
    report::{Listing, Stage},
    run::{FETCH_BYTES, Run},
    survey::Survey,
};
use crate::{
    object::{Object, ObjectId},
    store::{Found, blocking},
};

const DIGESTS_PER_QUESTION: usize = 8192;
const KEYS_PER_FETCH: usize = 1000;

pub(super) struct Side<'a> {
    pub syncer: &'a Syncer,
    pub run: &'a Arc<Run>,
    pub scope: &'a Arc<Scope>,
}

impl Side<'_> {
    pub async fn work(&self) -> Result<()> {
        let (run, repairer) = (self.run, self.repairer());
        run.peer.drained().await?;
        run.enter(Stage::Starting, None);
        run.peer_reaches(Stage::Starting).await;
        let survey = self.scan().await?;
        self.park_damage().await?;
        run.enter(Stage::Comparing, None);
        if run.terms.purpose.lists_others() || self.scope.sends_anything() {
            run.peer_reaches(Stage::Comparing).await;
            in_flight(self.unmatched(&survey), |batch| repairer.repair(batch)).await?;
        }
        run.enter(Stage::Confirming, None);
        run.peer_reaches(Stage::Confirming).await;
        if run.terms.purpose.repairs() {
            self.confirm().await?;
        }
        Ok(())
    }

    /// Reads the store once. If the peer has next to nothing, objects go to it as they are read.
    async fn scan(&self) -> Result<Arc<Survey>> {
        let Self { syncer, run, scope } = *self;
        let mut scan = syncer.store.scan(Some(scope.buckets.clone())).await?;
        let mut survey = Survey::new(&syncer.local.disk, &scope.buckets);
        let seeds = try_stream! {
            let (mut scanned, mut sendable, mut peer_digests) = (0, 0, None);
            let mut pace = self.pace();
            while let Some(page) = scan.pages.try_next().await? {
                let count = page.len();
                scanned += count as u64;
                if scanned > FEW_OBJECTS && std::mem::take(&mut survey.is_small) {
                    run.enter(Stage::Scanning, scan.estimate);
                    run.advance(scanned as usize - count);
                }
                // Once seeded with this many the peer is no longer small, so it happens only once.
                let sendable_before = sendable;
                sendable += page.iter().filter(|found| self.may_send(found)).count() as u64;
                if sendable_before <= FEW_OBJECTS && sendable > FEW_OBJECTS {
                    peer_digests = self.glance().await?;
                }
                let (noter, scope, known) = (run.clone(), scope.clone(), peer_digests.clone());
                let seeds;
                (survey, seeds) = blocking(move || {
                    let seeds = note(page, &mut survey, &noter, &scope, known.as_deref());
                    (survey, seeds)
                })
                .await;
                run.advance(count);
                yield seeds?;
                pace.after(count).await;
            }
            run.survey.get_or_init(|| Arc::new(survey));
        };
        let repairer = self.repairer();
        in_flight(seeds, |objects| repairer.seed(objects)).await?;
        Ok(run.survey.get().expect("the scan has ended").clone())
    }

    /// A damaged object may hold the very write that the link owes, and the repair would hide its loss.
    async fn park_damage(&self) -> Result<()> {
        let mut ids = self.run.findings.lock().damaged.ids();
        ids.retain(|id| self.run.debt.is_some() && self.scope.barrier(&id.bucket).is_none());
        Ok(self.run.peer.park_unsent(ids).await?)
    }

    fn repairer(&self) -> Repairer<'_> {
        Repairer { run: self.run, scope: self.scope }
    }

    fn may_send(&self, found: &Found) -> bool {
        let Found::Object(Object { id, .. }) = found else { return false };
        self.scope.barrier(&id.bucket).is_none() && self.run.peer.config.filter.allows(id)
    }

    async fn glance(&self) -> Result<Option<Arc<HashSet<u64>>>> {
        if !self.run.terms.purpose.repairs() {
            return Ok(None);
        }
        self.run.peer_reaches(Stage::Scanning).await;
        Ok(self.run.ask(Glance).await?.map(|digests| Arc::new(HashSet::from_iter(digests))))
    }

    /// The current state of the objects whose digests our scan met and the peer's did not.
    fn unmatched(&self, survey: &Arc<Survey>) -> impl Stream<Item = Result<Batch>> {
        try_stream! {
            let mut descent = Descent::new(&survey.tree);
            while let Some(nodes) = descent.question().map(<[u32]>::to_vec) {
                descent.answer(&self.run.ask(Sums(nodes)).await?);
            }
            let leaves = descent.finish();
            self.run.enter(Stage::Comparing, Some(leaves.len() as u64));
            let parts: Vec<Vec<u16>> = leaves
                .chunk_by(|a, b| Survey::part_of(*a) == Survey::part_of(*b))
                .map(<[u16]>::to_vec)
                .collect();
            let (mut parts, mut pace) = (parts.into_iter(), self.pace());
            while parts.len() > 0 {
                let (mut suspects, mut leaves_read) = (Vec::new(), 0);
                while suspects.len() < DIGESTS_PER_QUESTION && let Some(leaves) = parts.next() {
                    leaves_read += leaves.len();
                    let survey = survey.clone();
                    suspects.extend(blocking(move || survey.objects_in(&leaves)).await?);
                }
                let ids = self.not_held(suspects).await?;
                let mut ids = &ids[..];
                while !ids.is_empty() {
                    let objects = self.fetch_next(&mut ids).await?;
                    let count = objects.len();
                    yield objects;
                    pace.after(count).await;
                }
                self.run.advance(leaves_read);
            }
        }
    }

    /// Sorted, since stores read neighbouring keys faster.
    async fn not_held(&self, mut suspects: Vec<(u64, ObjectId)>) -> Result<Vec<ObjectId>> {
        let lists_others = self.run.terms.purpose.lists_others();
        suspects.retain(|(_, id)| lists_others || self.scope.barrier(&id.bucket).is_none());
        let mut held = Vec::new();
        for asked in suspects.chunks(DIGESTS_PER_QUESTION) {
            let digests = asked.iter().map(|(digest, _)| *digest).collect();
            held.extend(self.run.ask(Holds(digests)).await?);
        }
        let mut held = held.into_iter();
        suspects.retain(|_| held.next() != Some(true));
        let mut ids: Vec<_> = suspects.into_iter().map(|(_, id)| id).collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Reads as many of `ids` as make a batch, and takes them off its front.
    async fn read_next(&self, ids: &mut &[ObjectId]) -> Result<Vec<Found>> {
        let wanted = ids[..ids.len().min(KEYS_PER_FETCH)].to_vec();
        let found = self.syncer.store.fetch(wanted, FETCH_BYTES).await?;
        *ids = &ids[found.len()..];
        Ok(found)
    }

    async fn fetch_next(&self, ids: &mut &[ObjectId]) -> Result<Batch> {
        let object = |found| if let Found::Object(object) = found { Some(object) } else { None };
        Ok(self.read_next(ids).await?.into_iter().filter_map(object).collect())
    }

    /// Looks again at the listed keys, since a store may park or alter what it is sent.
    async fn confirm(&self) -> Result<()> {
        let findings = self.run.findings.lock().clone();
        let (sent, damaged) = (findings.repairable.ids(), findings.damaged.ids());
        let (mut ids, mut lacked) = (&sent[..], HashSet::new());
        while !ids.is_empty() {
            let objects = self.fetch_next(&mut ids).await?;
            let still_lacked = self.repairer().lacked(objects).await?;
            lacked.extend(still_lacked.into_iter().map(|(object, _)| object.id));
        }
        let (mut ids, mut still_damaged) = (&damaged[..], Listing::default());
        while !ids.is_empty() {
            for found in self.read_next(&mut ids).await? {
                if let Found::Damaged(id) = found {
                    still_damaged.push(&id, Lack::Damaged, None);
                }
            }
        }
        still_damaged.count += findings.damaged.count - damaged.len() as u64;
        let producer = self.run.peer.status().await.producer;
        let unchecked = producer.filter(|_| findings.repairable.count > sent.len() as u64);
        let mut findings = self.run.findings.lock();
        findings.parked = unchecked.map_or(0, |producer| producer.parked_there);
        findings.unrepaired = (0..sent.len()).filter(|&at| lacked.contains(&sent[at])).collect();
        findings.damaged = still_damaged;
        Ok(())
    }

    fn pace(&self) -> Pace {
        let rate = self.run.is_scheduled().then_some(self.syncer.local.config.sync.rate);
        Pace { rate, paid_until: Instant::now() }
    }
}

/// Adds a page to the survey, but for the objects to seed the peer with, which it returns. Blocks.
fn note(
    page: Vec<Found>,
    survey: &mut Survey,
    run: &Run,
    scope: &Scope,
    peer_digests: Option<&HashSet<u64>>,
) -> Result<Vec<Object>> {
    let (mut seeds, mut count) = (Vec::new(), 0);
    let filter = &run.peer.config.filter;
    for found in page {
        match found {
            Found::Object(object) if filter.allows(&object.id) => {
                count += 1;
                let digest = object.digest();
                let is_lacked = peer_digests.is_some_and(|digests| !digests.contains(&digest));
                if is_lacked && scope.barrier(&object.id.bucket).is_none() {
                    seeds.push(object);
                } else {
                    survey.add(digest, &object.id)?;
                }
            }
            Found::Damaged(id) if filter.allows(&id) => {
                run.findings.lock().damaged.push(&id, Lack::Damaged, None);
            }
            _ => {}
        }
    }
    run.findings.lock().objects += count;
    Ok(seeds)
}

/// Holds reading to a number of objects a second.
struct Pace {
    rate: Option<u32>,
    paid_until: Instant,
}

impl Pace {
    async fn after(&mut self, objects: usize) {
        if let Some(rate) = self.rate {
            let cost = Duration::from_secs(objects as u64) / rate;
            self.paid_until = Instant::now().max(self.paid_until + cost);
            tokio::time::sleep_until(self.paid_until).await;
        }
    }
}
