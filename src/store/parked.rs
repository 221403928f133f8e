//! What a link could not apply or send. Nothing here ever ages out.

use std::{collections::HashMap, fmt};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Disk, Refused, Result, Shelf, StoreError};
use crate::object::{ObjectId, Site};

const PAGE_ITEMS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    pub peer: Site,
    pub time_us: u64,
    #[serde(deserialize_with = "upgraded")]
    pub item: ParkedItem,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParkedItem {
    Message {
        bytes: Bytes,
        reason: String,
    },
    Object(Box<Refused>),
    /// Parcels too large to hold, which only their sender has. One item stands for all of a peer's.
    Oversize {
        reason: String,
    },
    /// One of this site's own objects, found damaged before the peer was known to have it.
    Unsent(ObjectId),
}

/// Release 0.1.0 stored an oversize parcel as an object without siblings.
fn upgraded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ParkedItem, D::Error> {
    Ok(match ParkedItem::deserialize(deserializer)? {
        ParkedItem::Object(refused)
            if refused.object.siblings.is_empty()
                && refused.object.id.key[..] == *b"(too large to read)" =>
        {
            ParkedItem::Oversize { reason: refused.reason }
        }
        item => item,
    })
}

impl ParkedItem {
    pub fn id(&self) -> Option<&ObjectId> {
        match self {
            Self::Object(refused) => Some(&refused.object.id),
            Self::Unsent(id) => Some(id),
            Self::Message { .. } | Self::Oversize { .. } => None,
        }
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::Message { reason, .. } | Self::Oversize { reason } => reason,
            Self::Object(refused) => &refused.reason,
            Self::Unsent(_) => {
                "it was damaged on disk here before the peer was known to have it, so a write may be lost: \
                 check its value, write it again if need be, and discard this"
            }
        }
    }

    /// The bytes that are held of it.
    pub fn size(&self) -> usize {
        match self {
            Self::Message { bytes, .. } => bytes.len(),
            Self::Object(refused) => refused.object.size(),
            Self::Oversize { .. } | Self::Unsent(_) => 0,
        }
    }

    /// Whether the daemon retries it by itself.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Object(refused) if refused.waiting)
    }
}

impl fmt::Display for ParkedItem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.id() {
            Some(id) => write!(f, "{id}: {}", self.reason()),
            None => write!(f, "a message: {}", self.reason()),
        }
    }
}

impl Parked {
    fn fingerprint(&self) -> u64 {
        let item = match &self.item {
            ParkedItem::Message { bytes, .. } => xxh3_64(bytes),
            ParkedItem::Object(refused) => refused.object.digest(),
            ParkedItem::Oversize { .. } => 0,
            ParkedItem::Unsent(id) => !id.digest(),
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
    /// This site's own objects, so they show in the producer's status.
    #[serde(skip)]
    pub unsent: u64,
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

    /// As many of the items numbered above `after` as are fit to hold at once. Blocks.
    pub fn page(&self, after: u64) -> Result<Vec<(u64, Parked)>> {
        let (mut items, mut page, mut bytes) =
            (self.shelf.after(after).take(PAGE_ITEMS), Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some((number, parked)) = items.next().transpose()?
        {
            bytes += parked.item.size();
            page.push((number, parked));
        }
        Ok(page)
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
            ParkedItem::Unsent(_) => tally.unsent = tally.unsent.saturating_add_signed(change),
            ParkedItem::Object(_) | ParkedItem::Oversize { .. } => {
                tally.objects = tally.objects.saturating_add_signed(change);
                if change > 0 {
                    tally.example = Some(parked.item.to_string());
                } else if tally.objects == 0 {
                    tally.example = None;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        object::{Bucket, Object},
        store::{decode, encode},
    };

    #[test]
    fn the_first_releases_stand_in_opens_as_an_oversize_parcel() {
        let object = Object::empty(Bucket::untyped("(unknown)").key("(too large to read)"));
        let item =
            ParkedItem::Object(Refused { object, reason: "large".into(), waiting: false }.into());
        let read: Parked =
            decode(&encode(&Parked { peer: "paris".into(), time_us: 1, item })).unwrap();
        assert_eq!(read.item, ParkedItem::Oversize { reason: "large".into() });
    }
}
