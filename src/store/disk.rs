//! The data directory: one fjall database, so that one commit can span objects, log and state.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Result, StoreError};
use crate::config::Config;

/// The version of everything in the data directory.
const FORMAT: u32 = 1;
const CACHE_BYTES: u64 = 16 << 20;
/// Journals are replayed at start, so this bounds the time a restart takes.
const MAX_JOURNAL_BYTES: u64 = 128 << 20;
/// Twice as many as that size leads to.
const MAX_JOURNALS: usize = 8;
/// With only two, one of them spins for as long as the other compacts.
const WORKER_THREADS: usize = 4;
const SMALL_MEMTABLE_BYTES: u64 = 4 << 20;

/// Calls that touch the database block, for as long as another thread's fsync.
#[derive(Clone)]
pub struct Disk {
    pub db: Database,
    state: Keyspace,
    path: PathBuf,
    reserve_bytes: u64,
}

/// Whose data this is.
#[derive(Serialize, Deserialize)]
struct Owner {
    store_kind: String,
}

impl Disk {
    pub(super) fn open(config: &Config) -> Result<Self> {
        let path = config.data_dir.to_path_buf();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let db = Database::builder(path.join("db"))
            .cache_size(CACHE_BYTES)
            .worker_threads(WORKER_THREADS)
            .max_journaling_size(MAX_JOURNAL_BYTES)
            .journal_compression(CompressionType::None)
            .open()?;
        let state = small_keyspace(&db, "state")?;
        let disk = Self { db, state, path, reserve_bytes: config.limits.disk_reserve.0 };
        disk.claim(config.store.kind())?;
        Ok(disk)
    }

    fn claim(&self, store_kind: &str) -> Result<()> {
        let format = self.load("format")?.unwrap_or(FORMAT);
        if format != FORMAT {
            return Err(StoreError::Refused(format!(
                "it has format {format} and this rabld reads format {FORMAT}; run the release that wrote it, or a later one"
            )));
        }
        let owner = self.load("owner")?.unwrap_or(Owner { store_kind: store_kind.into() });
        if owner.store_kind != store_kind {
            return Err(StoreError::Refused(format!(
                "it belongs to a store of kind {:?}, not {store_kind:?}; set a different data_dir",
                owner.store_kind
            )));
        }
        let mut batch = self.db.batch();
        self.stage(&mut batch, "format", &format);
        self.stage(&mut batch, "owner", &owner);
        self.commit(batch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A keyspace for bookkeeping, which keeps little in memory.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        small_keyspace(&self.db, name)
    }

    /// Reads a small named record, such as a cursor.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.state.get(name)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Adds a named record to a batch.
    pub fn stage(&self, batch: &mut OwnedWriteBatch, name: &str, record: &impl Serialize) {
        batch.insert(&self.state, name, encode(record));
    }

    /// Writes a named record durably.
    pub fn save(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let mut batch = self.db.batch();
        self.stage(&mut batch, name, record);
        self.commit(batch)
    }

    /// Writes a named record that outlives the process at once, and the machine from the next commit.
    pub fn save_lazily(&self, name: &str, record: &impl Serialize) -> Result<()> {
        Ok(self.state.insert(name, encode(record))?)
    }

    /// Commits atomically, and returns once the batch is on disk.
    pub fn commit(&self, batch: OwnedWriteBatch) -> Result<()> {
        Ok(batch.durability(Some(PersistMode::SyncData)).commit()?)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let stats = rustix::fs::statvfs(&self.path).map_err(std::io::Error::from)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// Refuses a write that would eat into the room that flushes and compactions need.
    pub fn ensure_room(&self, bytes: u64) -> Result<()> {
        if self.free_bytes()? < self.reserve_bytes.saturating_add(bytes) {
            Err(StoreError::Full)
        } else {
            Ok(())
        }
    }

    /// fjall keeps a journal until each keyspace's files hold a later write. One that has gone
    /// idle after a compaction dropped its last tombstones would keep every journal for good.
    pub fn shed_journals(&self) -> Result<()> {
        if self.db.journal_count() > MAX_JOURNALS {
            for name in self.db.list_keyspace_names() {
                touch(&self.keyspace(&name)?)?.rotate_memtable()?;
            }
        }
        Ok(())
    }

    /// Flushes a keyspace, even an idle one. fjall's own wait for that never ends if the flush fails.
    pub(super) fn flush(&self, keyspace: &Keyspace) -> Result<()> {
        touch(keyspace)?.rotate_memtable()?;
        while keyspace.sealed_memtable_count() > 0 {
            if self.needs_reopening() {
                return Err(fjall::Error::Poisoned.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// After a failed write fjall takes no more until it is opened again.
    pub fn needs_reopening(&self) -> bool {
        matches!(self.db.persist(PersistMode::Buffer), Err(fjall::Error::Poisoned))
    }
}

/// Writes to a keyspace, and changes nothing.
fn touch(keyspace: &Keyspace) -> Result<&Keyspace> {
    const UNUSED_KEY: [u8; 1] = [0];
    keyspace.remove(UNUSED_KEY)?;
    Ok(keyspace)
}

fn small_keyspace(db: &Database, name: &str) -> Result<Keyspace> {
    Ok(db.keyspace(name, || {
        KeyspaceCreateOptions::default().max_memtable_size(SMALL_MEMTABLE_BYTES)
    })?)
}

/// A record as the data directory stores it.
pub fn encode(record: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(record).expect("our records always serialise")
}

/// Reads the record at the start of `bytes`.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        StoreError::Unavailable(format!("a record in the data directory is unreadable: {error}"))
    })
}

/// Runs disk or heavy work off the async threads, where broker heartbeats run.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}
