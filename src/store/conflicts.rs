//! The conflict log: writes that a one-winner view hides.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Disk, Result, Shelf, encode};
use crate::object::{Object, ObjectId, Sibling, Site};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub id: ObjectId,
    pub loser: Sibling,
    pub winner_origin: Site,
    pub winner_time_us: u64,
    pub recorded_us: u64,
}

impl Conflict {
    /// The conflicts that arose when an object that held `before` became `after`.
    pub fn between(before: &[Sibling], after: &Object, now_us: u64) -> Vec<Self> {
        Self::of(after, after.new_losers(before), now_us)
    }

    /// Every sibling of an object that is about to be replaced unmerged.
    pub fn all_of(object: &Object, now_us: u64) -> Vec<Self> {
        Self::of(object, object.siblings.iter(), now_us)
    }

    fn of<'a>(
        object: &Object,
        losers: impl Iterator<Item = &'a Sibling>,
        now_us: u64,
    ) -> Vec<Self> {
        let Some(winner) = object.winner() else { return Vec::new() };
        let conflict = |loser: &Sibling| Self {
            id: object.id.clone(),
            loser: loser.clone(),
            winner_origin: winner.origin.clone(),
            winner_time_us: winner.time_us,
            recorded_us: now_us,
        };
        losers.map(conflict).collect()
    }

    fn fingerprint(&self) -> u64 {
        xxh3_64(&encode(&(&self.id, &self.loser)))
    }
}

pub struct ConflictLog {
    pub shelf: Shelf<Conflict>,
    max_bytes: u64,
}

impl ConflictLog {
    pub(super) fn open(disk: &Disk, max_bytes: u64) -> Result<Self> {
        Ok(Self { shelf: Shelf::open(disk, "conflicts")?, max_bytes })
    }

    /// Records losers durably, each once, and ages the oldest out at the cap. Blocks.
    pub fn record(&self, conflicts: Vec<Conflict>) -> Result<()> {
        if conflicts.is_empty() {
            return Ok(());
        }
        self.shelf.add(
            conflicts.into_iter().map(|conflict| (conflict.fingerprint(), conflict)).collect(),
        )?;
        if self.shelf.counts().bytes > self.max_bytes {
            // A tenth at a time, so that a full log does not cost every commit a second fsync.
            self.shelf.age_out(self.max_bytes / 10 * 9)?;
        }
        Ok(())
    }

    /// Says how many of them were there. Blocks.
    pub fn discard(&self, numbers: &[u64]) -> Result<usize> {
        Ok(self.shelf.remove(numbers)?.len())
    }
}
