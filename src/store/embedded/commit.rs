//! Writing a group of changes, with all that is derived from them, in one atomic commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use fjall::{OwnedWriteBatch, Slice};

use super::{
    buckets::{Buckets, Properties},
    index, keys,
    large::{self, Detached, Reader},
    pending::{Pending, Slot},
    record,
    retired::{RETIRED, Retired},
    steps,
    tables::{Tables, let_flushing_catch_up},
};
use crate::{
    clock::now_us,
    object::{Bucket, Object, ObjectId},
    store::{Conflict, Found, Local, Result, StoreError, decode, encode, log::Keep},
};

const TOMBSTONES: &str = "embedded.tombstones";
/// The keys whose large values are being written. After a crash their spare pieces are removed.
const STAGING: &str = "embedded.staging";
const MAX_SCRATCH_BYTES: usize = 4 << 20;

pub struct Committer {
    local: Local,
    tables: Arc<Tables>,
    buckets: Arc<Buckets>,
    pub tombstones: Arc<AtomicU64>,
    /// Nothing expires before this.
    pub next_expiry_us: Option<u64>,
    retired: Retired,
    scratch: Vec<u8>,
}

impl Committer {
    pub fn open(local: &Local, tables: Arc<Tables>, buckets: Arc<Buckets>) -> Result<Self> {
        let tombstones = local.disk.load(TOMBSTONES)?.unwrap_or(0);
        let mut batch = local.disk.db.batch();
        let listed = [local.disk.load::<Vec<ObjectId>>(STAGING)?, local.disk.load(RETIRED)?];
        for id in listed.into_iter().flatten().flatten() {
            let object = match tables.load(&id, &keys::of_object(&id))? {
                Found::Object(object) => object,
                Found::Missing | Found::Damaged(_) => Object::empty(id),
            };
            large::prune(&tables, &mut batch, &object)?;
        }
        local.disk.commit(batch)?;
        Ok(Self {
            local: local.clone(),
            tables,
            buckets,
            tombstones: Arc::new(AtomicU64::new(tombstones)),
            next_expiry_us: Some(0),
            retired: Retired::default(),
            scratch: Vec::new(),
        })
    }

    pub fn commit(&mut self, pending: Pending) -> Result<()> {
        if pending.slots.is_empty() && pending.expired.is_empty() {
            return Ok(());
        }
        let (tables, disk) = (self.tables.clone(), self.local.disk.clone());
        // Everything is written twice: to the journal, and then to its table.
        disk.ensure_room(2 * pending.bytes as u64)?;
        self.record_conflicts(pending.conflicts, &pending.detached)?;
        self.store_large_values(&pending.slots, pending.detached)?;

        let mut batch = OwnedWriteBatch::with_capacity(disk.db.clone(), pending.slots.len() + 4);
        for entry in pending.expired {
            batch.remove(&tables.expiry, entry);
        }
        let old_tombstones = self.tombstones.load(Ordering::Relaxed);
        let (mut tombstones, mut new_keys) = (old_tombstones, BTreeMap::<&Bucket, u64>::new());
        for (key, slot) in &pending.slots {
            let (stored, object) = (slot.stored.as_deref(), &*slot.object);
            let record = record::encode(key, object, &mut self.scratch);
            batch.insert(&tables.objects, key.clone(), record);
            self.update_index(&mut batch, slot)?;
            self.update_expiry(&mut batch, key, slot);
            if slot.damaged {
                large::prune(&tables, &mut batch, object)?;
            }
            tombstones += u64::from(is_tombstone(object));
            tombstones = tombstones.saturating_sub(stored.is_some_and(is_tombstone).into());
            if stored.is_none() && !slot.damaged {
                *new_keys.entry(&object.id.bucket).or_default() += 1;
            }
        }
        self.scratch.clear();
        self.scratch.shrink_to(MAX_SCRATCH_BYTES);
        for (bucket, added) in new_keys {
            let size = encode(&(size_of_bucket(&tables, bucket)? + added));
            batch.insert(&tables.sizes, keys::of_bucket(bucket), size);
        }
        if tombstones != old_tombstones {
            disk.stage(&mut batch, TOMBSTONES, &tombstones);
        }

        let superseded = || pending.slots.values().filter_map(|slot| slot.stored.as_deref());
        if superseded().any(large::any_in) {
            self.retired.stage(&tables, &mut batch, superseded().filter(|old| large::any_in(old)));
        }

        let_flushing_catch_up(&tables.objects);
        self.local.log.append(batch, pending.entries, Keep::Keys)?;
        self.tombstones.store(tombstones, Ordering::Relaxed);
        let mut damaged = tables.damaged.lock();
        for slot in pending.slots.values() {
            damaged.remove(&slot.object.id);
            self.retired.note(&tables, slot.stored.as_deref(), &slot.object);
        }
        let bytes: usize = superseded().map(Object::size).sum();
        tables.superseded_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(())
    }

    /// No group may be pending.
    pub fn remove_retired(&mut self) -> Result<()> {
        self.retired.remove_unread(&self.tables)
    }

    /// Changes a bucket's properties. No group may be pending.
    pub fn configure(
        &mut self,
        bucket: Bucket,
        edit: impl FnOnce(&mut Properties) -> Result<()>,
    ) -> Result<()> {
        let old = self.buckets.properties(&bucket);
        let mut new = old.clone();
        edit(&mut new)?;
        if new == old {
            return Ok(());
        }
        self.local.disk.ensure_room(0)?;
        if old.policy.allow_mult && !new.policy.allow_mult {
            self.record_siblings_as_conflicts(&bucket)?;
        }
        let mut batch = self.local.disk.db.batch();
        batch.insert(&self.tables.buckets, keys::of_bucket(&bucket), encode(&new));
        let holds_unsent =
            new.policy.hooked && !old.policy.hooked && size_of_bucket(&self.tables, &bucket)? > 0;
        // The gap starts a sync at once, which must find the bucket among the hooks.
        self.buckets.set(bucket.clone(), new);
        let committed = if holds_unsent {
            self.local.log.append_gap(batch, Some(bucket.clone()))
        } else {
            self.local.disk.commit(batch)
        };
        committed.inspect_err(|_| self.buckets.set(bucket, old))
    }

