//! What sites say to each other, as bytes.
//!
//! ```text
//! "rabl" | checksum: u64 | version: u8 | envelope: MessagePack | payload
//! ```
//!
//! The checksum is XXH3 of all that follows it. Every version keeps the first three fields, so a
//! newer message can always be told from a damaged one.

mod budget;
mod message;
mod parcel;
mod payload;

use std::cell::Cell;

use budget::{Budget, MAX_VALUES};
use bytes::Bytes;
use serde::{
    Serialize,
    de::{DeserializeOwned, DeserializeSeed},
};
use xxhash_rust::xxh3::xxh3_64;

pub use message::{
    Body, Echo, Envelope, Heartbeat, Message, ParkedObjects, Piece, Receipt, Transmission,
};
pub use parcel::{Commits, Parcel};
pub use payload::{MAX_PAYLOAD_BYTES, compress, decompress};

pub const VERSION: u8 = 1;
/// Room to leave in a message for all but a piece's payload.
pub const OVERHEAD_BYTES: usize = 1024;

const MAGIC: &[u8; 4] = b"rabl";
const CHECKED_FROM: usize = MAGIC.len() + size_of::<u64>();
const MAX_ENVELOPE_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it is not a rabl message")]
    Foreign,
    #[error("its checksum is wrong, so it was damaged on the way")]
    Damaged,
    #[error("it has wire version {0} and this rabld reads version {VERSION}; upgrade this site")]
    Newer(u8),
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("it unpacks to {claimed} bytes, over the limit of {limit}")]
    TooLarge { claimed: usize, limit: usize },
}

impl Message {
    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.payload.len() + 256);
        bytes.extend(MAGIC);
        bytes.resize(CHECKED_FROM, 0);
        bytes.push(VERSION);
        write(&mut bytes, &self.envelope);
        bytes.extend_from_slice(&self.payload);
        let checksum = xxh3_64(&bytes[CHECKED_FROM..]);
        bytes[MAGIC.len()..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self, WireError> {
        let (checksum, checked) = bytes
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or(WireError::Foreign)?;
        let (&version, rest) = checked
            .split_first()
            .filter(|_| xxh3_64(checked) == u64::from_be_bytes(*checksum))
            .ok_or(WireError::Damaged)?;
        if version > VERSION {
            return Err(WireError::Newer(version));
        }
        let mut reader = std::io::Cursor::new(&rest[..rest.len().min(MAX_ENVELOPE_BYTES)]);
        let mut deserializer = rmp_serde::Deserializer::new(&mut reader);
        deserializer.set_max_depth(MAX_DEPTH);
        let envelope = serde::Deserialize::deserialize(&mut deserializer).map_err(malformed)?;
        Ok(Self { envelope, payload: bytes.slice_ref(&rest[reader.position() as usize..]) })
    }
}

/// Appends a value as MessagePack.
pub fn write(bytes: &mut impl std::io::Write, value: &impl Serialize) {
    rmp_serde::encode::write(bytes, value).expect("our messages always serialise");
}

/// Reads MessagePack that came from outside.
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    let deserializer = || {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
        deserializer.set_max_depth(MAX_DEPTH);
        deserializer
    };
    // Each value takes at least a byte, so an ordinary message needs no count.
    if bytes.len() > MAX_VALUES {
        Budget(&Cell::new(MAX_VALUES)).deserialize(&mut deserializer()).map_err(malformed)?;
    }
    T::deserialize(&mut deserializer()).map_err(malformed)
}

/// The cause may quote the message, so it is cut short and escaped.
fn malformed(cause: impl ToString) -> WireError {
    WireError::Malformed(cause.to_string().chars().take(200).flat_map(char::escape_debug).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::object::{Position, histories::*};

    fn message(number: u64, payload: Bytes) -> Message {
        let transmission = Transmission { session: number, sequence: !number, settled: number / 2 };
        let body = Body::Piece(Piece { transmission, parcel: number, index: 0, last: true });
        let position = Position { log: number, epoch: 1, offset: 2 };
        let envelope = Envelope {
            site: "london".into(),
            node: "main".into(),
            to: "paris".into(),
            store: "embedded".into(),
            position,
            body,
        };
        Message { envelope, payload }
    }

    fn sealed(checked: &[u8]) -> Bytes {
        [MAGIC, &xxh3_64(checked).to_be_bytes()[..], checked].concat().into()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn parcels_round_trip_in_pieces(objects in replicas(), number: u64, piece_bytes in 1..2000_usize) {
            let parcel = Parcel { objects: objects.to_vec(), commits: Commits(vec![(number, 3)]) };
            let mut joined = Vec::new();
            for payload in parcel.clone().pack(piece_bytes).0 {
                let sent = message(number, payload);
                let received = Message::decode(&sent.encode()).unwrap();
                prop_assert_eq!(&received, &sent);
                joined.extend(decompress(&received.payload).unwrap());
            }
            prop_assert_eq!(Parcel::unpack(&joined).unwrap(), parcel);
        }

        #[test]
        fn any_flipped_bit_is_noticed(payload: Vec<u8>, at: prop::sample::Index, bit in 0..8_u8) {
            let mut bytes = message(7, payload.into()).encode().to_vec();
            *at.get_mut(&mut bytes) ^= 1 << bit;
            prop_assert!(matches!(Message::decode(&bytes.into()), Err(WireError::Damaged | WireError::Foreign)));
        }
    }

    #[test]
    fn a_newer_version_is_told_from_damage() {
        assert_eq!(
            Message::decode(&sealed(&[VERSION + 1, 1, 2, 3])),
            Err(WireError::Newer(VERSION + 1))
        );
    }

    #[test]
    fn lying_lengths_and_deep_nesting_are_refused() {
        let huge_string = [VERSION, 0x96, 0xdb, 0xff, 0xff, 0xff, 0xff];
        let nested = [&[VERSION, 0x81, 0xa1, b'x'][..], &[0x91; 100_000]].concat();
        for checked in [&huge_string[..], &nested] {
            assert!(matches!(Message::decode(&sealed(checked)), Err(WireError::Malformed(_))));
        }
        assert!(Parcel::unpack(&[0x92, 0xdd, 0xff, 0xff, 0xff, 0xff]).is_err());
    }
}
