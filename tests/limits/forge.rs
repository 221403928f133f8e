//! Messages that no daemon would send, with right checksums.

use bytes::Bytes;
use rabl::object::{Bucket, Content, Name, Object, Position, Write};
use rabl::wire::{self, Body, Commits, Envelope, Message, Parcel, Piece, Transmission};
use xxhash_rust::xxh3::xxh3_64;

/// The magic and the checksum.
pub const SEAL_BYTES: usize = 12;

pub fn seal(checked: &[u8]) -> Bytes {
    [b"rabl", &xxh3_64(checked).to_be_bytes()[..], checked].concat().into()
}

/// Speaks to the site `to` as a second daemon of the site `from`.
pub struct Forger {
    pub from: String,
    pub to: String,
}

impl Forger {
    pub fn message(&self, body: Body, payload: Bytes) -> Bytes {
        let envelope = Envelope {
            site: self.from.as_str().into(),
            node: "forger".into(),
            to: self.to.as_str().into(),
            store: "embedded".into(),
            position: Position { log: 1, epoch: 2, offset: 3 },
            body,
        };
        Message { envelope, payload }.encode()
    }

    pub fn piece(&self, parcel: u64, index: usize, last: bool, payload: Bytes) -> Bytes {
        let transmission = Transmission { session: 1, sequence: parcel + 1, settled: 0 };
        self.message(
            Body::Piece(Piece { transmission, parcel, index: index as u32, last }),
            payload,
        )
    }

    /// The pieces of a parcel, each as large as a piece may be.
    pub fn parcel(&self, number: u64, plain: &[u8]) -> Vec<Bytes> {
        let chunks = plain.chunks(wire::MAX_PAYLOAD_BYTES);
        let count = chunks.len();
        let piece =
            |(index, chunk)| self.piece(number, index, index + 1 == count, wire::compress(chunk));
        chunks.enumerate().map(piece).collect()
    }
}

/// An object that uses every field: two siblings, one of them a tombstone.
pub fn sample_object() -> Object {
    let mut object = Object::empty(Bucket::new("type", "forged").key("key"));
    let content = Content {
        content_type: "text/plain".into(),
        meta: vec![("x-riak-index-age_int".into(), "36".into())],
        value: Bytes::from_static(b"value"),
    };
    let write = Write { time_us: 1, origin: "london".into(), ..Write::default() };
    let expiring = Write { content: Some(content), expires_us: Some(1 << 62), ..write.clone() };
    object.write(&Name::new("one"), expiring);
    object.write(&Name::new("two"), write);
    object
}

pub fn plain_parcel(objects: Vec<Object>) -> Vec<u8> {
    let mut plain = Vec::new();
    wire::write(&mut plain, &Parcel { objects, commits: Commits(vec![(1, 1)]) });
    plain
}
