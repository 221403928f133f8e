//! What a group has gathered for its commit.

use std::{collections::BTreeMap, sync::Arc};

use fjall::Slice;

use super::large::{Detached, Reference};
use crate::{
    object::Object,
    store::{Conflict, log::Entry},
};

#[derive(Default)]
pub struct Pending {
    pub slots: BTreeMap<Slice, Slot>,
    pub entries: Vec<Entry>,
    pub conflicts: Vec<Conflict>,
    pub detached: Detached,
    /// Entries of the expiry table that have been dealt with.
    pub expired: Vec<Slice>,
    pub bytes: usize,
}

/// One key's way through a group.
#[derive(Clone)]
pub struct Slot {
    /// What is on disk, if that can be read.
    pub stored: Option<Arc<Object>>,
    pub damaged: bool,
    pub object: Arc<Object>,
}

impl Slot {
    pub fn is_unreadable(&self) -> bool {
        self.damaged && self.object.siblings.is_empty()
    }

    /// The large values that must be written.
    pub fn new_references(&self) -> impl Iterator<Item = Reference> {
        let intact = self.stored.as_deref().filter(|_| !self.damaged);
        Reference::all_in(&self.object).filter(move |new| {
            !intact.is_some_and(|stored| Reference::all_in(stored).any(|old| old == *new))
        })
    }
}
