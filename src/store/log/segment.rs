//! A run of entries stored as one record, so that a commit costs the log one insert.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Entry, Event, Keep};
use crate::{
    object::Object,
    store::{Result, decode, encode},
};

const MAX_ENTRIES: usize = 512;
const MAX_OBJECT_BYTES: usize = 512 << 10;

/// Running totals from the log's beginning. The difference of two measures what lies between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    /// Changes to replicate, and their size.
    pub objects: u64,
    pub object_bytes: u64,
    /// What the log itself took on disk.
    pub stored_bytes: u64,
    /// The latest entry that a peer needs to see.
    pub last_for_peers: u64,
}

impl Mark {
    pub(super) fn pass(&mut self, entry: &Entry) {
        self.offset += 1;
        if let Some(change) = entry.to_replicate() {
            self.objects += 1;
            self.object_bytes += u64::from(change.size);
        }
        if entry.concerns_peers() {
            self.last_for_peers = self.offset;
        }
    }
}

/// The start of a stored segment, which can be read without the rest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Header {
    pub before: Mark,
    pub time_us: u64,
}

pub(super) struct Segment {
    pub before: Mark,
    pub entries: Vec<Entry>,
}

impl Segment {
    /// Cuts entries into runs, never inside a transaction.
    pub fn split(entries: Vec<Entry>) -> Vec<Vec<Entry>> {
        let mut runs: Vec<Vec<Entry>> = Vec::new();
        let mut run_bytes = 0;
        for entry in entries {
            run_bytes += entry.size();
            match runs.last_mut() {
                Some(run)
                    if entry.is_joined()
                        || (run.len() < MAX_ENTRIES && run_bytes <= MAX_OBJECT_BYTES) =>
                {
                    run.push(entry);
                }
                _ => {
                    run_bytes = entry.size();
                    runs.push(vec![entry]);
                }
            }
        }
        runs
    }

    pub fn last_offset(&self) -> u64 {
        self.before.offset + self.entries.len() as u64
    }

    pub fn object_bytes(&self) -> usize {
        self.entries.iter().map(Entry::size).sum()
    }

    pub fn after(&self, offset: u64) -> &[Entry] {
        let passed =
            usize::try_from(offset.saturating_sub(self.before.offset)).unwrap_or(usize::MAX);
        self.entries.get(passed..).unwrap_or_default()
    }

    pub fn encode(&self, keep: Keep) -> Vec<u8> {
        let time_us = self.entries.last().map_or(0, |entry| entry.time_us);
        let objects: Vec<Option<&Object>> = match keep {
            Keep::Keys => Vec::new(),
            Keep::Objects => {
                self.entries.iter().map(|entry| entry.change()?.object.as_deref()).collect()
            }
        };
        let mut bytes = encode(&Header { before: self.before, time_us });
        rmp_serde::encode::write(&mut bytes, &(&self.entries, objects))
            .expect("entries always serialise");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let header: Header = decode(bytes)?;
        let body = bytes.get(encode(&header).len()..).unwrap_or_default();
        let (mut entries, objects): (Vec<Entry>, Vec<Option<Arc<Object>>>) = decode(body)?;
        for (entry, object) in entries.iter_mut().zip(objects) {
            if let Event::Change(change) = &mut entry.event {
                change.object = object;
            }
        }
        Ok(Self { before: header.before, entries })
    }
}
