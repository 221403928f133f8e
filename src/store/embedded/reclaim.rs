//! Giving back the disk space of values that were overwritten, deleted or have expired.
//!
//! The database drops a file of values once a compaction shows that nothing refers to it. It can
//! also move the survivors out of a mostly dead file, but that is switched off: with scattered
//! keys it hardly ever does, and one damaged value in such a file would stop all writes for good.
//! So when most of a keyspace is dead, what lives in it is written afresh here.

use std::{
    ops::Bound,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fjall::{Keyspace, Slice};

use super::{
    steps,
    tables::{SEPARATE_FROM_BYTES, Tables, is_damage, let_flushing_catch_up},
    writer::Writer,
};
use crate::store::{Disk, Result, blocking};

const INTERVAL: Duration = Duration::from_secs(2);
const MIN_DEAD_BYTES: u64 = 32 << 20;
/// Clients' writes wait for one step at most.
const STEP_BYTES: usize = 256 << 10;
/// A generous size for an entry in the tree, which a compaction needs room to copy.
const ENTRY_BYTES: u64 = 320;

pub async fn run(tables: Arc<Tables>, writer: Arc<Writer>) {
    let keyspaces = [&tables.objects, &tables.pieces];
    let known_dead = keyspaces.map(Keyspace::fragmented_blob_bytes).iter().sum();
    tables.superseded_bytes.fetch_add(known_dead, Ordering::Relaxed);
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = writer.lead(|group| group.committer.remove_retired()).await {
            tracing::debug!("old large values cannot be removed: {error}");
        }
        // A pass costs in proportion to the store, so it waits for as much change.
        let stored: u64 = keyspaces.map(Keyspace::disk_space).iter().sum();
        if tables.superseded_bytes.load(Ordering::Relaxed) < MIN_DEAD_BYTES.max(stored / 4) {
            continue;
        }
        tables.superseded_bytes.store(0, Ordering::Relaxed);
        for keyspace in keyspaces {
            if let Err(error) = reclaim(&tables.disk, keyspace, &writer).await {
                tracing::warn!("cannot free the space of old values: {error}");
            }
        }
    }
}

async fn reclaim(disk: &Disk, keyspace: &Keyspace, writer: &Writer) -> Result<()> {
    compact(disk, keyspace).await?;
    let dead = keyspace.fragmented_blob_bytes();
    let live = keyspace.disk_space().saturating_sub(dead);
    if dead < live.max(MIN_DEAD_BYTES) {
        return Ok(());
    }
    // It must never be what fills the disk.
    disk.ensure_room(2 * live)?;
    let mut from = Some(Bound::Unbounded);
    while let Some(start) = from {
        let (disk, keyspace) = (disk.clone(), keyspace.clone());
        let last = writer.lead(move |_| rewrite_some(&disk, &keyspace, start)).await?;
        from = last.map(Bound::Excluded);
    }
    compact(disk, keyspace).await
}

async fn compact(disk: &Disk, keyspace: &Keyspace) -> Result<()> {
    disk.ensure_room(keyspace.disk_space().min(keyspace.approximate_len() as u64 * ENTRY_BYTES))?;
    let (disk, keyspace) = (disk.clone(), keyspace.clone());
    blocking(move || {
        disk.flush(&keyspace)?;
        // The first finds the dead files, and the second drops them.
        keyspace.major_compact()?;
        keyspace.major_compact()?;
        // Dropped files are deleted only when a later write is flushed.
        disk.flush(&keyspace)
    })
    .await
}

/// Returns the last key that it reached. On the writer's thread, so no record changes meanwhile.
fn rewrite_some(disk: &Disk, keyspace: &Keyspace, from: Bound<Slice>) -> Result<Option<Slice>> {
    disk.ensure_room(STEP_BYTES as u64)?;
    let (mut batch, mut bytes, mut last) = (disk.db.batch(), 0, None);
    for step in steps::over(keyspace, &disk.db.snapshot(), (from, Bound::Unbounded)) {
        match steps::read(step)? {
            (key, Ok(Some(record))) => {
                bytes += key.len() + record.len();
                if record.len() >= SEPARATE_FROM_BYTES as usize {
                    batch.insert(keyspace, key.clone(), record);
                }
                last = Some(key);
            }
            (_, Err(error)) if !is_damage(&error) => return Err(error.into()),
            // It keeps its file until it is repaired.
            (key, _) => last = Some(key),
        }
        if bytes >= STEP_BYTES {
            break;
        }
    }
    let_flushing_catch_up(keyspace);
    // No fsync: the old copies stay until these have been flushed.
    batch.commit()?;
    Ok(last)
}
