//! The limit on long reads. Each keeps in memory the write buffers of the moment when it began, and
//! those that began on the same buffer share them.

use std::sync::{Arc, Weak};

use fjall::{AbstractTree, Keyspace};
use lsm_tree::MemtableId;
use parking_lot::Mutex;

use crate::store::{Result, StoreError};

const MAX_MOMENTS: usize = 8;

pub type Moment = Arc<MemtableId>;

#[derive(Default)]
pub struct Moments(Mutex<Vec<Weak<MemtableId>>>);

impl Moments {
    /// Counts the present moment for as long as the result is kept.
    pub fn hold(&self, keyspace: &Keyspace) -> Result<Moment> {
        let (buffer, mut held) = (keyspace.tree.active_memtable().id(), self.0.lock());
        held.retain(|moment| moment.strong_count() > 0);
        if let Some(shared) = held.iter().filter_map(Weak::upgrade).find(|id| **id == buffer) {
            return Ok(shared);
        }
        if held.len() >= MAX_MOMENTS {
            return Err(StoreError::Unavailable(format!(
                "dumps, snapshots, syncs or listings from {MAX_MOMENTS} earlier moments are still being read; try again when one has ended"
            )));
        }
        let moment = Arc::new(buffer);
        held.push(Arc::downgrade(&moment));
        Ok(moment)
    }
}
