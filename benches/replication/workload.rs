//! The objects that are written. Each follows from its number, so none is kept for the check.

use std::{io::Write, sync::LazyLock};

use fastrand::Rng;

/// Far larger than a batch, so that compression does not find one value in another.
const POOL_BYTES: usize = 64 << 20;

const JSON_OPENING: &[u8] = br#"{"orders":""#;
const JSON_CLOSING: &[u8] = br#""}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// JSON of this many bytes.
    Json(usize),
    /// JSON of 1 to 100 kB, and one in 101 of 0.5 to 1.5 MB.
    NhsMix,
    /// This many random bytes.
    Noise(usize),
}

pub const KIB_OF_JSON: Kind = Kind::Json(1024);

pub struct Objects {
    kind: Kind,
    pool: &'static [u8],
    seed: u64,
    distinct_keys: u64,
    pub is_indexed: bool,
}

impl Objects {
    /// An endless series under keys that no other series has.
    pub fn new(kind: Kind) -> Self {
        static ORDERS: LazyLock<Vec<u8>> = LazyLock::new(orders);
        static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut bytes = vec![0; POOL_BYTES];
            Rng::with_seed(0).fill(&mut bytes);
            bytes
        });
        Self {
            kind,
            pool: match kind {
                Kind::Noise(_) => &NOISE,
                _ => &ORDERS,
            },
            seed: fastrand::u64(..),
            distinct_keys: u64::MAX,
            is_indexed: false,
        }
    }

    /// Makes the series write new values over the same few keys.
    pub fn over_keys(self, distinct_keys: u64) -> Self {
        Self { distinct_keys, ..self }
    }

    /// Makes each object's number a term of the index `number_int`.
    pub fn indexed(self) -> Self {
        Self { is_indexed: true, ..self }
    }

    pub fn key(&self, number: u64) -> u64 {
        // An odd factor scatters the numbers without mapping two to one key.
        (self.seed ^ (number % self.distinct_keys)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    pub fn content_type(&self) -> &'static str {
        match self.kind {
            Kind::Noise(_) => "application/octet-stream",
            _ => "application/json",
        }
    }

    pub fn value(&self, number: u64) -> Value {
        let mut random = Rng::with_seed(self.seed ^ number);
        let size = match self.kind {
            Kind::Json(size) | Kind::Noise(size) => size,
            Kind::NhsMix if number % 101 == 100 => random.usize(500_000..=1_500_000),
            Kind::NhsMix => random.usize(1_000..=100_000),
        };
        let (opening, closing): (&[u8], &[u8]) = match self.kind {
            Kind::Noise(_) => (b"", b""),
            _ => (JSON_OPENING, JSON_CLOSING),
        };
        let start = random.usize(..POOL_BYTES - size);
        let filling = &self.pool[start..][..size - opening.len() - closing.len()];
        Value([opening, filling, closing])
    }
}

pub struct Value([&'static [u8]; 3]);

impl Value {
    pub fn size(&self) -> usize {
        self.0.iter().map(|part| part.len()).sum()
    }

    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        for part in self.0 {
            buffer.extend_from_slice(part);
        }
    }

    /// Whether `body` is this value byte for byte, but for the two fields that CouchDB puts first.
    pub fn is(&self, body: &[u8]) -> bool {
        let [opening, filling, closing] = self.0;
        let rest = if body.starts_with(br#"{"_id":"#) {
            let after_id_and_rev = body.trim_ascii_end().splitn(3, |&byte| byte == b',').nth(2);
            after_id_and_rev.and_then(|rest| rest.strip_prefix(&JSON_OPENING[1..]))
        } else {
            body.strip_prefix(opening)
        };
        rest.and_then(|rest| rest.strip_suffix(closing)) == Some(filling)
    }
}

/// Order records. With single quotes any slice of them is a JSON string, which compresses like
/// JSON records and yet costs a store that parses its values as little as possible.
fn orders() -> Vec<u8> {
    let mut random = Rng::with_seed(0);
    let words: Vec<String> =
        (0..4096).map(|_| (0..random.usize(4..10)).map(|_| random.lowercase()).collect()).collect();
    let mut text = Vec::with_capacity(POOL_BYTES + 1024);
    while text.len() < POOL_BYTES {
        // As in real text, a few words are common and most are rare.
        let [name, city, item, note] = [(); 4].map(|()| {
            let rarity = random.usize(1..=12);
            &words[random.usize(..1 << rarity)]
        });
        write!(
            text,
            "{{'id':'{:012x}','customer':'{name}','email':'{name}@example.org','city':'{city}',\
             'item':'{item}','quantity':{},'price':{}.{:02},'placed':'2026-{:02}-{:02}T{:02}:{:02}:00Z',\
             'status':'{}','note':'{note}'}},",
            random.u64(..1 << 48),
            random.u8(1..10),
            random.u16(1..500),
            random.u8(..100),
            random.u8(1..=12),
            random.u8(1..=28),
            random.u8(..24),
            random.u8(..60),
            ["new", "paid", "shipped", "returned"][random.usize(..4)],
        )
        .expect("a vector takes every write");
    }
    text
}
