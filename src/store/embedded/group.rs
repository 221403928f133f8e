//! The changes that will share the next commit. Only the writer's thread has one.

use std::sync::Arc;

use fjall::Slice;

use super::{
    buckets::Buckets,
    commit::Committer,
    index, keys,
    large::{self, Reader, Reference},
    pending::{Pending, Slot},
    tables::Tables,
    update::{Author, Context, Outcome, Put, check_id},
    view::View,
};
use crate::{
    clock::{now_us, random_id},
    object::{Name, Object, ObjectId, Site},
    store::{
        Conflict, Found, Local, Refused, Result, StoreError,
        log::{Change, Entry},
    },
};

/// Larger commits are no faster, and hold back the writes behind them.
const MAX_BYTES: usize = 4 << 20;
const MAX_EXPIRIES: usize = 1024;

pub struct Group {
    tables: Arc<Tables>,
    buckets: Arc<Buckets>,
    author: Author,
    pub committer: Committer,
    pending: Pending,
}

/// Whether all that was due has been expired.
pub enum Sweep {
    Complete,
    Partial,
}

fn new_actor() -> Name {
    Name::new(random_id().to_be_bytes())
}

impl Group {
    pub fn new(local: &Local, tables: Arc<Tables>, buckets: Arc<Buckets>) -> Result<Self> {
        let max_object = local.config.limits.max_object.0;
        Ok(Self {
            committer: Committer::open(local, tables.clone(), buckets.clone())?,
            author: Author {
                actor: new_actor(),
                site: local.config.cluster_name.clone(),
                max_object_bytes: usize::try_from(max_object).unwrap_or(usize::MAX),
            },
            tables,
            buckets,
            pending: Pending::default(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.pending.bytes >= MAX_BYTES
    }

    pub fn commit(&mut self) -> Result<()> {
        self.committer.commit(std::mem::take(&mut self.pending))
    }

    pub fn write(&mut self, mut put: Put) -> Result<Outcome> {
        check_id(&put.id)?;
        if let Some(content) = &put.content {
            self.author.check_content(&put.id, content)?;
            self.pending.bytes += index::size(&put.id, content);
        }
        let (policy, now_us) = (self.buckets.policy(&put.id.bucket), now_us());
        let view = |object| View { object, allow_mult: policy.allow_mult, reader: None };
        let key = keys::of_object(&put.id);
        let mut slot = self.slot(&put.id, &key)?;
        if slot.object.siblings.iter().any(|sibling| sibling.expires_us.is_some()) {
            Arc::make_mut(&mut slot.object).expire(now_us);
        }
        let held = view(slot.object.clone());
        if let Some(condition) = put.condition {
            if slot.is_unreadable() {
                return Err(self.tables.report_damage(&put.id));
            }
            if !condition(&held) {
                return Ok(Outcome::ConditionFailed);
            }
        }
        // With a context, a delete may be ahead of the value that it is meant for.
        let is_aimed = matches!(put.context, Context::Read(_)) || slot.is_unreadable();
        if put.content.is_none() && held.shown().is_empty() && !is_aimed {
            return Ok(Outcome::NothingToDelete);
        }
        if let Some(content) = &mut put.content {
            self.pending.bytes += content.value.len();
            large::detach(content, &mut self.pending.detached);
        }
        let object = self.author.write(&held.object, put.content, put.context, policy, now_us)?;
        let object = Arc::new(object);
        let logged = self.stage(key, slot, Change::local(object.clone(), policy.hooked), now_us);
        self.pending.entries.push(logged);
        Ok(Outcome::Written(view(object)))
    }

    pub fn apply(&mut self, origin: &Site, objects: Vec<Object>) -> Result<Vec<Refused>> {
        let (mut refused, now_us) = (Vec::new(), now_us());
        let mut queue = Vec::with_capacity(objects.len());
        for object in objects {
            match self.author.check_object(&object) {
                Ok(()) => queue.push((keys::of_object(&object.id), queue.len(), Box::new(object))),
                Err(error) => {
                    refused.push(Refused { object, reason: error.to_string(), waiting: false })
                }
            }
        }
        // In key order, each look-up finds most of its way through the database in the CPU's cache.
        queue.sort_unstable_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        let mut entries = vec![None; queue.len()];
        let merged = queue.into_iter().try_for_each(|(key, arrival, object)| {
            entries[arrival] = self.merge(key, *object, origin, now_us)?;
            Ok(())
        });
        // Even after a failure, what was staged will be committed.
        self.pending.entries.extend(entries.into_iter().flatten());
        merged.map(|()| refused)
    }

    fn merge(
        &mut self,
        key: Slice,
        mut object: Object,
        origin: &Site,
        now_us: u64,
    ) -> Result<Option<Entry>> {
        self.pending.bytes += object.size() + index::size_of_all(&object);
        for sibling in &mut object.siblings {
            large::detach(&mut sibling.content, &mut self.pending.detached);
        }
        let mut slot = self.slot(&object.id, &key)?;
        if large::any_in(&slot.object) && !self.pending.slots.contains_key(&key) {
            self.check_large_values(&mut slot)?;
        }
        let mut merged = Object::clone(&slot.object);
        Ok(merged.merge(object).then(|| {
            merged.expire(now_us);
            self.stage(key, slot, Change::applied(Arc::new(merged), origin), now_us)
        }))
    }

    /// Turns values whose time has come into tombstones. Peers do the same, so nothing is sent.
    pub fn expire(&mut self) -> Result<Sweep> {
        let now_us = now_us();
        for (entry, id) in self.committer.expiring(now_us, MAX_EXPIRIES)? {
            let key = keys::of_object(&id);
            let slot = self.slot(&id, &key)?;
            let mut object = Object::clone(&slot.object);
            if object.expire(now_us) {
                let logged = self.stage(key, slot, Change::local(Arc::new(object), false), now_us);
                self.pending.entries.push(logged);
            }
            self.pending.expired.push(entry);
            if self.is_full() || self.pending.expired.len() == MAX_EXPIRIES {
                return Ok(Sweep::Partial);
            }
        }
        Ok(Sweep::Complete)
    }

    /// A key's state, with this group's changes so far.
    fn slot(&mut self, id: &ObjectId, key: &Slice) -> Result<Slot> {
        if let Some(slot) = self.pending.slots.get(key) {
            return Ok(slot.clone());
        }
        let (stored, damaged) = match self.tables.load(id, key)? {
            Found::Object(object) => (Some(Arc::new(object)), false),
            found => (None, found != Found::Missing),
        };
        self.pending.bytes += stored.as_ref().map_or(0, |object| object.size());
        let empty = || Arc::new(Object::empty(id.clone()));
        let mut slot =
            Slot { object: stored.clone().unwrap_or_else(empty), stored, damaged: false };
        if damaged {
            self.give_up(&mut slot);
        }
        Ok(slot)
    }

    /// A merge would keep a damaged large value in place of the peer's good copy of it.
    fn check_large_values(&mut self, slot: &mut Slot) -> Result<()> {
        let object = slot.object.clone();
        let reader = Reader::now(&self.tables);
        let mut pieces =
            Reference::all_in(&object).flat_map(|reference| reader.pieces(&object.id, reference));
        match pieces.find_map(Result::err) {
            Some(StoreError::Damaged(_)) => {
                // The peer's copy may lack the siblings that are intact, so they are kept as losers.
                self.pending.conflicts.extend(Conflict::all_of(&object, now_us()));
                self.give_up(slot);
            }
            Some(error) => return Err(error),
            None => {}
        }
        Ok(())
    }

    /// Starts a damaged key afresh. Its counters are lost, so the old actor could repeat a dot.
    fn give_up(&mut self, slot: &mut Slot) {
        slot.damaged = true;
        slot.object = Arc::new(Object::empty(slot.object.id.clone()));
        self.author.actor = new_actor();
    }

    /// Returns the entry that must be logged for it.
    fn stage(&mut self, key: Slice, mut slot: Slot, mut change: Change, now_us: u64) -> Entry {
        let object = change.object.clone().expect("a new change has its object");
        if object.siblings.len() > 1 && !self.buckets.policy(&object.id.bucket).allow_mult {
            let conflicts = Conflict::between(&slot.object.siblings, &object, now_us);
            // A value that has merely expired has lost to nothing.
            let is_expired =
                |conflict: &Conflict| conflict.loser.deleted && conflict.loser.expires_us.is_some();
            let conflicts = conflicts.into_iter().filter(|conflict| !is_expired(conflict));
            self.pending.conflicts.extend(conflicts);
        }
        if large::any_in(&object) {
            change.size = u32::try_from(large::full_size(&object)).unwrap_or(u32::MAX);
            change.object = None;
        }
        slot.object = object;
        self.pending.slots.insert(key, slot);
        change.at(now_us)
    }
}
