//! Bucket properties.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{keys, tables::Tables};
use crate::{
    object::Bucket,
    store::{Result, Settings, StoreError, decode},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    pub policy: Policy,
    /// Riak's properties that mean nothing on one node, as JSON, kept for clients to read back.
    pub inert: BTreeMap<String, String>,
}

/// The properties that bear on reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub hooked: bool,
    /// Whether readers see all siblings, or one winner.
    pub allow_mult: bool,
    /// How long a value written here lives.
    pub ttl: Option<Duration>,
}

impl Properties {
    pub fn initial(bucket: &Bucket) -> Self {
        Self {
            policy: Policy { hooked: false, allow_mult: bucket.is_typed(), ttl: None },
            inert: BTreeMap::new(),
        }
    }
}

impl Policy {
    /// Reads a time to live such as `90s` or `7days`. `never` and zero mean none.
    pub fn parse_ttl(text: &str) -> Option<Option<Duration>> {
        if text == "never" {
            return Some(None);
        }
        let ttl = humantime::parse_duration(text).ok()?;
        Some(Some(ttl).filter(|ttl| !ttl.is_zero()))
    }

    pub fn settings(&self) -> Settings {
        let ttl = self.ttl.map(humantime::format_duration);
        let ttl = ttl.map_or("never".into(), |ttl| ttl.to_string());
        [("allow_mult".into(), self.allow_mult.to_string()), ("ttl".into(), ttl)].into()
    }

    pub(super) fn configure(&mut self, settings: &Settings) -> Result<()> {
        for (name, value) in settings {
            let set = match name.as_str() {
                "allow_mult" => value.parse().ok().map(|allow| self.allow_mult = allow),
                "ttl" => Self::parse_ttl(value).map(|ttl| self.ttl = ttl),
                _ => None,
            };
            set.ok_or_else(|| {
                StoreError::Refused(format!(
                    "a bucket cannot have {name:?} = {value:?}; it takes allow_mult (true or false) and ttl (such as 90s, or never)"
                ))
            })?;
        }
        Ok(())
    }
}

/// The properties of every bucket that has any set, as they are on disk.
pub struct Buckets(RwLock<HashMap<Bucket, Properties>>);

impl Buckets {
    pub fn load(tables: &Tables) -> Result<Self> {
        let stored = tables.buckets.iter().map(|guard| {
            let (key, properties) = guard.into_inner()?;
            Ok((keys::to_object(&key).bucket, decode(&properties)?))
        });
        Ok(Self(RwLock::new(stored.collect::<Result<_>>()?)))
    }

    pub fn properties(&self, bucket: &Bucket) -> Properties {
        let set = self.0.read().get(bucket).cloned();
        set.unwrap_or_else(|| Properties::initial(bucket))
    }

    pub fn policy(&self, bucket: &Bucket) -> Policy {
        let set = self.0.read().get(bucket).map(|set| set.policy);
        set.unwrap_or_else(|| Properties::initial(bucket).policy)
    }

    pub fn hooked(&self) -> Vec<Bucket> {
        let buckets = self.0.read();
        let hooked = buckets.iter().filter(|(_, set)| set.policy.hooked);
        let mut hooked: Vec<Bucket> = hooked.map(|(bucket, _)| bucket.clone()).collect();
        hooked.sort();
        hooked
    }

    pub fn configured(&self) -> Vec<Bucket> {
        self.0.read().keys().cloned().collect()
    }

    pub fn set(&self, bucket: Bucket, properties: Properties) {
        self.0.write().insert(bucket, properties);
    }
}
