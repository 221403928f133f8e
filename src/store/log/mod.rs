//! The change log: every commit that changed state, in order. Links and feeds are cursors on it.
//!
//! Entries are numbered from 1, so offset N means "after the Nth". They go when every cursor has
//! passed them and they are old enough, or at the size cap.

mod entry;
mod recent;
mod segment;
mod tidemark;

#[cfg(test)]
mod tests;

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering},
};

use fjall::{Keyspace, OwnedWriteBatch};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use entry::{Change, Entry, Event, Keep};
use recent::Recent;
pub use segment::Mark;
use segment::{Header, Segment};
use tidemark::Tidemark;

use super::{Disk, Result, StoreError, blocking, decode};
use crate::{
    clock::{micros, now_us, random_id},
    config::ChangeLogConfig,
    object::{Bucket, Epoch, History, Position},
};

const MAX_EPOCHS: usize = 4096;
const MAX_PAGE_ENTRIES: usize = 8192;
/// Bounds one call's commit. The next call goes on.
const MAX_TRIM_SEGMENTS: usize = 20_000;

/// The log holds the entries after `floor`, through `head`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub floor: Mark,
    pub head: Mark,
}

/// The changes to replicate that lie after a cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub objects: u64,
    pub bytes: u64,
    pub oldest_us: Option<u64>,
}

/// Keeps the entries after its offset from being trimmed for age, for as long as it is held.
#[derive(Clone)]
pub struct Pin(Arc<AtomicU64>);

impl Pin {
    pub fn set(&self, offset: u64) {
        self.0.store(offset, Ordering::Relaxed);
    }
}

pub struct ChangeLog {
    disk: Disk,
    /// Keyed by each segment's last offset.
    segments: Keyspace,
    history: History,
    extent: watch::Sender<Extent>,
    /// Held through a commit, so that offsets follow commit order.
    appending: Mutex<()>,
    recent: Mutex<Recent>,
    pins: Mutex<Vec<Weak<AtomicU64>>>,
    tidemark: Tidemark,
}

