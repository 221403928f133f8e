//! What consumers of the feed get, and its JSON form.

use std::{collections::BTreeMap, io::Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::{
    clock::rfc3339,
    object::{Bucket, Content, Name, ObjectId, Position, Site},
    store::StoreError,
};

/// The version of the JSON form. New fields and new kinds of event do not change it.
const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub enum Event {
    Change(Position, State),
    /// It has no position, because no reader can resume inside a snapshot.
    Snapshot(State),
    SnapshotEnd(Position),
    Gap(Gap),
    /// Everything up to the position has been sent or filtered out.
    Heartbeat(Position),
    /// The stream ends here, for this reason.
    Error(String),
}

/// A key as a client would read it.
#[derive(Clone, Debug)]
pub struct State {
    pub id: ObjectId,
    /// Where and when the latest write was made. A store may not record the site.
    pub origin: Option<Site>,
    pub time_us: u64,
    /// Latest first. None if the key is deleted, and several only where the bucket shows siblings.
    pub values: Vec<Content>,
}

/// Changes that the feed cannot show: to one key, to one bucket, or anywhere.
#[derive(Clone, Debug)]
pub struct Gap {
    pub position: Option<Position>,
    pub bucket: Option<Bucket>,
    pub key: Option<Name>,
    pub reason: String,
}

impl Gap {
    pub(super) fn damaged(id: ObjectId, position: Option<Position>) -> Self {
        let reason = StoreError::Damaged(Box::new(id.clone())).to_string();
        Self { position, bucket: Some(id.bucket), key: Some(id.key), reason }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Included,
    Omitted,
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Change(..) => "change",
            Self::Snapshot(_) => "snapshot",
            Self::SnapshotEnd(_) => "snapshot_end",
            Self::Gap(_) => "gap",
            Self::Heartbeat(_) => "heartbeat",
            Self::Error(_) => "error",
        }
    }

    pub fn position(&self) -> Option<Position> {
        match self {
            Self::Change(position, _) | Self::SnapshotEnd(position) | Self::Heartbeat(position) => {
                Some(*position)
            }
            Self::Gap(gap) => gap.position,
            Self::Snapshot(_) | Self::Error(_) => None,
        }
    }

    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Change(_, state) | Self::Snapshot(state) => Some(state),
            _ => None,
        }
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        match self {
            Self::Gap(gap) => gap.bucket.as_ref(),
            _ => self.state().map(|state| &state.id.bucket),
        }
    }

    /// Appends one JSON object, with no line break in or after it.
    pub fn write_json(&self, out: &mut Vec<u8>, values: Values) {
        let mut json = JsonObject::open(out);
        json.field("event", self.name());
        json.field("format", FORMAT);
        if let Some(position) = self.position() {
            json.field("position", format_args!("{position}"));
        }
        if let Some(bucket) = self.bucket() {
            if bucket.is_typed() {
                json.bytes("type", &bucket.kind);
            }
            json.bytes("bucket", &bucket.name);
        }
        match self {
            Self::Change(_, state) | Self::Snapshot(state) => json.state(state, values),
            Self::Gap(Gap { key, reason, .. }) => {
                key.iter().for_each(|key| json.bytes("key", key));
                json.field("reason", reason);
            }
            Self::Error(reason) => json.field("reason", reason),
            Self::SnapshotEnd(_) | Self::Heartbeat(_) => {}
        }
        json.close();
    }
}

/// The kind of event in a line that [`Event::write_json`] wrote, without parsing the rest.
pub fn name_in(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(JSON_START)?.split(|byte| *byte == b'"').next()
}

pub(super) const JSON_START: &[u8] = br#"{"event":""#;

/// Metadata as text. The values of a repeated name are joined as in an HTTP header.
pub(super) fn meta_as_text(content: &Content) -> BTreeMap<String, String> {
    let mut meta = BTreeMap::<String, String>::new();
    for (name, value) in &content.meta {
        meta.entry(name.to_text().into())
            .and_modify(|values| values.extend([", ", &value.to_text()]))
            .or_insert_with(|| value.to_text().into());
    }
    meta
}

/// Written by hand because a field's name depends on whether its bytes are text.
struct JsonObject<'a> {
    out: &'a mut Vec<u8>,
    separator: u8,
}

impl<'a> JsonObject<'a> {
    fn open(out: &'a mut Vec<u8>) -> Self {
        Self { out, separator: b'{' }
    }

    fn name(&mut self, name: &str) {
        self.out.extend([std::mem::replace(&mut self.separator, b','), b'"']);
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
    }

    fn field(&mut self, name: &str, value: impl Serialize) {
        self.name(name);
        serde_json::to_writer(&mut *self.out, &value).expect("our fields always serialise");
    }

    fn bytes(&mut self, name: &str, bytes: &[u8]) {
        match str::from_utf8(bytes) {
            Ok(text) => self.field(name, text),
            Err(_) => {
                self.name(&format!("{name}_base64"));
                write!(self.out, "\"{}\"", BASE64_STANDARD.encode(bytes))
                    .expect("a Vec takes every write");
            }
        }
    }

    fn state(&mut self, state: &State, values: Values) {
        self.bytes("key", &state.id.key);
        self.field("origin", &state.origin);
        self.field("time", rfc3339(state.time_us));
        self.field("deleted", state.values.is_empty());
        let Some(latest) = state.values.first() else { return };
        if values == Values::Omitted {
            self.field("size", latest.value.len());
            return self.field("value_omitted", true);
        }
        self.content(latest);
        if state.values.len() > 1 {
            self.name("siblings");
            for (index, content) in state.values.iter().enumerate() {
                self.out.push(if index == 0 { b'[' } else { b',' });
                let mut sibling = JsonObject::open(self.out);
                sibling.content(content);
                sibling.close();
            }
            self.out.push(b']');
        }
    }

    fn content(&mut self, content: &Content) {
        self.field("size", content.value.len());
        self.field("content_type", content.content_type.to_text());
        if !content.meta.is_empty() {
            self.field("meta", meta_as_text(content));
        }
        self.bytes("value", &content.value);
    }

    fn close(self) {
        self.out.push(b'}');
    }
}
