//! From the change log to parcels.

use std::{collections::HashMap, ops::Range, sync::Arc};

use futures_util::{StreamExt, future::OptionFuture, stream::FuturesOrdered};
use tokio::sync::oneshot;

use super::{
    Peer,
    state::{Deferred, Note, report},
};
use crate::{
    clock::steady_us,
    link::{Candidate, Lane, Load, Selection, select},
    object::{Object, ObjectId},
    retry::Retry,
    store::{
        Found, Result, StoreError, blocking,
        log::{Entry, Event},
    },
    wire::{Commits, Parcel},
};

/// A hot key is sent once for each page.
const PAGE_BYTES: usize = 4 << 20;
/// Larger parcels are no cheaper, and the peer cannot start on one until it has it all.
const MAX_PARCEL_BYTES: usize = 1 << 20;
/// In a backlog, fetching one parcel overlaps packing another.
const PARCELS_AT_ONCE: usize = 3;
/// With this many entries waiting, there is nothing to gain by letting more pile up.
const BEHIND_ENTRIES: u64 = 512;
/// Past this many large changes in waiting, small ones stop overtaking them.
const MAX_DEFERRED: usize = 65_536;
/// Below this, handing work to another thread costs more than doing it.
pub(super) const INLINE_BYTES: usize = 256 << 10;

/// Keys that were found to have grown large, and how far a deferred entry stands for their changes.
type Grown = HashMap<ObjectId, u64>;

impl Peer {
    pub(super) async fn read_live(self: Arc<Self>) {
        let (mut page, mut page_after, mut grown) = (Vec::new(), 0, Grown::new());
        let mut log = self.local.log.watch();
        let mut retry = Retry::default();
        loop {
            let after = self.state.lock().read_through;
            let Ok(head) =
                log.wait_for(|extent| extent.head.offset > after).await.map(|extent| extent.head)
            else {
                return;
            };
            if head.last_for_peers <= after {
                self.update(|state| state.pass(after..head.offset));
                continue;
            }
            self.room(Lane::Live).await;
            self.until(|state| (state.deferred.len() < MAX_DEFERRED).then_some(())).await;
            let outcome = async {
                let mut taken = after.saturating_sub(page_after) as usize;
                if taken >= page.len() {
                    (page, page_after, taken) =
                        (self.local.log.read(after, PAGE_BYTES).await?, after, 0);
                    grown.retain(|_, through| *through > after);
                }
                if self.cut(after, &page[taken..], &mut grown).await? == page.len() - taken {
                    page.clear();
                }
                Ok(())
            };
            let outcome = outcome.await;
            self.after_reading(outcome, &mut retry).await;
        }
    }

    pub(super) async fn read_bulk(self: Arc<Self>) {
        // For each large object already fetched, the log's head just before that.
        let mut fetched_at: HashMap<ObjectId, u64> = HashMap::new();
        let mut retry = Retry::default();
        loop {
            if self.state.lock().deferred.is_empty() {
                fetched_at = HashMap::new();
            }
            let first = self.until(|state| state.deferred.front().cloned()).await;
            self.room(Lane::Bulk).await;
            let outcome = self.load_deferred(first, &mut fetched_at).await;
            self.after_reading(outcome, &mut retry).await;
        }
    }

