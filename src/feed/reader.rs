//! One consumer's way through the feed: a snapshot if it wants one, then a cursor on the change log.
//!
//! A reader does nothing until it is asked, so a slow consumer costs only the page in its hand.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::{TryStreamExt, stream::BoxStream};

use super::{
    FeedError, Filter, Start,
    event::{Event, Gap},
    source::Source,
    start::position,
};
use crate::{
    object::{Bucket, Name, Position},
    store::{
        self, Found, blocking,
        log::{self, Entry, Pin},
    },
};

/// How long a consumer may stall while it holds something costly. An open snapshot, for one, keeps
/// the store from freeing space.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(60);

const UNNAMED_CHANGES: &str =
    "objects were written here without the change log naming them; a snapshot shows them";

/// Which events a consumer wants.
#[derive(Clone, Default)]
pub struct Selection {
    pub bucket: Option<Bucket>,
    pub filter: Option<Arc<Filter>>,
    /// Whether a snapshot also lists deleted keys, for a consumer that may already hold some.
    pub tombstones: bool,
}

pub(super) struct Batch {
    pub events: Vec<Event>,
    /// How many more the selection turned down.
    pub rejected: usize,
}

pub(super) struct Reader {
    source: Source,
    selection: Selection,
    batch_bytes: usize,
    snapshot: Option<BoxStream<'static, store::Result<Vec<Found>>>>,
    /// The log has been read through this offset, and what is still to be sent of it is `pending`.
    read: u64,
    pending: VecDeque<(u64, Entry)>,
    /// It reads no further than this.
    end: u64,
    /// The log's head at the last fetch. A copy logged before that may be older than one already sent.
    fetched: u64,
    pin: Pin,
}

impl Selection {
    fn may_match(&self, bucket: &Bucket, key: Option<&Name>) -> bool {
        self.bucket.as_ref().is_none_or(|wanted| wanted == bucket)
            && self.filter.as_ref().is_none_or(|filter| filter.may_match(bucket, key))
    }

    fn may_want(&self, entry: &Entry) -> bool {
        match &entry.event {
            log::Event::Change(change) => self.may_match(&change.id.bucket, Some(&change.id.key)),
            log::Event::Gap(bucket) => bucket.iter().all(|bucket| self.may_match(bucket, None)),
        }
    }

    fn wants(&self, event: &Event) -> bool {
        match (event, event.state().zip(self.filter.as_ref())) {
            (Event::Snapshot(state), _) if state.values.is_empty() && !self.tombstones => false,
            (Event::Gap(Gap { bucket: Some(bucket), key, .. }), _) => {
                self.may_match(bucket, key.as_ref())
            }
            (_, Some((state, filter))) => filter.matches(state),
            (_, None) => true,
        }
    }

    /// Keeps the items that pass `test`, and counts the others.
    async fn sift<T: Send + 'static>(
        &self,
        mut items: Vec<T>,
        test: fn(&Self, &T) -> bool,
    ) -> (Vec<T>, usize) {
        let (selection, count) = (self.clone(), items.len());
        let work = move || {
            items.retain(|item| test(&selection, item));
            items
        };
        // A filter can take any time over a large value.
        let kept = if self.filter.is_some() && count > 0 { blocking(work).await } else { work() };
        let rejected = count - kept.len();
        (kept, rejected)
    }
}

impl Reader {
    /// Each batch will be for objects of about `batch_bytes`.
    pub async fn open(
        source: &Source,
        start: Start,
        selection: Selection,
        batch_bytes: usize,
    ) -> Result<Self, FeedError> {
        let mut read = start.offset(&source.log)?;
        let (pin, mut snapshot) = (source.log.pin(read), None);
        if start == Start::Snapshot {
            let scan = source.store.scan(selection.bucket.clone().map(|only| vec![only])).await?;
            (read, snapshot) = (scan.position.offset, Some(scan.pages));
        }
        let (source, pending) = (source.clone(), VecDeque::new());
        Ok(Self {
            source,
            selection,
            batch_bytes,
            snapshot,
            read,
            pending,
            end: u64::MAX,
            fetched: 0,
            pin,
        })
    }

    /// Makes it finish with its snapshot, or else with the writes acknowledged so far.
    pub async fn end_at_present(&mut self) -> Result<(), FeedError> {
        self.end = self.read;
        if self.snapshot.is_none() {
            self.source.store.settle().await?;
            self.end = self.source.log.extent().head.offset;
        }
        Ok(())
    }

    /// Where to resume once every batch so far has been handled. Inside a snapshot there is nowhere.
    pub fn position(&self) -> Option<Position> {
        self.snapshot.is_none().then(|| self.position_of(self.passed()))
    }

    pub fn is_finished(&self) -> bool {
        self.snapshot.is_none() && self.passed() >= self.end
    }

    pub fn is_caught_up(&self) -> bool {
        self.snapshot.is_none() && self.passed() >= self.source.log.extent().head.offset
    }

    /// Waits until there is more to read. It is safe to cancel.
    pub async fn ready(&mut self) {
        let mut extent = self.source.log.watch();
        while self.is_caught_up() && extent.changed().await.is_ok() {}
    }

