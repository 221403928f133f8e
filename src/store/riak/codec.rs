//! Riak's objects, to and from ours, without loss. Integers are big-endian.
//!
//! ```text
//! object:  0x10, field type, field bucket, field key, 0x35 0x01, field vclock, u32 count, siblings
//! sibling: field tagged value, field meta
//! meta:    u32 megaseconds, u32 seconds, u32 microseconds, u8 length, vtag, u8 deleted,
//!          then pairs of (field tagged name, field tagged value)
//! tag:     1 before raw bytes, 0 before an Erlang term
//! ```
//!
//! The dot and the content type move into our model's own fields. All other pairs go into
//! [`Content::meta`] as they are, tags included, beside three untagged names of ours.

use bytes::{BufMut, Bytes};

use super::{
    fields::{Malformed, Reader, put_field, put_sized},
    term,
};
use crate::object::{Bucket, ClockEntry, Content, Dot, Name, Object, Sibling, Site};

const REPL_V1: u8 = 0x10;
const OBJECT_V1: [u8; 2] = [0x35, 1];
const TERM: u8 = 0;
const RAW: u8 = 1;
const MILLION: u64 = 1_000_000;

const DOT: &[u8] = b"\x01dot";
const CONTENT_TYPE: &[u8] = b"\x01content-type";
const NO_VTAG: &[u8] = b"e";

const VTAG: &[u8] = b"vtag";
const DOT_TIME: &[u8] = b"dot-time";
/// Present when the value is not raw bytes.
const VALUE_TAG: &[u8] = b"value-tag";

/// Values share the memory of `bytes`.
pub fn decode(bytes: &Bytes) -> Result<Object, Malformed> {
    let mut reader = Reader(bytes);
    reader.expect(&[REPL_V1], "it is not in Riak's repl_v1 format")?;
    let id = Bucket::new(reader.field()?, reader.field()?).key(reader.field()?);
    reader.expect(&OBJECT_V1, "it is not in Riak's v1 object format")?;
    let clock = term::decode_clock(reader.field()?)?;
    let siblings = (0..reader.u32()?)
        .map(|_| decode_sibling(bytes.slice_ref(reader.field()?), reader.field()?));
    let mut siblings = siblings.collect::<Result<Vec<_>, _>>()?;
    siblings.sort_unstable();
    if reader.is_empty() {
        Ok(Object { id, clock, siblings })
    } else {
        Err(Malformed("bytes follow its last sibling"))
    }
}

fn decode_sibling(tagged_value: Bytes, meta: &[u8]) -> Result<Sibling, Malformed> {
    let mut reader = Reader(meta);
    let mut time_us = 0u64;
    for _ in 0..3 {
        time_us = time_us.saturating_mul(MILLION).saturating_add(reader.u32()?.into());
    }
    let vtag_length = reader.u8()?;
    let vtag = reader.take(vtag_length.into())?;
    let deleted = reader.u8()? == 1;

    let &tag = tagged_value.first().ok_or(Malformed("a sibling has no value"))?;
    let mut content = Content { value: tagged_value.slice(1..), ..Content::default() };
    let mut note =
        |name: &[u8], value: &[u8]| content.meta.push((Name::new(name), Name::new(value)));
    if tag != RAW {
        note(VALUE_TAG, &[tag]);
    }
    if vtag != NO_VTAG {
        note(VTAG, vtag);
    }
    let mut dot = None;
    while !reader.is_empty() {
        let (name, value) = (reader.field()?, reader.field()?);
        let as_term = value.strip_prefix(&[TERM]);
        if name == DOT
            && let Some(entry) = as_term.and_then(term::decode_dot)
        {
            if entry.timestamp != 0 {
                note(DOT_TIME, &entry.timestamp.to_be_bytes());
            }
            dot = Some(Dot { actor: entry.actor, counter: entry.counter });
        } else if name == CONTENT_TYPE
            && let Some(text) = as_term.and_then(term::decode_string)
        {
            content.content_type = Name::new(text);
        } else {
            note(name, value);
        }
    }
    // Riak's order is that of a hash table, and digests must not depend on it.
    content.meta.sort_unstable();
    Ok(Sibling { time_us, dot, origin: Site::default(), expires_us: None, deleted, content })
}

pub fn encode(object: &Object) -> Result<Vec<u8>, Malformed> {
    let Object { id, clock, siblings } = object;
    if siblings.is_empty() || id.key.is_empty() || id.bucket.name.is_empty() {
        return Err(Malformed("Riak needs a bucket, a key and at least one sibling"));
    }
    let mut out = Vec::with_capacity(object.size() + 128);
    out.push(REPL_V1);
    for name in [&id.bucket.kind, &id.bucket.name, &id.key] {
        put_field(&mut out, name);
    }
    out.extend(OBJECT_V1);
    put_sized(&mut out, |out| term::put_clock(out, clock));
    out.put_u32(siblings.len() as u32);
    for sibling in siblings {
        put_sibling(&mut out, sibling)?;
    }
    Ok(out)
}

fn put_sibling(out: &mut Vec<u8>, sibling: &Sibling) -> Result<(), Malformed> {
    let Content { content_type, meta, value } = &sibling.content;
    let noted = |wanted: &[u8]| {
        meta.iter().find(|(name, _)| **name == *wanted).map(|(_, value)| &value[..])
    };
    let vtag = noted(VTAG).unwrap_or(NO_VTAG);
    let vtag_length = u8::try_from(vtag.len()).map_err(|_| Malformed("its vtag is too long"))?;
    let type_length =
        u16::try_from(content_type.len()).map_err(|_| Malformed("its content type is too long"))?;
    let pairs = meta.iter().filter(|(name, _)| ![VTAG, DOT_TIME, VALUE_TAG].contains(&&name[..]));
    if !pairs
        .clone()
        .all(|(name, value)| matches!(name.first(), Some(&(TERM | RAW))) && !value.is_empty())
    {
        return Err(Malformed("its metadata was written by another kind of store"));
    }

    put_sized(out, |out| {
        out.push(noted(VALUE_TAG).and_then(|tag| tag.first().copied()).unwrap_or(RAW));
        out.put_slice(value);
    });
    put_sized(out, |out| {
        let seconds = sibling.time_us / MILLION;
        for part in [seconds / MILLION, seconds % MILLION, sibling.time_us % MILLION] {
            out.put_u32(part as u32);
        }
        out.push(vtag_length);
        out.put_slice(vtag);
        out.push(sibling.deleted.into());
        for (name, value) in pairs {
            put_field(out, name);
            put_field(out, value);
        }
        if type_length > 0 {
            put_term_pair(out, CONTENT_TYPE, |out| {
                term::put_string(out, content_type, type_length)
            });
        }
        if let Some(Dot { actor, counter }) = sibling.dot.clone() {
            let timestamp =
                noted(DOT_TIME).and_then(|time| time.try_into().ok()).map_or(0, u64::from_be_bytes);
            put_term_pair(out, DOT, |out| {
                term::put_dot(out, &ClockEntry { actor, counter, timestamp })
            });
        }
    });
    Ok(())
}

fn put_term_pair(out: &mut Vec<u8>, name: &[u8], put_term: impl FnOnce(&mut Vec<u8>)) {
    put_field(out, name);
    put_sized(out, |out| {
        out.push(TERM);
        put_term(out);
    });
}