    /// Hands over the first parcels of `page`, and says how many entries that took.
    async fn cut(&self, after: u64, page: &[Entry], grown: &mut Grown) -> Result<usize> {
        // Sizes are estimates. The margin keeps nearly every parcel to one piece.
        let max_bytes = MAX_PARCEL_BYTES.min(self.piece_bytes() / 8 * 7);
        let (mut loading, mut start) = (FuturesOrdered::new(), 0);
        while start < page.len() && loading.len() < PARCELS_AT_ONCE {
            let Selection { lane, entries, picked } =
                self.select(after + start as u64, &page[start..], max_bytes, grown);
            let offsets = after + start as u64..after + (start + entries) as u64;
            let entries = &page[start..start + entries];
            start += entries.len();
            loading.push_back(async move {
                let is_due = lane == Lane::Live && !picked.is_empty();
                let load = is_due.then(|| self.load(lane, offsets.clone(), entries, &picked));
                (OptionFuture::from(load).await, lane, offsets, entries)
            });
        }
        while let Some((load, lane, offsets, entries)) = loading.next().await {
            for entry in entries {
                if let Event::Gap(bucket) = &entry.event {
                    self.update(|state| {
                        state.ledger.owe(
                            bucket.clone(),
                            "the store holds writes that the log does not name",
                        )
                    });
                }
            }
            match load.transpose()? {
                // Its first object has grown too large for this lane.
                Some(load) if load.offsets.is_empty() => {
                    let through = self.local.log.head().offset;
                    grown.extend(entries[0].change().map(|change| (change.id.clone(), through)));
                    self.defer(Deferred { offsets: offsets.start..offsets.start + 1, through });
                    return Ok((offsets.start + 1 - after) as usize);
                }
                Some(load) => {
                    let (taken, is_short) =
                        ((load.offsets.end - after) as usize, load.offsets != offsets);
                    let unread = self.local.log.head().offset - load.offsets.end;
                    self.offer(load, taken < page.len() || unread > BEHIND_ENTRIES);
                    if is_short {
                        return Ok(taken);
                    }
                }
                None if lane == Lane::Bulk => {
                    self.defer(Deferred { through: offsets.end, offsets })
                }
                None => self.update(|state| state.pass(offsets)),
            }
        }
        Ok(start)
    }

    fn defer(&self, entry: Deferred) {
        self.update(|state| {
            state.read_through = state.read_through.max(entry.offsets.end);
            state.deferred.push_back(entry);
        });
    }

    async fn load_deferred(
        &self,
        entry: Deferred,
        fetched_at: &mut HashMap<ObjectId, u64>,
    ) -> Result<()> {
        let Deferred { offsets, through } = &entry;
        let head = self.local.log.head().offset;
        let page = self.local.log.read(offsets.start, 0).await?;
        let fetched = page.first().and_then(Entry::change).filter(|change| change.object.is_none());
        // The cursor cannot pass the parcel that holds the newer state, so this need not go too.
        if fetched.is_some_and(|change| fetched_at.get(&change.id).is_some_and(|at| at >= through))
        {
            self.state.lock().sender.skip(offsets.clone());
        } else {
            self.offer(self.load(Lane::Bulk, offsets.clone(), &page, &[0]).await?, true);
            if let Some(change) = fetched.filter(|_| fetched_at.len() < MAX_DEFERRED) {
                fetched_at.insert(change.id.clone(), head);
            }
        }
        self.update(|state| state.deferred.pop_front_if(|front| *front == entry));
        Ok(())
    }

    fn select(&self, after: u64, page: &[Entry], max_bytes: usize, grown: &Grown) -> Selection {
        let candidates = page.iter().zip(after..).map(|(entry, before)| Candidate {
            id: entry
                .to_replicate()
                .map(|change| &change.id)
                .filter(|id| self.config.filter.allows(id))
                .filter(|id| grown.get(id).is_none_or(|through| *through <= before)),
            size: entry.size(),
            joined: entry.is_joined(),
        });
        select(&candidates.collect::<Vec<_>>(), max_bytes)
    }

