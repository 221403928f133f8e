//! What a site keeps on disk: its objects, change log, conflict log and ledgers.

use std::collections::{BTreeMap, BTreeSet};

use rabl::{
    link::Ledger,
    object::{Bucket, Epoch, History, Name, Object, ObjectId, Position, Sibling, Site, Write},
    store::Conflict,
};

use crate::{Break, oracle::Verdict};

#[derive(Clone)]
pub enum Entry {
    Change { id: ObjectId, replicate: bool, size: usize },
    Gap(Bucket),
}

#[derive(Clone, Default)]
pub struct Disk {
    pub objects: BTreeMap<ObjectId, Object>,
    pub hooks: BTreeSet<Bucket>,
    pub log: Vec<Entry>,
    /// The size cap has taken the entries up to here.
    pub floor: u64,
    pub history: History,
    pub losers: Vec<Sibling>,
    pub ledgers: BTreeMap<usize, Ledger>,
    /// The peers from which a sync may have brought back this site's own writes.
    pub regained_from: BTreeSet<usize>,
}

pub fn name(site: usize) -> Site {
    ["london", "paris", "rome", "oslo", "bern"][site].into()
}

impl Disk {
    pub fn head(&self) -> Position {
        self.history.position(self.log.len() as u64)
    }

    pub fn open_epoch(&mut self, id: u64) {
        if self.history.epochs.is_empty() {
            self.history.log = id;
        }
        self.history.epochs.push(Epoch { id, start: self.log.len() as u64 });
    }

    pub fn hook(&mut self, bucket: &Bucket) {
        if self.hooks.insert(bucket.clone()) && self.objects.keys().any(|id| id.bucket == *bucket) {
            self.log.push(Entry::Gap(bucket.clone()));
        }
    }

    pub fn copy(&self, id: &ObjectId) -> Object {
        self.objects.get(id).cloned().unwrap_or_else(|| Object::empty(id.clone()))
    }

    pub fn write(&mut self, id: &ObjectId, actor: &Name, write: Write) {
        let mut object = self.copy(id);
        object.write(actor, write);
        self.commit(object, self.hooks.contains(&id.bucket));
    }

    pub fn apply(&mut self, arrived: Object, broken: Option<Break>) -> Verdict {
        let before = self.copy(&arrived.id);
        let mut object = before.clone();
        if !object.merge(arrived) {
            return Ok(());
        }
        let was_buried = |dot| before.siblings.iter().any(|old| old.deleted && old.dot == dot);
        if object.siblings.iter().any(|sibling| !sibling.deleted && was_buried(sibling.dot.clone()))
        {
            return Err(format!("expiry: a value of {} came back", object.id));
        }
        if broken == Some(Break::MergeDropsLosers) {
            object.siblings = object.winner().into_iter().cloned().collect();
        }
        self.commit(object, broken == Some(Break::AppliedObjectsFireHook));
        Ok(())
    }

    pub fn expire(&mut self, wall_us: u64) {
        for mut object in self.objects.values().cloned().collect::<Vec<_>>() {
            if object.expire(wall_us) {
                self.commit(object, false);
            }
        }
    }

    fn commit(&mut self, object: Object, replicate: bool) {
        let before = self.objects.get(&object.id).map_or(&[][..], |old| &old.siblings);
        let conflicts = Conflict::between(before, &object, 0);
        self.losers.extend(conflicts.into_iter().map(|conflict| conflict.loser));
        self.log.push(Entry::Change { id: object.id.clone(), replicate, size: object.size() });
        self.objects.insert(object.id.clone(), object);
    }
}
