//! A row's version, and what it means when the row no longer matches it. No I/O.
//!
//! The table holds the winning value, and `rabl.versions` holds the rest of the object. It also
//! holds a hash of the row, which shows a change that no trigger saw.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::table::Table;
use crate::{
    clock::random_id,
    object::{Clock, Content, Name, Object, ObjectId, Sibling, Site, Write},
    store::{StoreError, encode},
};

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    clock: Cow<'a, Clock>,
    /// Without its content.
    winner: Sibling,
    hidden: Cow<'a, [Sibling]>,
    row: Option<Fingerprint>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    shape: u32,
    hash: u64,
}

impl Fingerprint {
    pub fn of(table: &Table, row: &Content) -> Self {
        Self { shape: table.shape, hash: xxh3_64(&row.value) }
    }
}

/// The version to store for an object whose siblings are sorted, and whose winner is `row`.
pub fn store(object: &Object, row: Option<Fingerprint>) -> Vec<u8> {
    let (winner, hidden) = object.siblings.split_last().expect("a version has a write");
    encode(&Stored {
        clock: Cow::Borrowed(&object.clock),
        winner: Sibling {
            content: Content::default(),
            dot: winner.dot.clone(),
            origin: winner.origin.clone(),
            ..*winner
        },
        hidden: Cow::Borrowed(hidden),
        row,
    })
}

/// The stored object, with the winner's content left empty.
fn load(id: ObjectId, bytes: Option<&[u8]>) -> Result<(Object, Option<Fingerprint>), StoreError> {
    let Some(bytes) = bytes else {
        return Ok((Object::empty(id), None));
    };
    let stored: Stored = rmp_serde::from_slice(bytes).map_err(|error| {
        StoreError::Unavailable(format!(
            "the version of {id} is unreadable ({error}); delete it from rabl.versions, and run `rablctl sync`"
        ))
    })?;
    let mut siblings = stored.hidden.into_owned();
    siblings.reserve_exact(1);
    siblings.push(stored.winner);
    let clock = stored.clock.into_owned();
    Ok((Object { id, clock, siblings }, stored.row))
}

/// Who versions this site's writes.
pub struct Author {
    actor: Name,
    site: Site,
}

/// How a row stood beside its version, with no change to it waiting in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// They agree, or there is neither.
    Settled,
    /// It had no version, or one from before the columns changed.
    TakenIn,
    /// It was written with the triggers off.
    Drifted,
    /// It went with the triggers off, perhaps with a whole table or partition. That is taken for
    /// a loss that a peer can repair, and never for a delete that a peer should copy.
    Vanished,
}

impl Author {
    pub fn new(site: Site) -> Self {
        Self { actor: Name::new(random_id().to_le_bytes()), site }
    }

    /// Called when a version is forgotten, so that its counters are not used again.
    pub fn change_actor(&mut self) {
        *self = Self::new(self.site.clone());
    }

    /// The object after a local write that left `row`, or deleted it. `original` is what it
    /// replaced, if that had no version yet: a peer that holds the same row has lost nothing.
    pub fn write(
        &self,
        id: ObjectId,
        version: Option<&[u8]>,
        original: Option<Content>,
        row: Option<Content>,
        time_us: u64,
    ) -> Result<Object, StoreError> {
        let (mut object, _) = load(id, version)?;
        if let Some(original) = original.filter(|_| version.is_none()) {
            self.take_in(&mut object, original);
        }
        self.supersede(&mut object, &self.actor, row, time_us);
        Ok(object)
    }

    /// The content is its own actor, so sites that start from the same rows agree.
    fn take_in(&self, object: &mut Object, row: Content) {
        let actor = Name::new(xxh3_64(&row.value).to_le_bytes());
        self.supersede(object, &actor, Some(row), 0);
    }

    fn supersede(&self, object: &mut Object, actor: &Name, content: Option<Content>, time_us: u64) {
        let after_us = object.winner().map_or(0, |last| last.time_us.saturating_add(1));
        let write = Write {
            content,
            context: object.clock.clone(),
            time_us: time_us.max(after_us),
            origin: self.site.clone(),
            expires_us: None,
        };
        object.siblings.reserve_exact(1);
        object.write(actor, write);
    }

    /// The object that a row and its version make. It has no siblings if the key is missing.
    pub fn read(
        &self,
        table: &Table,
        id: ObjectId,
        version: Option<&[u8]>,
        row: Option<Content>,
    ) -> Result<(Object, Standing), StoreError> {
        let (mut object, versioned) = load(id, version)?;
        let Some(row) = row else {
            return Ok(match versioned {
                Some(_) => (Object::empty(object.id), Standing::Vanished),
                None => (object, Standing::Settled),
            });
        };
        let actual = Fingerprint::of(table, &row);
        // The time of an unseen write is unknown. It is given the earliest possible, so that it
        // loses to any write that was seen.
        let standing = match (object.siblings.last_mut(), versioned) {
            (None, _) => {
                self.take_in(&mut object, row);
                Standing::TakenIn
            }
            (Some(winner), Some(versioned)) if versioned == actual => {
                winner.content = row;
                Standing::Settled
            }
            (Some(winner), Some(versioned)) if versioned.shape != actual.shape => {
                winner.content = row;
                Standing::TakenIn
            }
            (Some(_), _) => {
                self.supersede(&mut object, &self.actor, Some(row), 0);
                Standing::Drifted
            }
        };
        Ok((object, standing))
    }
}