    /// Goes one step on, without waiting for writes. After an error the reader is of no more use.
    pub async fn next(&mut self) -> Result<Batch, FeedError> {
        self.pin.set(self.passed());
        let (mut events, mut unwanted) = (Vec::new(), 0);
        if let Some(pages) = &mut self.snapshot {
            if let Some(page) = pages.try_next().await? {
                events = self.source.snapshot_events(page).await?;
            } else {
                self.snapshot = None;
                events.push(Event::SnapshotEnd(self.position_of(self.read)));
            }
        } else {
            if self.pending.is_empty() {
                unwanted = self.read_page().await?;
            }
            self.take_pending(&mut events).await?;
        }
        let (events, rejected) = self.selection.sift(events, Selection::wants).await;
        Ok(Batch { events, rejected: rejected + unwanted })
    }

    fn passed(&self) -> u64 {
        self.pending.front().map_or(self.read, |(offset, _)| offset - 1)
    }

    fn position_of(&self, offset: u64) -> Position {
        position(self.source.log.history(), offset)
    }

    /// Fills `pending`, and says how many entries the selection ruled out by their names alone.
    async fn read_page(&mut self) -> Result<usize, FeedError> {
        let entries = self.source.log.read(self.read, self.batch_bytes).await?;
        let entries: Vec<_> = (self.read + 1..=self.end).zip(entries).collect();
        self.read += entries.len() as u64;
        let may_want = |selection: &Selection, (_, entry): &(u64, Entry)| selection.may_want(entry);
        let (mut entries, unwanted) = self.selection.sift(entries, may_want).await;

        // Copies are used for all of a page or for none, or a fetch could overtake a later copy.
        let has_copy = |entry: &Entry| entry.change().is_none_or(|change| change.object.is_some());
        let use_copies = self.source.store.logs_in_order()
            && entries.iter().all(|(offset, entry)| *offset > self.fetched && has_copy(entry));
        if !use_copies {
            keep_last_of_each_key(&mut entries);
            for (_, entry) in &mut entries {
                if let log::Event::Change(change) = &mut entry.event {
                    change.object = None;
                }
            }
        }
        self.pending = entries.into();
        Ok(unwanted)
    }

    /// Turns the first of the pending entries into events.
    async fn take_pending(&mut self, events: &mut Vec<Event>) -> Result<(), FeedError> {
        let mut bytes = 0;
        let fits = |(_, entry): &&(u64, Entry)| {
            let has_room = bytes < self.batch_bytes;
            bytes += entry.size();
            has_room
        };
        let count = self.pending.iter().take_while(fits).count();
        let changes = self.pending.iter().take(count).filter_map(|(_, entry)| entry.change());
        let ids: Vec<_> = changes
            .filter(|change| change.object.is_none())
            .map(|change| change.id.clone())
            .collect();
        let mut found = Vec::new().into_iter();
        if !ids.is_empty() {
            found = self.source.store.fetch(ids, 2 * self.batch_bytes).await?.into_iter();
            self.fetched = self.source.log.extent().head.offset;
        }

        let mut views = self.source.views();
        for (offset, entry) in self.pending.iter().take(count) {
            let position = self.position_of(*offset);
            events.push(match &entry.event {
                log::Event::Gap(bucket) => Event::Gap(Gap {
                    position: Some(position),
                    bucket: bucket.clone(),
                    key: None,
                    reason: UNNAMED_CHANGES.into(),
                }),
                log::Event::Change(change) => {
                    let fetched;
                    let object = match &change.object {
                        Some(copy) => Some(&**copy),
                        None => match found.next() {
                            Some(Found::Object(object)) => {
                                fetched = object;
                                Some(&fetched)
                            }
                            Some(Found::Missing) => None,
                            Some(Found::Damaged(id)) => {
                                events.push(Event::Gap(Gap::damaged(id, Some(position))));
                                continue;
                            }
                            // The objects have grown since, and the rest wait for the next batch.
                            None => break,
                        },
                    };
                    Event::Change(position, views.after(change, entry.time_us, object).await?)
                }
            });
        }
        self.pending.drain(..events.len());
        Ok(())
    }
}

/// A fetch gives a key's present state, so its earlier entries would only repeat that.
fn keep_last_of_each_key(entries: &mut Vec<(u64, Entry)>) {
    let mut seen = HashSet::with_capacity(entries.len());
    let is_last = |(_, entry): &(u64, Entry)| {
        entry.change().is_none_or(|change| seen.insert(change.id.clone()))
    };
    entries.reverse();
    entries.retain(is_last);
    entries.reverse();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_key_is_named_only_to_those_who_may_see_it() {
        let filter = "key.startsWith('fr/') && json.age > 30".parse().unwrap();
        let selection = Selection { filter: Some(Arc::new(filter)), ..Selection::default() };
        let damaged = |key| Event::Gap(Gap::damaged(Bucket::untyped("users").key(key), None));
        assert!(selection.wants(&damaged("fr/blaise")));
        assert!(!selection.wants(&damaged("uk/ada")));
    }
}
