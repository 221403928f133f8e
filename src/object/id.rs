//! Where an object lives.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Name;

/// The longest key, bucket name or bucket type that a client may write.
pub const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bucket {
    /// The bucket type, or PostgreSQL's schema. Empty for an untyped bucket.
    #[serde(rename = "type", default)]
    pub kind: Name,
    #[serde(rename = "bucket")]
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub bucket: Bucket,
    pub key: Name,
}

impl Bucket {
    /// As in Riak, the type `default` means no type.
    pub fn new(kind: impl AsRef<[u8]>, name: impl AsRef<[u8]>) -> Self {
        let kind = if kind.as_ref() == b"default" { Name::default() } else { Name::new(kind) };
        Self { kind, name: Name::new(name) }
    }

    pub fn untyped(name: impl AsRef<[u8]>) -> Self {
        Self::new("", name)
    }

    pub fn is_typed(&self) -> bool {
        !self.kind.is_empty()
    }

    pub fn key(&self, key: impl AsRef<[u8]>) -> ObjectId {
        ObjectId { bucket: self.clone(), key: Name::new(key) }
    }
}

impl ObjectId {
    pub fn size(&self) -> usize {
        self.bucket.kind.len() + self.bucket.name.len() + self.key.len()
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_typed() {
            write!(f, "{}/", self.kind)?;
        }
        write!(f, "{}", self.name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.bucket, self.key)
    }
}
