//! Large values, which are stored in pieces outside their object's record.
//!
//! The database copies a record several times on its way to disk, which memory does not allow for
//! a large one. In its place the record holds a reference: a metadata entry without a name. Equal
//! values have equal references, so objects are merged and overwritten without reading them.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use fjall::OwnedWriteBatch;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    keys,
    leases::Lease,
    record,
    tables::{Tables, is_damage, let_flushing_catch_up},
};
use crate::{
    object::{Content, Name, Object, ObjectId},
    store::{Found, Result, StoreError},
};

const LARGE_FROM_BYTES: usize = 2 << 20;
const PIECE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    hash: [u8; 16],
    pub bytes: usize,
}

/// Large values that have been taken out of their contents, and are not stored yet.
pub type Detached = HashMap<Reference, Bytes>;

impl Reference {
    pub fn of(content: &Content) -> Option<Self> {
        let (_, entry) = content.meta.last().filter(|(name, _)| name.is_empty())?;
        let (hash, bytes) = entry.split_first_chunk()?;
        Some(Self {
            hash: *hash,
            bytes: usize::try_from(u64::from_le_bytes(*bytes.first_chunk()?)).ok()?,
        })
    }

    pub fn all_in(object: &Object) -> impl Iterator<Item = Self> {
        let siblings = object.siblings.iter();
        siblings.filter_map(|sibling| Self::of(&sibling.content))
    }

    fn prefix(&self, id: &ObjectId) -> Vec<u8> {
        [owner_prefix(id), self.hash].concat()
    }

    pub fn piece_keys(&self, id: &ObjectId) -> impl Iterator<Item = Vec<u8>> + use<> {
        let prefix = self.prefix(id);
        let numbers = 0..self.bytes.div_ceil(PIECE_BYTES) as u64;
        numbers.map(move |number| [&prefix[..], &number.to_be_bytes()].concat())
    }
}

fn owner_prefix(id: &ObjectId) -> [u8; 16] {
    xxh3_128(&keys::of_object(id)).to_le_bytes()
}

pub fn any_in(object: &Object) -> bool {
    Reference::all_in(object).next().is_some()
}

/// The [`Object::size`] that it has with its values in place.
pub fn full_size(object: &Object) -> usize {
    let values = Reference::all_in(object).map(|reference| reference.bytes);
    object.size() + values.sum::<usize>()
}

/// Swaps a value for a reference, if it is large.
pub fn detach(content: &mut Content, detached: &mut Detached) {
    if content.value.len() >= LARGE_FROM_BYTES {
        let value = std::mem::take(&mut content.value);
        let (hash, bytes) = (xxh3_128(&value).to_le_bytes(), value.len());
        let entry = [&hash[..], &(bytes as u64).to_le_bytes()].concat();
        content.meta.push((Name::default(), Name::new(entry)));
        detached.insert(Reference { hash, bytes }, value);
    }
}

/// Swaps a reference back for its value.
pub fn attach(content: &mut Content, read: impl FnOnce(Reference) -> Result<Bytes>) -> Result<()> {
    if let Some(reference) = Reference::of(content) {
        content.value = read(reference)?;
        content.meta.pop();
    }
    Ok(())
}

/// Stores a value a piece at a time. It is durable with the next commit.
pub fn store(tables: &Tables, id: &ObjectId, reference: Reference, value: &[u8]) -> Result<()> {
    for (key, piece) in reference.piece_keys(id).zip(value.chunks(PIECE_BYTES)) {
        let record = [&record::checksum(&key, piece)[..], piece].concat();
        let_flushing_catch_up(&tables.pieces);
        tables.pieces.insert(key, record)?;
    }
    Ok(())
}

/// Removes an object's pieces that it no longer refers to.
pub fn prune(tables: &Tables, batch: &mut OwnedWriteBatch, object: &Object) -> Result<()> {
    let kept: Vec<_> =
        Reference::all_in(object).map(|reference| reference.prefix(&object.id)).collect();
    for guard in tables.pieces.prefix(owner_prefix(&object.id)) {
        let key = guard.key()?;
        if !kept.iter().any(|prefix| key.starts_with(prefix)) {
            batch.remove(&tables.pieces, key);
        }
    }
    Ok(())
}

/// Reads the large values of any record that was current when it was made, or later. Every method blocks.
#[derive(Clone)]
pub struct Reader {
    pub tables: Arc<Tables>,
    _lease: Lease,
}

impl Reader {
    pub fn now(tables: &Arc<Tables>) -> Self {
        Self { _lease: tables.leases.lock().take(), tables: tables.clone() }
    }

    /// Large values are left as references.
    pub fn load(&self, id: &ObjectId) -> Result<Found> {
        self.tables.load(id, &keys::of_object(id))
    }

    pub fn pieces(
        &self,
        id: &ObjectId,
        reference: Reference,
    ) -> impl Iterator<Item = Result<Bytes>> + use<> {
        let (reader, id) = (self.clone(), id.clone());
        reference.piece_keys(&id).map(move |key| reader.piece(&id, &key))
    }

    fn piece(&self, id: &ObjectId, key: &[u8]) -> Result<Bytes> {
        let record = match self.tables.pieces.get(key) {
            Err(error) if is_damage(&error) => None,
            read => read?,
        };
        let record = record.map(Bytes::from_owner).unwrap_or_default();
        let piece = record::checked(key, &record).ok_or_else(|| self.tables.report_damage(id))?;
        Ok(record.slice_ref(piece))
    }

    pub fn value(&self, id: &ObjectId, reference: Reference) -> Result<Bytes> {
        let mut value = Vec::with_capacity(reference.bytes);
        for piece in self.pieces(id, reference) {
            value.extend_from_slice(&piece?);
        }
        Ok(value.into())
    }

    /// Puts an object's large values in place.
    pub fn complete(&self, mut found: Found) -> Result<Found> {
        if let Found::Object(Object { id, siblings, .. }) = &mut found {
            for sibling in siblings {
                match attach(&mut sibling.content, |reference| self.value(id, reference)) {
                    Err(StoreError::Damaged(id)) => return Ok(Found::Damaged(*id)),
                    attached => attached?,
                }
            }
        }
        Ok(found)
    }
}
