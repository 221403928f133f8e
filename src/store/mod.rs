//! Where objects live. Nothing outside this module knows which kind of store runs.
//!
//! Every store feeds the same [`ChangeLog`], in the daemon's data directory. Its contract:
//!
//! - Every acknowledged write to a hooked bucket is logged, marked to replicate, or else a
//!   [`Gap`](log::Event::Gap) is logged, which makes the daemon run a sync.
//! - Every applied object that changed something is logged without that mark.
//! - A write that a one-winner view hides is in the [`ConflictLog`] no later than the commit that hides it.

mod conflicts;
mod disk;
pub mod embedded;
mod error;
pub mod log;
mod parked;
pub mod postgres;
pub mod riak;
mod shelf;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub use conflicts::{Conflict, ConflictLog};
pub use disk::{Disk, blocking, decode, encode};
pub use error::{Result, StoreError};
pub use log::ChangeLog;
pub use parked::{Parked, ParkedItem, Parking, Tally};
pub use shelf::{Shelf, ShelfCounts};

use crate::{
    config::{Config, StoreConfig},
    finding::Finding,
    object::{Bucket, Content, Name, Object, ObjectId, Position, Sibling, Site},
};

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Starts replicating a bucket, durably, and logs a gap if it already holds objects. Safe to
    /// repeat. `accepted` names the risks that the operator has agreed to run.
    async fn hook(&self, bucket: &Bucket, accepted: &[String]) -> Result<()>;

    /// Stops replicating a bucket. What is already logged is still sent. Safe to repeat.
    async fn unhook(&self, bucket: &Bucket) -> Result<()>;

    /// The hooked buckets, sorted.
    async fn hooks(&self) -> Result<Vec<Bucket>>;

    /// Returns once every write acknowledged before the call is in the change log.
    async fn settle(&self) -> Result<()>;

    /// Merges a peer's objects without firing any hook, and returns once they are durable. They
    /// may be duplicates, in any order, with a key more than once. An error means that the call
    /// may succeed later; an object that cannot be applied is returned instead, and the rest go in.
    async fn apply(&self, origin: &Site, objects: Vec<Object>) -> Result<Vec<Refused>>;

    /// The current state of each key, in order, tombstones included. It may stop once it holds
    /// `max_bytes`, but answers at least one.
    async fn fetch(&self, ids: Vec<ObjectId>, max_bytes: usize) -> Result<Vec<Found>>;

    /// Every object in `buckets`, or in the whole store, tombstones included, in any order.
    async fn scan(&self, buckets: Option<Vec<Bucket>>) -> Result<Scan>;

    /// Writes as a local client would after reading the key, so the hook fires. `None` deletes.
    async fn put(&self, id: ObjectId, content: Option<Content>) -> Result<()>;

    /// What a local client would read: the winner, or all siblings where the bucket shows them.
    /// Empty if the key is missing, deleted or expired.
    async fn get(&self, id: ObjectId) -> Result<Vec<Sibling>>;

    /// Fails, with the cause and the mend, while the store cannot replicate. Called often.
    /// [`StoreError::Refused`] is a fault that does not keep this daemon from applying.
    async fn health(&self) -> Result<()>;

    /// Finishes the work in hand and stops the store's own tasks.
    async fn close(&self);

    /// The bucket as this store names it, where an operator may leave the type out.
    fn qualify(&self, bucket: Bucket) -> Bucket {
        bucket
    }

    /// A bucket's settings that should be the same at every site.
    async fn settings(&self, _bucket: &Bucket) -> Result<Settings> {
        Ok(Settings::new())
    }

    /// The buckets that were given settings, where the store keeps those for empty ones too.
    fn configured(&self) -> Vec<Bucket> {
        Vec::new()
    }

    /// Sets what [`Store::settings`] returned, where the store allows that.
    async fn configure(&self, _bucket: &Bucket, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// The store's own checks for `doctor`.
    async fn diagnose(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Figures for `stats` and `/metrics`, such as `tombstones`. It must not wait.
    fn gauges(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// A value's metadata as a client would see it.
    fn metadata(&self, content: &Content) -> Vec<(Name, Name)> {
        content.meta.clone()
    }

    /// Whether a key's entries are logged in the order of its writes, so that the last holds its state.
    fn logs_in_order(&self) -> bool {
        true
    }

    /// Hears, often, that a peer has applied this daemon's log up to `offset`. It must not wait.
    fn delivered(&self, _peer: &Site, _offset: u64) {}

    /// Where a site has several daemons, returns once the peer has applied what the others had to
    /// send at the time of the call.
    async fn others_delivered(&self, _peer: &Site) -> Result<()> {
        Ok(())
    }

    /// Whether this daemon runs the chores that only one of a site's daemons should.
    async fn leads(&self) -> bool {
        true
    }
}

pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Object(Object),
    Missing,
    /// The stored copy fails its checksum. Applying a peer's copy replaces it.
    Damaged(ObjectId),
}

pub struct Scan {
    /// The pages hold everything logged up to here. Where the store has no snapshots, they may
    /// hold later writes too.
    pub position: Position,
    /// About how many objects will come, for progress bars.
    pub estimate: Option<u64>,
    /// Pages of about a megabyte, read no faster than they are taken.
    pub pages: BoxStream<'static, Result<Vec<Found>>>,
}

/// An object that the store cannot apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    pub object: Object,
    pub reason: String,
    /// It waits for something that an operator will add, such as a column, so the daemon retries it.
    pub waiting: bool,
}

/// What the daemon keeps in its data directory for any kind of store.
#[derive(Clone)]
pub struct Local {
    pub config: Arc<Config>,
    pub disk: Disk,
    pub log: Arc<ChangeLog>,
    pub conflicts: Arc<ConflictLog>,
    pub parking: Arc<Parking>,
}

impl Local {
    /// Opens the data directory, and a new epoch in its log. Blocks.
    pub fn open(config: Arc<Config>) -> Result<Self> {
        let disk = Disk::open(&config)?;
        Ok(Self {
            log: Arc::new(ChangeLog::open(&disk)?),
            conflicts: Arc::new(ConflictLog::open(&disk, config.conflicts.max_size.0)?),
            parking: Arc::new(Parking::open(&disk, config.parked.max_size.0)?),
            config,
            disk,
        })
    }
}

pub struct Opened {
    pub store: Arc<dyn Store>,
    /// The same store, if clients reach it through this daemon.
    pub embedded: Option<Arc<embedded::Embedded>>,
}

/// Opens the configured store. One that is a server of its own need not be up yet.
pub async fn open(local: &Local) -> Result<Opened> {
    let (store, embedded): (Arc<dyn Store>, _) = match &local.config.store {
        StoreConfig::Embedded(config) => {
            let store = embedded::open(local, config).await?;
            (store.clone(), Some(store))
        }
        StoreConfig::Riak(config) => (riak::open(local, config).await?, None),
        StoreConfig::Postgres(config) => (postgres::open(local, config).await?, None),
    };
    Ok(Opened { store, embedded })
}
