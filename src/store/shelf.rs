//! A numbered, size-capped list on disk, which holds each item once.

use std::marker::PhantomData;

use fjall::{Keyspace, OwnedWriteBatch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Disk, Result, decode, encode};

const ITEM: u8 = b'i';
const FINGERPRINT: u8 = b'f';

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShelfCounts {
    pub held: u64,
    pub bytes: u64,
    /// How many were ever added, which is also the latest one's number.
    pub added: u64,
    pub aged_out: u64,
    /// No item has this number or a lower one. Reads start here, past the deleted keys.
    floor: u64,
}

/// Every method but `counts` blocks.
pub struct Shelf<T> {
    disk: Disk,
    name: &'static str,
    keyspace: Keyspace,
    editing: Mutex<()>,
    counts: Mutex<ShelfCounts>,
    item: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Shelf<T> {
    pub(super) fn open(disk: &Disk, name: &'static str) -> Result<Self> {
        let counts = Mutex::new(disk.load(name)?.unwrap_or_default());
        let keyspace = disk.keyspace(name)?;
        Ok(Self {
            disk: disk.clone(),
            name,
            keyspace,
            editing: Mutex::new(()),
            counts,
            item: PhantomData,
        })
    }

    pub fn counts(&self) -> ShelfCounts {
        *self.counts.lock()
    }

    pub fn get(&self, number: u64) -> Result<Option<T>> {
        self.keyspace
            .get(key(ITEM, number))?
            .map(|bytes| Ok(decode::<(u64, T)>(&bytes)?.1))
            .transpose()
    }

    /// The items numbered above `after`, oldest first.
    pub fn after(&self, after: u64) -> impl Iterator<Item = Result<(u64, T)>> + use<T> {
        self.stored_after(after).map(|pair| {
            let (number, bytes) = pair?;
            Ok((number, decode::<(u64, T)>(&bytes)?.1))
        })
    }

    /// Adds the items whose fingerprints are new, durably, and returns them.
    pub(super) fn add(&self, items: Vec<(u64, T)>) -> Result<Vec<T>> {
        self.edit(|batch, counts| {
            let mut added = Vec::new();
            let mut in_batch = std::collections::HashSet::new();
            for item in items {
                let fingerprint = key(FINGERPRINT, item.0);
                if in_batch.insert(item.0) && !self.keyspace.contains_key(fingerprint)? {
                    let bytes = encode(&item);
                    counts.added += 1;
                    counts.held += 1;
                    counts.bytes += bytes.len() as u64;
                    batch.insert(&self.keyspace, key(ITEM, counts.added), bytes);
                    batch.insert(&self.keyspace, fingerprint, []);
                    added.push(item.1);
                }
            }
            Ok(added)
        })
    }

    /// Removes items durably, and returns those that were there.
    pub(super) fn remove(&self, numbers: &[u64]) -> Result<Vec<T>> {
        self.edit(|batch, counts| {
            let mut removed = Vec::new();
            for number in numbers.iter().copied().collect::<std::collections::BTreeSet<_>>() {
                if let Some(bytes) = self.keyspace.get(key(ITEM, number))? {
                    removed.push(self.drop_item(batch, counts, number, &bytes)?);
                }
            }
            Ok(removed)
        })
    }

    /// Drops the oldest items until the rest fit in `max_bytes`. The latest always stays.
    pub(super) fn age_out(&self, max_bytes: u64) -> Result<()> {
        self.edit(|batch, counts| {
            for pair in self.stored_after(0) {
                if counts.bytes <= max_bytes || counts.held == 1 {
                    break;
                }
                let (number, bytes) = pair?;
                self.drop_item(batch, counts, number, &bytes)?;
                counts.aged_out += 1;
                counts.floor = number;
            }
            Ok(())
        })
    }

    fn stored_after(
        &self,
        after: u64,
    ) -> impl Iterator<Item = Result<(u64, fjall::Slice)>> + use<T> {
        let first = after.max(self.counts().floor).saturating_add(1);
        self.keyspace.range(key(ITEM, first)..=key(ITEM, u64::MAX)).map(|guard| {
            let (key, bytes) = guard.into_inner()?;
            Ok((key.last_chunk().copied().map_or(0, u64::from_be_bytes), bytes))
        })
    }

    fn drop_item(
        &self,
        batch: &mut OwnedWriteBatch,
        counts: &mut ShelfCounts,
        number: u64,
        bytes: &[u8],
    ) -> Result<T> {
        let (fingerprint, item) = decode::<(u64, T)>(bytes)?;
        batch.remove(&self.keyspace, key(ITEM, number));
        batch.remove(&self.keyspace, key(FINGERPRINT, fingerprint));
        counts.held -= 1;
        counts.bytes -= bytes.len() as u64;
        if counts.held == 0 {
            counts.floor = counts.added;
        }
        Ok(item)
    }

    fn edit<R>(
        &self,
        change: impl FnOnce(&mut OwnedWriteBatch, &mut ShelfCounts) -> Result<R>,
    ) -> Result<R> {
        let _editing = self.editing.lock();
        let (mut batch, mut counts) = (self.disk.db.batch(), self.counts());
        let result = change(&mut batch, &mut counts)?;
        if !batch.is_empty() {
            self.disk.stage(&mut batch, self.name, &counts);
            self.disk.commit(batch)?;
            *self.counts.lock() = counts;
        }
        Ok(result)
    }
}

fn key(kind: u8, number: u64) -> [u8; 9] {
    let mut key = [kind; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}
