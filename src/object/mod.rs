//! Objects, their versions, and how two copies become one.
//!
//! An object carries a version vector that counts every write it has seen, and one sibling for
//! each write that no other has superseded. A sibling's dot names the write that made it. So when
//! a copy's clock covers a dot but the copy lacks that sibling, the sibling was overwritten there.

mod digest;
mod filter;
mod id;
mod merge;
mod name;
mod position;
mod version;

#[cfg(test)]
pub(crate) mod histories;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use filter::{KeyFilter, KeyRule};
pub use id::{Bucket, MAX_NAME_BYTES, ObjectId};
pub use name::Name;
pub use position::{Epoch, History, Position};
pub use version::{Clock, ClockEntry, Dot};

/// A cluster's name.
pub type Site = compact_str::CompactString;

/// What a client stores under a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub content_type: Name,
    /// Everything else that describes the value. Only the store that wrote it reads meaning into it.
    pub meta: Vec<(Name, Name)>,
    pub value: Bytes,
}

/// One write that no other has superseded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sibling {
    /// The writer's wall clock. It picks the winner of a conflict, and never decides causality.
    pub time_us: u64,
    /// Only Riak makes siblings without one.
    pub dot: Option<Dot>,
    /// The site that took the write; empty where the store does not record it.
    pub origin: Site,
    /// Fixed at the write, so that all sites agree on it.
    pub expires_us: Option<u64>,
    pub deleted: bool,
    pub content: Content,
}

/// A local write, before it has a version.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// `None` deletes.
    pub content: Option<Content>,
    /// The versions that the writer had seen, which this write supersedes.
    pub context: Clock,
    pub time_us: u64,
    pub origin: Site,
    pub expires_us: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub clock: Clock,
    /// Sorted, oldest first.
    pub siblings: Vec<Sibling>,
}

impl Sibling {
    /// Whether a reader at `now_us` is shown a value.
    pub fn is_live(&self, now_us: u64) -> bool {
        !self.deleted && self.expires_us.is_none_or(|expiry_us| now_us < expiry_us)
    }

    fn size(&self) -> usize {
        const VERSION_BYTES: usize = 48;
        let Content { content_type, meta, value } = &self.content;
        let meta_bytes: usize = meta.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
        VERSION_BYTES + self.origin.len() + content_type.len() + meta_bytes + value.len()
    }
}

impl Object {
    /// A key that has never been written: the identity of `merge`.
    pub fn empty(id: ObjectId) -> Self {
        Self { id, clock: Clock::default(), siblings: Vec::new() }
    }

    /// Records a local write by `actor`. It supersedes the siblings that its context covers.
    pub fn write(&mut self, actor: &Name, write: Write) {
        let seen_all = write.context.descends(&self.clock);
        self.siblings.retain(|sibling| match &sibling.dot {
            Some(dot) => !write.context.covers(dot),
            None => !seen_all,
        });
        self.clock.join(&write.context);
        self.siblings.push(Sibling {
            time_us: write.time_us,
            dot: Some(self.clock.advance(actor)),
            origin: write.origin,
            expires_us: write.expires_us,
            deleted: write.content.is_none(),
            content: write.content.unwrap_or_default(),
        });
        self.siblings.sort_unstable();
    }

    /// What a bucket without siblings shows: the latest write, with the dot as tie-break.
    pub fn winner(&self) -> Option<&Sibling> {
        self.siblings.iter().max()
    }

    /// Turns each value that has expired into a tombstone with the same dot. Says whether any had.
    pub fn expire(&mut self, now_us: u64) -> bool {
        let mut changed = false;
        for sibling in &mut self.siblings {
            if !sibling.deleted && !sibling.is_live(now_us) {
                (sibling.deleted, sibling.content) = (true, Content::default());
                changed = true;
            }
        }
        changed
    }

    /// About how many bytes it takes when encoded.
    pub fn size(&self) -> usize {
        let clock_bytes: usize =
            self.clock.entries().iter().map(|entry| entry.actor.len() + 16).sum();
        self.id.size() + clock_bytes + self.siblings.iter().map(Sibling::size).sum::<usize>()
    }
}
