//! Objects that travel together, and are applied together.

use std::{borrow::Borrow, io};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{WireError, compress};
use crate::object::Object;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel<O = Object> {
    pub objects: Vec<O>,
    pub commits: Commits,
}

/// When the objects were committed at the source, as runs of (time in µs, how many). Empty for a repair.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commits(pub Vec<(u64, u32)>);

impl Commits {
    pub fn push(&mut self, time_us: u64) {
        match self.0.last_mut() {
            Some((last_us, count)) if *last_us == time_us => *count += 1,
            _ => self.0.push((time_us, 1)),
        }
    }
}

impl<O: Borrow<Object> + Serialize> Parcel<O> {
    /// The payloads of its pieces, each compressed alone, and their size before that.
    pub fn pack(self, piece_bytes: usize) -> (Vec<Bytes>, usize) {
        let size: usize = self.objects.iter().map(|object| object.borrow().size() + 32).sum();
        let filling = Vec::with_capacity(size.min(piece_bytes));
        let mut cutter = Cutter { piece_bytes, filling, pieces: Vec::new(), plain_bytes: 0 };
        super::write(&mut cutter, &self);
        cutter.cut();
        (cutter.pieces, cutter.plain_bytes)
    }
}

/// Compresses each piece as it fills, so that a large parcel is never held whole.
struct Cutter {
    piece_bytes: usize,
    filling: Vec<u8>,
    pieces: Vec<Bytes>,
    plain_bytes: usize,
}

impl Cutter {
    fn cut(&mut self) {
        self.plain_bytes += self.filling.len();
        self.pieces.push(compress(&self.filling));
        self.filling.clear();
    }
}

impl io::Write for Cutter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.len() == self.piece_bytes {
            self.cut();
        }
        let taken = bytes.len().min(self.piece_bytes - self.filling.len());
        self.filling.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Parcel {
    /// Reads a parcel from its pieces, decompressed and joined.
    pub fn unpack(plain: &[u8]) -> Result<Self, WireError> {
        let parcel: Self = super::read(plain)?;
        let timed: u64 = parcel.commits.0.iter().map(|(_, count)| u64::from(*count)).sum();
        if timed > parcel.objects.len() as u64 {
            return Err(super::malformed("it times more objects than it holds"));
        }
        Ok(parcel)
    }
}