    /// The first entries of the expiry table that are due, with the keys that they name.
    pub fn expiring(&mut self, now_us: u64, limit: usize) -> Result<Vec<(Slice, ObjectId)>> {
        // Starting here passes over the entries that were removed, which stay until a compaction.
        let from = self.next_expiry_us.unwrap_or(u64::MAX).to_be_bytes();
        let (mut due, mut first_us) = (Vec::new(), None);
        for guard in self.tables.expiry.range(from..).take(limit) {
            let entry = guard.key()?;
            let (time, key) = entry.split_first_chunk().unwrap_or((&[0; 8], &[]));
            let (expiry_us, id) = (u64::from_be_bytes(*time), keys::to_object(key));
            first_us.get_or_insert(expiry_us);
            if expiry_us > now_us {
                break;
            }
            due.push((entry, id));
        }
        self.next_expiry_us = first_us;
        Ok(due)
    }

    /// The siblings that a bucket is about to hide could otherwise be overwritten unseen.
    fn record_siblings_as_conflicts(&self, bucket: &Bucket) -> Result<()> {
        let (mut conflicts, mut bytes) = (Vec::new(), 0);
        let range = steps::with_prefix(&keys::of_bucket(bucket));
        let all = steps::over(&self.tables.objects, &self.local.disk.db.snapshot(), range);
        for step in all {
            if let Found::Object(object) = self.tables.load_next(step)?
                && object.siblings.len() > 1
            {
                conflicts.extend(Conflict::between(&[], &object, now_us()));
                bytes += large::full_size(&object);
            }
            if bytes > MAX_SCRATCH_BYTES {
                self.record_conflicts(std::mem::take(&mut conflicts), &Detached::new())?;
                bytes = 0;
            }
        }
        self.record_conflicts(conflicts, &Detached::new())
    }

    fn record_conflicts(&self, conflicts: Vec<Conflict>, detached: &Detached) -> Result<()> {
        let mut whole = Vec::with_capacity(conflicts.len());
        for mut conflict in conflicts {
            let read = |reference| match detached.get(&reference) {
                Some(value) => Ok(value.clone()),
                None => Reader::now(&self.tables).value(&conflict.id, reference),
            };
            match large::attach(&mut conflict.loser.content, read) {
                Ok(()) => whole.push(conflict),
                // Reading it has reported that, and there is nothing left to keep.
                Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.local.conflicts.record(whole)
    }

    fn store_large_values(&self, slots: &BTreeMap<Slice, Slot>, detached: Detached) -> Result<()> {
        if detached.is_empty() {
            return Ok(());
        }
        let new = slots.values().flat_map(|slot| {
            let references = slot.new_references();
            references.map(|reference| (&slot.object.id, reference))
        });
        let (ids, references): (Vec<_>, Vec<_>) = new.unzip();
        self.local.disk.save_lazily(STAGING, &ids)?;
        for (id, reference) in ids.into_iter().zip(references) {
            large::store(&self.tables, id, reference, &detached[&reference])?;
        }
        Ok(())
    }

    fn update_index(&self, batch: &mut OwnedWriteBatch, slot: &Slot) -> Result<()> {
        let (table, id) = (&self.tables.index, &slot.object.id);
        let mut old = slot.stored.as_deref().map(index::entries).unwrap_or_default();
        if slot.damaged && slot.stored.is_none() {
            // Only the index itself still knows what the lost record put in it.
            for guard in table.prefix(keys::of_bucket(&id.bucket)) {
                let entry = guard.key()?;
                if index::parse_entry(&entry).1 == id.key {
                    old.insert(entry.to_vec(), index::Validity::default());
                }
            }
        }
        for (entry, validity) in index::entries(&slot.object) {
            if old.remove(&entry) != Some(validity) {
                batch.insert(table, entry, encode(&validity));
            }
        }
        old.into_keys().for_each(|entry| batch.remove(table, entry));
        Ok(())
    }

    fn update_expiry(&mut self, batch: &mut OwnedWriteBatch, key: &[u8], slot: &Slot) {
        let times = |object: &Object| -> BTreeSet<u64> {
            let values = object.siblings.iter().filter(|sibling| !sibling.deleted);
            values.filter_map(|sibling| sibling.expires_us).collect()
        };
        let old = slot.stored.as_deref().map(times).unwrap_or_default();
        let new = times(&slot.object);
        let entry = |expiry_us: &u64| [&expiry_us.to_be_bytes(), key].concat();
        for expiry_us in old.difference(&new) {
            batch.remove(&self.tables.expiry, entry(expiry_us));
        }
        for expiry_us in new.difference(&old) {
            batch.insert(&self.tables.expiry, entry(expiry_us), []);
            let next_us = self.next_expiry_us.get_or_insert(*expiry_us);
            *next_us = *expiry_us.min(next_us);
        }
    }
}

pub fn size_of_bucket(tables: &Tables, bucket: &Bucket) -> Result<u64> {
    let size = tables.sizes.get(keys::of_bucket(bucket))?;
    size.map_or(Ok(0), |size| decode(&size))
}

fn is_tombstone(object: &Object) -> bool {
    object.siblings.iter().all(|sibling| sibling.deleted)
}
