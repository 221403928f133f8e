//! The log's latest segments, in memory with their objects, so that a live reader never waits for the disk.

use std::{collections::VecDeque, sync::Arc};

use super::{Entry, segment::Segment};

const MAX_BYTES: usize = 8 << 20;

/// An unbroken run of segments that ends at the log's head.
#[derive(Default)]
pub(super) struct Recent {
    segments: VecDeque<(Arc<Segment>, usize)>,
    bytes: usize,
}

impl Recent {
    pub fn push(&mut self, segment: Segment) {
        let attached = segment
            .entries
            .iter()
            .filter(|entry| entry.change().is_some_and(|change| change.object.is_some()));
        let bytes = attached.map(|entry| entry.size() + 512).sum::<usize>()
            + segment.entries.len() * size_of::<Entry>();
        self.bytes += bytes;
        self.segments.push_back((Arc::new(segment), bytes));
        while self.bytes > MAX_BYTES {
            self.pop();
        }
    }

    pub fn forget_through(&mut self, offset: u64) {
        while self.segments.front().is_some_and(|(segment, _)| segment.last_offset() <= offset) {
            self.pop();
        }
    }

    /// The segments that hold the entries after `offset`, if the first of them is still here.
    pub fn after(&self, offset: u64) -> Option<impl Iterator<Item = Arc<Segment>>> {
        let first = self.segments.partition_point(|(segment, _)| segment.last_offset() <= offset);
        let held =
            self.segments.get(first).is_some_and(|(segment, _)| segment.before.offset <= offset);
        held.then(|| self.segments.range(first..).map(|(segment, _)| segment.clone()))
    }

    fn pop(&mut self) {
        self.bytes -= self.segments.pop_front().map_or(0, |(_, bytes)| bytes);
    }
}
