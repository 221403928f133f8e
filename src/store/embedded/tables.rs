//! The store's keyspaces, and reading objects from them.

use std::{
    collections::BTreeSet,
    io::ErrorKind,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use fjall::{
    CompressionType, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, LsmError, Slice,
    compaction::Leveled,
    config::{
        BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
        HashRatioPolicy, PartitioningPolicy, PinningPolicy, RestartIntervalPolicy,
    },
};
use parking_lot::Mutex;

use super::{
    keys,
    leases::Leases,
    moments::Moments,
    record,
    steps::{self, Step},
};
use crate::{
    object::ObjectId,
    store::{Disk, Found, Result, StoreError},
};

/// Up to three of each are in memory when flushing falls behind.
const OBJECTS_MEMTABLE_BYTES: u64 = 12 << 20;
const PIECES_MEMTABLE_BYTES: u64 = 6 << 20;
/// Records from this size up are written once, beside the tree, and compactions move only keys.
pub const SEPARATE_FROM_BYTES: u32 = 256;
/// Levels are sized in tables. A flush holds few keys, so large tables would be rewritten often.
const TABLE_BYTES: u64 = 3 << 20;
const FLUSHES_PER_COMPACTION: u8 = 8;
const MAX_DAMAGED_LISTED: usize = 10_000;

pub struct Tables {
    pub disk: Disk,
    /// An object's key to its [record].
    pub objects: Keyspace,
    /// The pieces of [large](super::large) values.
    pub pieces: Keyspace,
    /// Secondary [indexes](super::index).
    pub index: Keyspace,
    /// A time, then the key of an object that has a value expiring then.
    pub expiry: Keyspace,
    /// A bucket's key to its properties, for those that have any set.
    pub buckets: Keyspace,
    /// A bucket's key to how many keys it has, tombstones included.
    pub sizes: Keyspace,
    /// About how much has been overwritten since space was last [reclaimed](super::reclaim).
    pub superseded_bytes: AtomicU64,
    pub leases: Mutex<Leases>,
    pub moments: Moments,
    /// Found damaged since the start, and not yet replaced.
    pub damaged: Mutex<BTreeSet<ObjectId>>,
}

impl Tables {
    pub fn open(disk: &Disk) -> Result<Self> {
        let separated = |name, memtable_bytes| disk.db.keyspace(name, || options(memtable_bytes));
        Ok(Self {
            objects: separated("objects", OBJECTS_MEMTABLE_BYTES)?,
            pieces: separated("pieces", PIECES_MEMTABLE_BYTES)?,
            index: disk.keyspace("index")?,
            expiry: disk.keyspace("expiry")?,
            buckets: disk.keyspace("buckets")?,
            sizes: disk.keyspace("sizes")?,
            superseded_bytes: AtomicU64::new(0),
            leases: Mutex::default(),
            moments: Moments::default(),
            damaged: Mutex::default(),
            disk: disk.clone(),
        })
    }

    /// The latest state of a key. Large values are left as references.
    pub fn load(&self, id: &ObjectId, key: &[u8]) -> Result<Found> {
        self.interpret(id, key, self.objects.get(key))
    }

    /// The same, for one step of an iterator over `objects`.
    pub fn load_next(&self, step: Step) -> Result<Found> {
        let (key, read) = steps::read(step)?;
        self.interpret(&keys::to_object(&key), &key, read)
    }

    fn interpret(
        &self,
        id: &ObjectId,
        key: &[u8],
        read: fjall::Result<Option<Slice>>,
    ) -> Result<Found> {
        let object = match read {
            Ok(None) => return Ok(Found::Missing),
            Ok(Some(record)) => record::decode(id, key, &record),
            Err(error) if is_damage(&error) => None,
            Err(error) => return Err(error.into()),
        };
        Ok(object.map_or_else(
            || {
                self.report_damage(id);
                Found::Damaged(id.clone())
            },
            Found::Object,
        ))
    }

    pub fn report_damage(&self, id: &ObjectId) -> StoreError {
        let error = StoreError::Damaged(Box::new(id.clone()));
        let mut damaged = self.damaged.lock();
        if damaged.len() < MAX_DAMAGED_LISTED && damaged.insert(id.clone()) {
            tracing::error!("{error}");
        }
        error
    }
}

/// Holds the writer back while two full memtables await flushing. The database's own brake lets
/// four pile up, and then sleeps 100 ms at a time.
pub fn let_flushing_catch_up(keyspace: &Keyspace) {
    // A flush that has failed never ends, and the next commit must report that.
    let give_up = Instant::now() + Duration::from_secs(2);
    while keyspace.sealed_memtable_count() >= 2 && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn is_damage(error: &fjall::Error) -> bool {
    match error {
        fjall::Error::Storage(LsmError::Io(error)) => error.kind() == ErrorKind::UnexpectedEof,
        fjall::Error::Storage(error) => matches!(
            error,
            LsmError::ChecksumMismatch { .. }
                | LsmError::Decompress(_)
                | LsmError::InvalidHeader(_)
                | LsmError::InvalidTag(_)
                | LsmError::InvalidTrailer
        ),
        _ => false,
    }
}

fn options(memtable_bytes: u64) -> KeyspaceCreateOptions {
    let separation = KvSeparationOptions::default()
        .separation_threshold(SEPARATE_FROM_BYTES)
        // No file is ever rewritten: see `reclaim`.
        .age_cutoff(0.0)
        .compression(CompressionType::None);
    let bloom = FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(10.0));
    KeyspaceCreateOptions::default()
        .max_memtable_size(memtable_bytes)
        .with_kv_separation(Some(separation))
        .compaction_strategy(Arc::new(
            Leveled::default()
                .with_table_target_size(TABLE_BYTES)
                .with_l0_threshold(FLUSHES_PER_COMPACTION),
        ))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
        // A look-up goes straight to its place in a block, and decodes few other keys there.
        .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
        .data_block_restart_interval_policy(RestartIntervalPolicy::all(4))
        // Every write first looks its key up, so filters must never be pushed out of the cache.
        .filter_policy(FilterPolicy::all(bloom))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(false))
        .index_block_pinning_policy(PinningPolicy::all(true))
}
