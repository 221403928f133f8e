//! Messages and objects that could not be applied. Nothing here ever ages out.

use std::collections::HashMap;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Disk, Refused, Result, Shelf, StoreError};
use crate::object::Site;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    pub peer: Site,
    pub time_us: u64,
    pub item: ParkedItem,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParkedItem {
    Message { bytes: Bytes, reason: String },
    Object(Box<Refused>),
}

impl Parked {
    pub fn reason(&self) -> &str {
        match &self.item {
            ParkedItem::Message { reason, .. } => reason,
            ParkedItem::Object(refused) => &refused.reason,
        }
    }

    fn fingerprint(&self) -> u64 {
        let item = match &self.item {
            ParkedItem::Message { bytes, .. } => xxh3_64(bytes),
            ParkedItem::Object(refused) => refused.object.digest(),
        };
        item ^ xxh3_64(self.peer.as_bytes())
    }
}

/// How much of one peer's is parked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    pub objects: u64,
    /// The latest object's key and reason.
    pub example: Option<String>,
}

pub struct Parking {
    pub shelf: Shelf<Parked>,
    max_bytes: u64,
    tallies: Mutex<HashMap<Site, Tally>>,
    editing: Mutex<()>,
}

impl Parking {
    pub(super) fn open(disk: &Disk, max_bytes: u64) -> Result<Self> {
        let shelf = Shelf::open(disk, "parked")?;
        let parking =
            Self { shelf, max_bytes, tallies: Mutex::default(), editing: Mutex::default() };
        for pair in parking.shelf.after(0) {
            parking.count(&pair?.1, 1);
        }
        Ok(parking)
    }

    pub fn tally(&self, peer: &str) -> Tally {
        self.tallies.lock().get(peer).cloned().unwrap_or_default()
    }

    /// Keeps items durably, and says how many were new. At the cap it fails, so the link waits. Blocks.
    pub fn park(&self, items: Vec<Parked>) -> Result<u64> {
        let _editing = self.editing.lock();
        if self.shelf.counts().bytes >= self.max_bytes {
            return Err(StoreError::Unavailable(
                "parked items fill parked.max_size; free room with `rablctl parked retry` or `discard`".into(),
            ));
        }
        let added =
            self.shelf.add(items.into_iter().map(|item| (item.fingerprint(), item)).collect())?;
        added.iter().for_each(|item| self.count(item, 1));
        Ok(added.len() as u64)
    }

    /// Says how many of them were there. Blocks.
    pub fn discard(&self, numbers: &[u64]) -> Result<usize> {
        let _editing = self.editing.lock();
        let removed = self.shelf.remove(numbers)?;
        removed.iter().for_each(|item| self.count(item, -1));
        Ok(removed.len())
    }

    fn count(&self, parked: &Parked, change: i64) {
        let mut tallies = self.tallies.lock();
        let tally = tallies.entry(parked.peer.clone()).or_default();
        match &parked.item {
            ParkedItem::Message { .. } => {
                tally.messages = tally.messages.saturating_add_signed(change)
            }
            ParkedItem::Object(refused) => {
                tally.objects = tally.objects.saturating_add_signed(change);
                if change > 0 {
                    tally.example = Some(format!("{}: {}", refused.object.id, refused.reason));
                } else if tally.objects == 0 {
                    tally.example = None;
                }
            }
        }
    }
}