    /// Packs the picked entries. If their objects have grown since, it accounts for fewer offsets.
    async fn load(
        &self,
        lane: Lane,
        mut offsets: Range<u64>,
        entries: &[Entry],
        picked: &[usize],
    ) -> Result<Load<Note>> {
        let changes = || picked.iter().filter_map(|&index| Some((index, entries[index].change()?)));
        let unattached: Vec<_> = changes()
            .filter(|(_, change)| change.object.is_none())
            .map(|(_, change)| change.id.clone())
            .collect();
        let logged_bytes: usize = changes().map(|(_, change)| change.size as usize).sum();
        let fetched = if unattached.is_empty() {
            Vec::new()
        } else {
            self.store.fetch(unattached, logged_bytes + PAGE_BYTES).await?
        };
        let may_defer = lane == Lane::Live && !entries.iter().any(Entry::is_joined);
        let mut fetched = fetched.into_iter().take_while(|found| {
            !matches!(found, Found::Object(object) if may_defer && object.size() > MAX_PARCEL_BYTES)
        });
        let (mut objects, mut commits) = (Vec::with_capacity(picked.len()), Commits::default());
        for (index, change) in changes() {
            let object = match change.object.clone().ok_or_else(|| fetched.next()) {
                Ok(object) => object,
                Err(Some(Found::Object(object))) => Arc::new(object),
                Err(Some(Found::Missing)) => continue,
                Err(Some(Found::Damaged(id))) => {
                    // Another site may hold a good copy, and only a sync can find out.
                    let bucket = Some(id.bucket.clone());
                    self.park_unsent(vec![id]).await?;
                    self.update(|state| {
                        state.ledger.owe(bucket, "an object to be sent is damaged")
                    });
                    continue;
                }
                Err(None) => {
                    let is_first = |entry: &Entry| {
                        entry.to_replicate().is_some_and(|other| other.id == change.id)
                    };
                    offsets.end =
                        offsets.start + entries.iter().position(is_first).unwrap_or(index) as u64;
                    break;
                }
            };
            objects.push(object);
            commits.push(entries[index].time_us);
        }
        Ok(self.pack(lane, offsets, objects, commits, None).await)
    }

    pub(super) async fn pack(
        &self,
        lane: Lane,
        offsets: Range<u64>,
        objects: Vec<Arc<Object>>,
        commits: Commits,
        done: Option<oneshot::Sender<()>>,
    ) -> Load<Note> {
        let (count, piece_bytes) = (objects.len() as u64, self.piece_bytes());
        let is_small = objects.iter().map(|object| object.size()).sum::<usize>() < INLINE_BYTES;
        let parcel = Parcel { objects, commits: commits.clone() };
        let (pieces, plain_bytes) = if is_small {
            parcel.pack(piece_bytes)
        } else {
            blocking(move || parcel.pack(piece_bytes)).await
        };
        let load = Load { lane, offsets, pieces, objects: count, note: Note { commits, done } };
        self.meters.bytes_uncompressed.add(plain_bytes as u64);
        self.meters.bytes_compressed.add(load.bytes() as u64);
        load
    }

    pub(super) fn offer(&self, load: Load<Note>, behind: bool) {
        let (mut state, now_us) = (self.state.lock(), steady_us());
        if state.sender.is_idle() {
            (state.receipt_us, state.progress_us) = (now_us, now_us);
        }
        state.read_through = state.read_through.max(load.offsets.end);
        state.sender.offer(load, behind, now_us);
        drop(state);
        self.offered.notify_one();
    }

    fn piece_bytes(&self) -> usize {
        self.state.lock().sender.piece_bytes(self.local.config.amqp.max_message.0 as usize)
    }

    async fn after_reading(&self, outcome: Result<()>, retry: &mut Retry) {
        match outcome {
            Ok(()) => {
                self.state.lock().read_error = None;
                return retry.reset();
            }
            Err(StoreError::Trimmed { .. }) => self.fall_off_the_log(),
            Err(error) => self.update(|state| {
                report(&self.name, &mut state.read_error, &mut state.last_send_error, error)
            }),
        }
        retry.pause().await;
    }

    /// The size cap took entries that the peer had not got. A sync stands in for all that is unread.
    pub(super) fn fall_off_the_log(&self) {
        const REASON: &str = "the peer fell behind by more than change_log.max_size";
        tracing::warn!(peer = %self.name, "{REASON}, so a sync will bring it up to date");
        let head = self.local.log.head().offset;
        self.update(|state| {
            state.ledger.owe(None, REASON);
            state.fell_off = true;
            state.last_send_error = Some(REASON.into());
            for entry in std::mem::take(&mut state.deferred) {
                state.sender.skip(entry.offsets);
            }
            state.pass(state.read_through..head);
        });
    }
}
