//! What one scan found: a tree of digests in memory, and the key behind each digest on disk.
//!
//! Scans are slow and come in any order, so this is what lets a run make do with one. Keys are
//! dealt into parts by digest, and a part is read back only if the peer's differs.

use std::{fs::File, io::Write, ops::Range, os::unix::fs::FileExt, sync::Arc};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::compare::Tree;
use crate::{
    object::{Bucket, ObjectId},
    store::{Disk, Result},
};

const PARTS: usize = 256;
const CHUNK_BYTES: usize = 32 << 10;

/// Records of digest, bucket number, key length and key.
#[derive(Default)]
struct Part {
    spilled: Vec<Range<u64>>,
    latest: Vec<u8>,
}

/// Every method that takes or returns a digest blocks.
pub struct Survey {
    pub tree: Tree,
    /// The scan met few objects, counting those that the filter holds back.
    pub is_small: bool,
    buckets: Vec<Bucket>,
    parts: Vec<Part>,
    disk: Disk,
    /// It has no name, so its space comes back however the process ends.
    spill: Option<File>,
    spilled_bytes: u64,
    /// The sorted digests of the part last asked about. The peer asks in order.
    cached: Mutex<Option<(usize, Arc<Vec<u64>>)>>,
}

impl Survey {
    /// `buckets` are sorted.
    pub fn new(disk: &Disk, buckets: &[Bucket]) -> Self {
        Self {
            tree: Tree::default(),
            is_small: true,
            buckets: buckets.to_vec(),
            parts: std::iter::repeat_with(Part::default).take(PARTS).collect(),
            disk: disk.clone(),
            spill: None,
            spilled_bytes: 0,
            cached: Mutex::default(),
        }
    }

    pub fn part_of(leaf: u16) -> usize {
        usize::from(leaf) / ((1 << u16::BITS) / PARTS)
    }

    pub fn add(&mut self, digest: u64, id: &ObjectId) -> Result<()> {
        let Ok(bucket) = self.buckets.binary_search(&id.bucket) else {
            return Ok(());
        };
        self.tree.add(digest);
        let part = &mut self.parts[Self::part_of(Tree::leaf_of(digest))];
        part.latest.put_u64(digest);
        part.latest.put_u32(bucket as u32);
        part.latest.put_u32(id.key.len() as u32);
        part.latest.put_slice(&id.key);
        if part.latest.len() >= CHUNK_BYTES {
            self.disk.ensure_room(part.latest.len() as u64)?;
            let spill = match &mut self.spill {
                Some(spill) => spill,
                none => none.insert(tempfile::tempfile_in(self.disk.path())?),
            };
            spill.write_all(&part.latest)?;
            let start = self.spilled_bytes;
            self.spilled_bytes += part.latest.len() as u64;
            part.spilled.push(start..self.spilled_bytes);
            part.latest.clear();
        }
        Ok(())
    }

    /// The objects in some sorted leaves of one part.
    pub fn objects_in(&self, leaves: &[u16]) -> Result<Vec<(u64, ObjectId)>> {
        let mut objects = Vec::new();
        self.read(Self::part_of(leaves[0]), |digest, bucket, key| {
            if leaves.binary_search(&Tree::leaf_of(digest)).is_ok() {
                objects.push((digest, bucket.key(key)));
            }
        })?;
        Ok(objects)
    }

    pub fn digests(&self) -> Result<Vec<u64>> {
        let mut digests = Vec::new();
        (0..PARTS).try_for_each(|part| self.read(part, |digest, _, _| digests.push(digest)))?;
        Ok(digests)
    }

    pub fn holds(&self, digests: &[u64]) -> Result<Vec<bool>> {
        let part_of = |digest: &u64| Self::part_of(Tree::leaf_of(*digest));
        let mut held = Vec::with_capacity(digests.len());
        for asked in digests.chunk_by(|a, b| part_of(a) == part_of(b)) {
            let own = self.sorted_digests(part_of(&asked[0]))?;
            held.extend(asked.iter().map(|digest| own.binary_search(digest).is_ok()));
        }
        Ok(held)
    }

    fn sorted_digests(&self, part: usize) -> Result<Arc<Vec<u64>>> {
        let mut cached = self.cached.lock();
        if let Some((_, digests)) = cached.as_ref().filter(|(cached, _)| *cached == part) {
            return Ok(digests.clone());
        }
        let mut digests = Vec::new();
        self.read(part, |digest, _, _| digests.push(digest))?;
        digests.sort_unstable();
        Ok(cached.insert((part, Arc::new(digests))).1.clone())
    }

    fn read(&self, part: usize, mut visit: impl FnMut(u64, &Bucket, &[u8])) -> Result<()> {
        let mut visit_all = |mut records: &[u8]| {
            while !records.is_empty() {
                let (digest, bucket, length) =
                    (records.get_u64(), records.get_u32(), records.get_u32());
                let (key, rest) = records.split_at(length as usize);
                visit(digest, &self.buckets[bucket as usize], key);
                records = rest;
            }
        };
        let (part, mut chunk) = (&self.parts[part], Vec::new());
        if let Some(spill) = &self.spill {
            for place in &part.spilled {
                chunk.resize((place.end - place.start) as usize, 0);
                spill.read_exact_at(&mut chunk, place.start)?;
                visit_all(&chunk);
            }
        }
        visit_all(&part.latest);
        Ok(())
    }
}
