//! An object as it is stored: a checksum, then its clock and siblings in MessagePack.
//!
//! The database knows a record's length without reading it, so the length carries one fact: it is
//! even only if every sibling is a value that never expires. Listing such keys reads no values.

use fjall::Slice;
use xxhash_rust::xxh3::xxh3_64;

use crate::object::{Object, ObjectId};

const CHECKSUM_BYTES: usize = 8;

/// It covers the key, so that a record filed under the wrong one counts as damaged.
pub fn checksum(key: &[u8], body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (xxh3_64(key).rotate_left(1) ^ xxh3_64(body)).to_le_bytes()
}

/// What follows the checksum, if that is right.
pub fn checked<'a>(key: &[u8], record: &'a [u8]) -> Option<&'a [u8]> {
    let (stored, body) = record.split_first_chunk()?;
    (*stored == checksum(key, body)).then_some(body)
}

pub fn encode(key: &[u8], object: &Object, scratch: &mut Vec<u8>) -> Slice {
    scratch.clear();
    scratch.resize(CHECKSUM_BYTES, 0);
    rmp_serde::encode::write(scratch, &(&object.clock, &object.siblings))
        .expect("objects always serialise");
    let mut siblings = object.siblings.iter();
    let lasting = siblings.all(|sibling| !sibling.deleted && sibling.expires_us.is_none());
    if is_surely_live(scratch.len()) != lasting {
        scratch.push(0);
    }
    let (head, body) = scratch.split_at_mut(CHECKSUM_BYTES);
    head.copy_from_slice(&checksum(key, body));
    Slice::new(scratch)
}

/// `None` if it is damaged.
pub fn decode(id: &ObjectId, key: &[u8], record: &[u8]) -> Option<Object> {
    let (clock, siblings) = rmp_serde::from_slice(checked(key, record)?).ok()?;
    Some(Object { id: id.clone(), clock, siblings })
}

pub fn is_surely_live(record_bytes: usize) -> bool {
    record_bytes.is_multiple_of(2)
}
