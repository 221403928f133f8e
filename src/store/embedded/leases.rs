//! Who may still be reading the large values that have been overwritten.

use std::sync::{Arc, Weak};

/// Large values that are overwritten after it was taken stay readable while it is held.
#[derive(Clone)]
pub struct Lease {
    _era: Arc<u64>,
}

#[derive(Default)]
pub struct Leases {
    era: u64,
    /// Oldest first.
    taken: Vec<Weak<u64>>,
}

impl Leases {
    pub fn take(&mut self) -> Lease {
        self.taken.retain(|lease| lease.strong_count() > 0);
        let era = Arc::new(self.era);
        self.taken.push(Arc::downgrade(&era));
        Lease { _era: era }
    }

    /// Called after a commit has overwritten values. Returns the last era that could see them.
    pub fn end_era(&mut self) -> u64 {
        self.era += 1;
        self.era - 1
    }

    /// What only earlier eras could see has no reader.
    pub fn oldest_era(&self) -> u64 {
        self.taken.iter().find_map(Weak::upgrade).map_or(self.era, |era| *era)
    }
}
