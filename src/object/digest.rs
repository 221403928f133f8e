//! Hashes that are the same at every site and in every release.

use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::{Content, Object, ObjectId};

/// Hashes a series of fields. Each seeds the next, so their boundaries count.
#[derive(Clone, Copy)]
struct Chain(u64);

impl Chain {
    fn bytes(self, field: &[u8]) -> Self {
        Self(xxh3_64_with_seed(field, self.0))
    }

    fn number(self, field: u64) -> Self {
        self.bytes(&field.to_le_bytes())
    }

    fn content(self, content: &Content) -> Self {
        let described =
            content.meta.iter().fold(self, |chain, (name, value)| chain.bytes(name).bytes(value));
        // Seeding a long input is slow, so the value is hashed alone first.
        described
            .bytes(&content.content_type)
            .bytes(&xxh3_128_with_seed(&content.value, 0).to_le_bytes())
    }
}

impl ObjectId {
    pub fn digest(&self) -> u64 {
        Chain(0).bytes(&self.bucket.kind).bytes(&self.bucket.name).bytes(&self.key).0
    }
}

impl Object {
    /// Covers the key, the version and the actual contents. A sibling that expires counts by its
    /// version alone, so that the digest does not depend on whose clock has reached that time.
    pub fn digest(&self) -> u64 {
        let entries = self.clock.entries().iter();
        let versioned = entries.fold(Chain(self.id.digest()), |chain, entry| {
            chain.bytes(&entry.actor).number(entry.counter)
        });
        let siblings = self.siblings.iter().map(|sibling| {
            let timed = versioned.number(sibling.time_us);
            let dotted = sibling
                .dot
                .as_ref()
                .map_or(timed, |dot| timed.bytes(&dot.actor).number(dot.counter));
            match sibling.expires_us {
                Some(expiry_us) => dotted.number(expiry_us).0,
                // Riak encodes equal data types differently after a merge, so only their version counts.
                None if sibling.dot.is_none()
                    && sibling.content.content_type.starts_with(b"application/riak_") =>
                {
                    dotted.0
                }
                None => dotted.number(sibling.deleted.into()).content(&sibling.content).0,
            }
        });
        siblings.fold(versioned.0, u64::wrapping_add)
    }
}
