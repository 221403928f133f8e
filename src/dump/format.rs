//! A dump, as bytes.
//!
//! ```text
//! "rabldump" | version: u8 | frames
//! frame:       checksum: u64 | length: u32 | last: u8 | payload, compressed as on the wire
//! ```
//!
//! A [`Record`] is MessagePack, cut into frames. Each checksum is seeded with the one before it, so
//! a frame that is missing or out of place shows too. The last record is an [`Ending`].

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio_util::codec::Decoder;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    object::{Bucket, Object, ObjectId, Position, Site},
    store::{Settings, StoreError},
    wire,
};

const MAGIC: &[u8] = b"rabldump";
const VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = size_of::<u64>();
const FRAME_HEAD_BYTES: usize = CHECKSUM_BYTES + size_of::<u32>() + 1;
const FRAME_BYTES: usize = 2 << 20;
pub(super) const MAX_RECORD_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Header(Header),
    /// Comes before any of the bucket's objects.
    Bucket(BucketInfo),
    Objects(Vec<Object>),
    Ending(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub site: Site,
    pub store: Site,
    pub position: Position,
    pub time_us: u64,
    /// About how many objects follow.
    pub estimate: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketInfo {
    pub bucket: Bucket,
    pub hooked: bool,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub objects: u64,
    /// How many were left out because they fail their checksums, and one of them.
    pub damaged: u64,
    pub first_damaged: Option<ObjectId>,
    /// Why the dump stops short.
    pub failure: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("this is not a rabl dump; give what `rablctl dump` wrote")]
    Foreign,
    #[error("the dump has format {0} and this release reads format {VERSION}; use a later release")]
    Newer(u8),
    #[error("the dump is damaged after byte {0}; use another copy, or take a new dump")]
    Damaged(u64),
    #[error("the dump is cut off after byte {0}; use a whole copy, or take a new dump")]
    CutOff(u64),
    #[error("the dump is incomplete, because its store failed: {0}")]
    Incomplete(String),
    #[error("the dump is of a {dumped} store and this site runs {own}; load it into the same kind")]
    OtherStore { dumped: Site, own: &'static str },
    #[error("the dump cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Default)]
pub(super) struct Writer {
    /// The last frame's checksum.
    chain: Option<u64>,
}

impl Writer {
    pub fn encode(&mut self, record: &Record) -> Bytes {
        let (mut plain, mut bytes) = (Vec::new(), Vec::new());
        wire::write(&mut plain, record);
        if self.chain.is_none() {
            bytes.extend([MAGIC, &[VERSION]].concat());
        }
        let mut chunks = plain.chunks(FRAME_BYTES);
        while let Some(chunk) = chunks.next() {
            let (start, payload) = (bytes.len(), wire::compress(chunk));
            bytes.put_u64(0);
            bytes.put_u32(payload.len() as u32);
            bytes.put_u8((chunks.len() == 0).into());
            bytes.put_slice(&payload);
            let (checksum, checked) = bytes[start..].split_at_mut(CHECKSUM_BYTES);
            let sum = xxh3_64_with_seed(checked, self.chain.unwrap_or(0));
            checksum.copy_from_slice(&self.chain.insert(sum).to_be_bytes());
        }
        bytes.into()
    }
}

/// Yields only records that are intact, and fails unless the dump is whole.
#[derive(Default)]
pub struct Reader {
    /// How many bytes have been found good.
    offset: u64,
    chain: u64,
    record: Vec<u8>,
    has_header: bool,
    has_ended: bool,
}

impl Reader {
    /// Says whether the frames have begun.
    fn pass_preamble(&mut self, bytes: &mut BytesMut) -> Result<bool, DumpError> {
        if self.offset == 0 {
            if !bytes.iter().zip(MAGIC).all(|(found, wanted)| found == wanted) {
                return Err(DumpError::Foreign);
            }
            match bytes.get(MAGIC.len()) {
                None => return Ok(false),
                Some(&VERSION) => bytes.advance(MAGIC.len() + 1),
                Some(&other) if other > VERSION => return Err(DumpError::Newer(other)),
                Some(_) => return Err(DumpError::Damaged(0)),
            }
            self.offset = MAGIC.len() as u64 + 1;
        }
        Ok(true)
    }

    fn finish_record(&mut self) -> Result<Record, DumpError> {
        let damaged = DumpError::Damaged(self.offset);
        let Ok(record) = wire::read(&std::mem::take(&mut self.record)) else {
            return Err(damaged);
        };
        let had_header = std::mem::replace(&mut self.has_header, true);
        self.has_ended = matches!(record, Record::Ending(_));
        match record {
            _ if had_header == matches!(record, Record::Header(_)) => Err(damaged),
            Record::Ending(Ending { failure: Some(cause), .. }) => {
                Err(DumpError::Incomplete(cause))
            }
            record => Ok(record),
        }
    }
}

impl Decoder for Reader {
    type Item = Record;
    type Error = DumpError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Record>, DumpError> {
        while self.pass_preamble(bytes)? && !bytes.is_empty() {
            let damaged = DumpError::Damaged(self.offset);
            if self.has_ended || self.record.len() > MAX_RECORD_BYTES {
                return Err(damaged);
            }
            let Some(mut head) = bytes.get(..FRAME_HEAD_BYTES) else { break };
            let (checksum, length, last) = (head.get_u64(), head.get_u32() as usize, head.get_u8());
            // A payload that did not compress has one byte before it.
            if length > FRAME_BYTES + 1 {
                return Err(damaged);
            }
            if bytes.len() < FRAME_HEAD_BYTES + length {
                break;
            }
            let frame = bytes.split_to(FRAME_HEAD_BYTES + length).freeze();
            if xxh3_64_with_seed(&frame[CHECKSUM_BYTES..], self.chain) != checksum {
                return Err(damaged);
            }
            let plain = wire::decompress(&frame.slice(FRAME_HEAD_BYTES..)).map_err(|_| damaged)?;
            self.record.extend_from_slice(&plain);
            (self.chain, self.offset) = (checksum, self.offset + frame.len() as u64);
            if last != 0 {
                return self.finish_record().map(Some);
            }
        }
        Ok(None)
    }

    fn decode_eof(&mut self, bytes: &mut BytesMut) -> Result<Option<Record>, DumpError> {
        match self.decode(bytes)? {
            None if !self.has_ended => Err(DumpError::CutOff(self.offset + bytes.len() as u64)),
            record => Ok(record),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::histories::{blank, written};

    fn records(value: &str) -> Vec<Record> {
        let (site, store) = ("london".into(), "embedded".into());
        let objects = |time_us| Record::Objects(vec![written(&blank(), "london", value, time_us)]);
        vec![
            Record::Header(Header {
                site,
                store,
                position: Position::default(),
                time_us: 1,
                estimate: None,
            }),
            objects(1),
            objects(2),
            Record::Ending(Ending { objects: 2, ..Ending::default() }),
        ]
    }

    fn encode(records: &[Record]) -> Vec<Bytes> {
        let mut writer = Writer::default();
        records.iter().map(|record| writer.encode(record)).collect()
    }

    fn decode(bytes: &[u8]) -> Result<Vec<Record>, DumpError> {
        let (mut reader, mut bytes) = (Reader::default(), BytesMut::from(bytes));
        std::iter::from_fn(|| reader.decode_eof(&mut bytes).transpose()).collect()
    }

    #[test]
    fn records_of_any_size_come_back() {
        let records = records(&"large ".repeat(FRAME_BYTES / 2));
        assert_eq!(decode(&encode(&records).concat()).unwrap(), records);
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        let whole = encode(&records("tea")).concat();
        for at in 0..whole.len() {
            assert!(
                matches!(decode(&whole[..at]), Err(DumpError::CutOff(cut)) if cut == at as u64)
            );
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert!(decode(&flipped).is_err(), "byte {at}, bit {bit}");
            }
        }
    }

    #[test]
    fn missing_frames_and_trailing_bytes_are_damage() {
        let mut frames = encode(&records("tea"));
        assert!(matches!(decode(&frames.concat().repeat(2)), Err(DumpError::Damaged(_))));
        frames.remove(1);
        assert!(matches!(decode(&frames.concat()), Err(DumpError::Damaged(_))));
        assert!(matches!(decode(b"rabldump\x02"), Err(DumpError::Newer(2))));
    }
}
