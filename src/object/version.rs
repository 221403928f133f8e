//! Version vectors and dots.

use serde::{Deserialize, Serialize};

use super::Name;

/// One write: the `counter`th that `actor` made to this key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dot {
    pub actor: Name,
    pub counter: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClockEntry {
    pub actor: Name,
    pub counter: u64,
    /// Riak's time for the entry, carried for it. Other stores leave it zero.
    pub timestamp: u64,
}

/// For each actor, how many of its writes to a key have been seen. Sorted by actor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<ClockEntry>")]
pub struct Clock(Vec<ClockEntry>);

impl From<Vec<ClockEntry>> for Clock {
    fn from(mut entries: Vec<ClockEntry>) -> Self {
        // Of an actor's entries the greatest comes first, and stays.
        entries.sort_unstable_by(|a, b| a.actor.cmp(&b.actor).then(b.cmp(a)));
        entries.dedup_by(|a, b| a.actor == b.actor);
        Self(entries)
    }
}

impl Clock {
    pub fn entries(&self) -> &[ClockEntry] {
        &self.0
    }

    pub fn counter(&self, actor: &Name) -> u64 {
        self.find(actor).map_or(0, |index| self.0[index].counter)
    }

    pub fn covers(&self, dot: &Dot) -> bool {
        self.counter(&dot.actor) >= dot.counter
    }

    /// Whether this clock has seen everything that `other` has.
    pub fn descends(&self, other: &Self) -> bool {
        other.0.iter().all(|entry| self.counter(&entry.actor) >= entry.counter)
    }

    pub fn join(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
        *self = std::mem::take(&mut self.0).into();
    }

    /// Counts one more write by `actor`, and names it.
    pub fn advance(&mut self, actor: &Name) -> Dot {
        let index = self.find(actor).unwrap_or_else(|index| {
            self.0.insert(index, ClockEntry { actor: actor.clone(), counter: 0, timestamp: 0 });
            index
        });
        let entry = &mut self.0[index];
        entry.counter = entry.counter.saturating_add(1);
        Dot { actor: actor.clone(), counter: entry.counter }
    }

    fn find(&self, actor: &Name) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.actor.cmp(actor))
    }
}
