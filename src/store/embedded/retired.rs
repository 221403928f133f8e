//! Large values that have been overwritten. Their pieces go once no reader can want them.

use std::{collections::HashMap, sync::atomic::Ordering};

use fjall::OwnedWriteBatch;

use super::{large::Reference, tables::Tables};
use crate::{
    object::{Object, ObjectId},
    store::Result,
};

/// The keys that have retired values. After a restart their spare pieces are removed.
pub const RETIRED: &str = "embedded.retired";

/// Each with the last [era](super::leases) that could see it.
#[derive(Default)]
pub struct Retired(HashMap<(ObjectId, Reference), u64>);

impl Retired {
    /// Lists the keys in the commit that overwrites these objects.
    pub fn stage<'a>(
        &self,
        tables: &Tables,
        batch: &mut OwnedWriteBatch,
        overwritten: impl Iterator<Item = &'a Object>,
    ) {
        let mut ids: Vec<_> = overwritten.map(|object| &object.id).collect();
        ids.extend(self.0.keys().map(|(id, _)| id));
        tables.disk.stage(batch, RETIRED, &ids);
    }

    /// Takes note of a committed change to a key.
    pub fn note(&mut self, tables: &Tables, old: Option<&Object>, new: &Object) {
        for reference in old.into_iter().flat_map(Reference::all_in) {
            self.0.insert((new.id.clone(), reference), tables.leases.lock().end_era());
        }
        for reference in Reference::all_in(new) {
            self.0.remove(&(new.id.clone(), reference));
        }
    }

    /// No group may be pending, since it could be storing one of the values again.
    pub fn remove_unread(&mut self, tables: &Tables) -> Result<()> {
        let (oldest_era, mut batch) = (tables.leases.lock().oldest_era(), tables.disk.db.batch());
        for ((id, reference), _) in self.0.extract_if(|_, era| *era < oldest_era) {
            reference.piece_keys(&id).for_each(|key| batch.remove(&tables.pieces, key));
            tables.superseded_bytes.fetch_add(reference.bytes as u64, Ordering::Relaxed);
        }
        // No fsync: until a later commit the keys stay listed.
        Ok(batch.commit()?)
    }
}
