//! Going through a range of keys as it was at one moment, for however long that takes.
//!
//! While one of fjall's snapshots or iterators is open, every later write stays in memory. An
//! iterator of the tree beneath holds only the files and memtables of its own moment.

use std::{cell::OnceCell, ops::Bound};

use fjall::{AbstractTree, Keyspace, Slice, Snapshot};
use lsm_tree::Guard;
pub use lsm_tree::IterGuardImpl as Step;

use crate::store::Result;

pub type Range = (Bound<Slice>, Bound<Slice>);

pub fn with_prefix(prefix: &[u8]) -> Range {
    fjall::util::prefix_to_range(prefix)
}

/// It outlives the snapshot, which should be dropped at once.
pub fn over(
    keyspace: &Keyspace,
    snapshot: &Snapshot,
    range: Range,
) -> Box<dyn Iterator<Item = Step> + Send> {
    keyspace.tree.range(range, snapshot.seqno(), None)
}

/// A step's key, even if its value cannot be read.
pub fn read(step: Step) -> Result<(Slice, fjall::Result<Option<Slice>>)> {
    let seen = OnceCell::new();
    match step.into_inner_if(|key| seen.set(key.clone()).is_ok()) {
        Ok((key, record)) => Ok((key, Ok(record))),
        Err(error) => match seen.into_inner() {
            Some(key) => Ok((key, Err(error.into()))),
            None => Err(error.into()),
        },
    }
}