impl ChangeLog {
    pub(super) fn open(disk: &Disk) -> Result<Self> {
        let segments = disk.keyspace("log")?;
        let floor: Mark = disk.load("log.floor")?.unwrap_or_default();
        let head = match segments.range(key_after(floor.offset)..).next_back() {
            Some(last) => {
                let bytes = last.value()?;
                end_of(&Segment::decode(&bytes)?, bytes.len())
            }
            None => floor,
        };
        let mut history = disk
            .load("log.history")?
            .unwrap_or_else(|| History { log: random_id(), epochs: Vec::new() });
        history.epochs.push(Epoch { id: random_id(), start: head.offset });
        let history = history.latest(MAX_EPOCHS);
        disk.save("log.history", &history)?;
        let log = Self {
            disk: disk.clone(),
            segments,
            history,
            extent: watch::Sender::new(Extent { floor, head }),
            appending: Mutex::default(),
            recent: Mutex::default(),
            pins: Mutex::default(),
            tidemark: Tidemark::open(disk.path())?,
        };
        if let Some(lost @ 1..) = log.tidemark.offset().checked_sub(head.offset) {
            tracing::error!(
                "the data directory has lost {lost} or more of its last changes, as when its journal is damaged; a sync will restore those that a peer has"
            );
            log.append_gap(disk.db.batch(), None)?;
        }
        Ok(log)
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn extent(&self) -> Extent {
        *self.extent.borrow()
    }

    pub fn head(&self) -> Position {
        self.history.position(self.extent().head.offset)
    }

    /// Wakes at every append and trim.
    pub fn watch(&self) -> watch::Receiver<Extent> {
        self.extent.subscribe()
    }

    pub fn pin(&self, offset: u64) -> Pin {
        let pin = Arc::new(AtomicU64::new(offset));
        self.pins.lock().push(Arc::downgrade(&pin));
        Pin(pin)
    }

    /// Commits `entries` and `batch` as one, and returns once both are on disk. Blocks.
    pub fn append(
        &self,
        mut batch: OwnedWriteBatch,
        entries: Vec<Entry>,
        keep: Keep,
    ) -> Result<()> {
        let _appending = self.appending.lock();
        let mut head = self.extent().head;
        let mut segments = Vec::new();
        for entries in Segment::split(entries) {
            let segment = Segment { before: head, entries };
            let bytes = segment.encode(keep);
            head = end_of(&segment, bytes.len());
            batch.insert(&self.segments, head.offset.to_be_bytes(), bytes);
            segments.push(segment);
        }
        self.disk.commit(batch)?;
        if !segments.is_empty() {
            let mut recent = self.recent.lock();
            segments.into_iter().for_each(|segment| recent.push(segment));
            // Still under the lock, so that no reader gets entries from beyond the head.
            self.extent.send_modify(|extent| extent.head = head);
        }
        Ok(())
    }

    /// Logs, with `batch`, that a bucket or the whole store holds changes that the log does not name. Blocks.
    pub fn append_gap(&self, batch: OwnedWriteBatch, bucket: Option<Bucket>) -> Result<()> {
        self.append(batch, vec![Entry { time_us: now_us(), event: Event::Gap(bucket) }], Keep::Keys)
    }

    /// A view of the database that holds exactly what is logged up to the position. While it is
    /// open, every later write stays in memory. Blocks.
    pub fn snapshot(&self) -> (fjall::Snapshot, Position) {
        let _appending = self.appending.lock();
        (self.disk.db.snapshot(), self.head())
    }

    /// The entries that follow `after`, for objects of about `max_bytes` in all. The page is empty
    /// only at the head, and never ends inside a transaction.
    pub async fn read(self: &Arc<Self>, after: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        if after >= self.extent().head.offset {
            return Ok(Vec::new());
        }
        if let Some(segments) = self.recent.lock().after(after) {
            return page(segments.map(Ok), after, max_bytes);
        }
        let log = self.clone();
        blocking(move || {
            let head = log.extent().head.offset;
            let stored = log.segments.range(key_after(after)..=head.to_be_bytes());
            let mut segments =
                stored.map(|guard| Segment::decode(&guard.value()?).map(Arc::new)).peekable();
            match segments.peek() {
                Some(Ok(first)) if first.before.offset > after => Err(log.trimmed(after)),
                None => Err(log.trimmed(after)),
                Some(_) => page(segments, after, max_bytes),
            }
        })
        .await
    }

    /// What a peer whose cursor is at `after` has yet to get, as far as the log still holds it. Blocks.
    pub fn backlog(&self, after: u64) -> Result<Backlog> {
        let Extent { floor, head } = self.extent();
        let after = after.max(floor.offset);
        if head.last_for_peers <= after {
            return Ok(Backlog::default());
        }
        for guard in self.segments.range(key_after(after)..) {
            let segment = Segment::decode(&guard.value()?)?;
            let mut mark = segment.before;
            for entry in &segment.entries {
                if mark.offset >= after && entry.concerns_peers() {
                    return Ok(Backlog {
                        objects: head.objects.saturating_sub(mark.objects),
                        bytes: head.object_bytes.saturating_sub(mark.object_bytes),
                        oldest_us: Some(entry.time_us),
                    });
                }
                mark.pass(entry);
            }
        }
        Ok(Backlog::default())
    }

    /// Notes how far the log has come, so that a later start can tell if it has lost its end. Blocks.
    pub fn set_tidemark(&self) -> Result<()> {
        Ok(self.tidemark.set(self.extent().head.offset)?)
    }

    /// Drops what is no longer needed or no longer fits. Blocks.
    pub fn trim(&self, limits: &ChangeLogConfig) -> Result<()> {
        let Extent { floor, head } = self.extent();
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        let pinned =
            pins.iter().filter_map(Weak::upgrade).map(|pin| pin.load(Ordering::Relaxed)).min();
        drop(pins);
        let passed = pinned.unwrap_or(head.offset);
        self.recent.lock().forget_through(passed);

        let old_before_us = now_us().saturating_sub(micros(limits.retain));
        let (mut batch, mut new_floor) = (self.disk.db.batch(), head);
        for guard in self.segments.range(key_after(floor.offset)..) {
            let (key, bytes) = guard.into_inner()?;
            let Header { before, time_us } = decode(&bytes)?;
            let last_offset = key.last_chunk().copied().map_or(u64::MAX, u64::from_be_bytes);
            let too_big = head.stored_bytes.saturating_sub(before.stored_bytes) > limits.max_size.0;
            let unneeded = last_offset <= passed && time_us < old_before_us;
            if last_offset > head.offset
                || !(too_big || unneeded)
                || batch.len() == MAX_TRIM_SEGMENTS
            {
                new_floor = before;
                break;
            }
            batch.remove(&self.segments, key);
        }
        if !batch.is_empty() {
            self.disk.stage(&mut batch, "log.floor", &new_floor);
            self.disk.commit(batch)?;
            self.recent.lock().forget_through(new_floor.offset);
            self.extent.send_modify(|extent| extent.floor = new_floor);
        }
        Ok(())
    }

    fn trimmed(&self, offset: u64) -> StoreError {
        StoreError::Trimmed { offset, floor: self.extent().floor.offset }
    }
}

fn key_after(offset: u64) -> [u8; 8] {
    offset.saturating_add(1).to_be_bytes()
}

fn end_of(segment: &Segment, stored_bytes: usize) -> Mark {
    let mut end = segment.before;
    segment.entries.iter().for_each(|entry| end.pass(entry));
    end.stored_bytes += stored_bytes as u64;
    end
}

fn page(
    segments: impl Iterator<Item = Result<Arc<Segment>>>,
    after: u64,
    max_bytes: usize,
) -> Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for segment in segments {
        let segment = segment?;
        entries.extend_from_slice(segment.after(after));
        bytes += segment.object_bytes();
        if bytes >= max_bytes || entries.len() >= MAX_PAGE_ENTRIES {
            break;
        }
    }
    Ok(entries)
}
