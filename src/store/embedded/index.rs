//! Secondary indexes. They are derived from an object's metadata at every commit, so they are the
//! same for a local write and for a peer's.
//!
//! An entry's key is the bucket, the field, the term and the object's key. Its value says until
//! when it counts, for each way that a bucket can show siblings, so changing that rebuilds nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::keys;
use crate::object::{Bucket, Content, MAX_NAME_BYTES, Name, Object, ObjectId};

/// Metadata with this prefix is indexed.
pub const HEADER_PREFIX: &str = "x-riak-index-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Term {
    Int(i128),
    Bin(Name),
}

#[derive(Debug, PartialEq, Eq)]
pub enum BadTerm {
    UnknownType,
    NotAnInteger,
    TooLong,
}

impl Term {
    /// The end of a field's name gives the type of its terms.
    pub fn parse(field: &[u8], text: &[u8]) -> Result<Self, BadTerm> {
        if field.len().max(text.len()) > MAX_NAME_BYTES {
            Err(BadTerm::TooLong)
        } else if field.ends_with(b"_bin") {
            Ok(Self::Bin(Name::new(text)))
        } else if field.ends_with(b"_int") {
            let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            number.map(Self::Int).ok_or(BadTerm::NotAnInteger)
        } else {
            Err(BadTerm::UnknownType)
        }
    }

    /// The terms of one header. As in Riak, a comma separates them only with a space after it.
    pub fn split(header: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut rest = Some(header);
        std::iter::from_fn(move || {
            let text = rest?;
            let end = text.windows(2).position(|pair| pair == b", ");
            rest = end.map(|end| &text[end + 2..]);
            Some(&text[..end.unwrap_or(text.len())])
        })
    }

    /// Where the entries with this term start.
    pub(super) fn prefix(&self, bucket: &Bucket, field: &[u8]) -> Vec<u8> {
        let mut key = keys::of_bucket(bucket);
        keys::push_part(&mut key, field);
        match self {
            // With the sign bit flipped, integers sort as their bytes do.
            Self::Int(number) => keys::push_part(&mut key, &(number ^ i128::MIN).to_be_bytes()),
            Self::Bin(bytes) => keys::push_part(&mut key, bytes),
        }
        key
    }
}

/// The term and the object's key that an entry's key ends with.
pub(super) fn parse_entry(mut key: &[u8]) -> (Term, Name) {
    let [_kind, _bucket, field, term] = std::array::from_fn(|_| keys::take_part(&mut key));
    let term = match term.first_chunk() {
        Some(bytes) if field.ends_with(b"_int") => {
            Term::Int(i128::from_be_bytes(*bytes) ^ i128::MIN)
        }
        _ => Term::Bin(term),
    };
    (term, Name::new(key))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Validity {
    as_winner_until_us: u64,
    as_sibling_until_us: u64,
}

impl Validity {
    pub fn holds(self, allow_mult: bool, now_us: u64) -> bool {
        now_us < self.as_winner_until_us || (allow_mult && now_us < self.as_sibling_until_us)
    }
}

/// The most that one value's entries may take.
pub(super) const MAX_BYTES: usize = 1 << 20;

/// About what a value's entries take, without making them.
pub(super) fn size(id: &ObjectId, content: &Content) -> usize {
    let indexes =
        content.meta.iter().filter(|(name, _)| name.starts_with(HEADER_PREFIX.as_bytes()));
    indexes
        .map(|(name, header)| header.len() + Term::split(header).count() * (id.size() + name.len()))
        .sum()
}

pub(super) fn size_of_all(object: &Object) -> usize {
    object.siblings.iter().map(|sibling| size(&object.id, &sibling.content)).sum()
}

pub(super) fn entries(object: &Object) -> BTreeMap<Vec<u8>, Validity> {
    let mut entries = BTreeMap::<_, Validity>::new();
    for (position, sibling) in object.siblings.iter().enumerate() {
        let until_us = sibling.expires_us.unwrap_or(u64::MAX);
        for (name, header) in sibling.content.meta.iter().filter(|_| !sibling.deleted) {
            let Some(field) = name.strip_prefix(HEADER_PREFIX.as_bytes()) else {
                continue;
            };
            for term in Term::split(header).filter_map(|text| Term::parse(field, text).ok()) {
                let mut key = term.prefix(&object.id.bucket, field);
                key.extend_from_slice(&object.id.key);
                let validity = entries.entry(key).or_default();
                validity.as_sibling_until_us = validity.as_sibling_until_us.max(until_us);
                if position + 1 == object.siblings.len() {
                    validity.as_winner_until_us = until_us;
                }
            }
        }
    }
    entries
}
