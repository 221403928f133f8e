//! A sync between two sites, in steps between which anything may happen.

use std::collections::BTreeMap;

use rabl::{
    link::{Debt, Lane},
    object::{Bucket, Object, ObjectId},
    sync::compare::{Descent, Outline, Policy, Scope, Tree},
};

use crate::{
    Break,
    link::Link,
    site::{Disk, name},
};

struct Survey {
    tree: Tree,
    ids: BTreeMap<u64, ObjectId>,
}

impl Survey {
    fn of(disk: &Disk, scope: &Scope, broken: Option<Break>) -> Self {
        let mut survey = Self { tree: Tree::default(), ids: BTreeMap::new() };
        for object in
            disk.objects.values().filter(|object| scope.buckets.contains(&object.id.bucket))
        {
            let is_tombstone = object.siblings.iter().all(|sibling| sibling.deleted);
            if !(is_tombstone && broken == Some(Break::SyncSkipsTombstones)) {
                let digest = object.digest();
                survey.tree.add(digest);
                survey.ids.insert(digest, object.id.clone());
            }
        }
        survey
    }

    fn unmatched_in(&self, other: &Self) -> Vec<ObjectId> {
        let mut descent = Descent::new(&self.tree);
        while let Some(nodes) = descent.question() {
            descent.answer(&other.tree.sums(nodes));
        }
        let leaves = descent.finish();
        let suspects =
            self.ids.iter().filter(|(digest, _)| leaves.contains(&Tree::leaf_of(**digest)));
        suspects
            .filter(|(digest, _)| !other.ids.contains_key(digest))
            .map(|(_, id)| id.clone())
            .collect()
    }
}

struct Side {
    site: usize,
    scope: Scope,
    debt: Option<Debt>,
    survey: Option<Survey>,
    unmatched: Option<Vec<ObjectId>>,
    /// Objects that were read and offered, and wait for room in the link.
    due: Vec<Object>,
    has_sent: bool,
    is_done: bool,
}

pub struct Run {
    id: u64,
    buckets: Option<Vec<Bucket>>,
    sides: [Side; 2],
}

/// One side's daemon, and the disk of the other.
pub struct Ends<'a> {
    pub links: &'a mut BTreeMap<usize, Link>,
    pub disk: &'a mut Disk,
    pub peer_disk: &'a mut Disk,
}

impl Run {
    /// Each end is a site, its disk and its debt to the other. `None` is every bucket.
    pub fn begin(
        id: u64,
        buckets: Option<Vec<Bucket>>,
        ends: [(usize, &Disk, Option<Debt>); 2],
    ) -> Self {
        let policies = ends.each_ref().map(|(_, disk, _)| Policy {
            hooks: disk.hooks.iter().filter(|hook| covers(&buckets, hook)).cloned().collect(),
            sends: true,
            receives: true,
        });
        let sides = [0, 1].map(|own| Side {
            site: ends[own].0,
            scope: Scope::new(&policies[own], &policies[1 - own], false),
            debt: ends[own].2.clone(),
            survey: None,
            unmatched: None,
            due: Vec::new(),
            has_sent: false,
            is_done: false,
        });
        Self { id, buckets, sides }
    }

    pub fn sites(&self) -> [usize; 2] {
        self.sides.each_ref().map(|side| side.site)
    }

    pub fn is_done(&self) -> bool {
        self.sides.iter().all(|side| side.is_done)
    }

    pub fn step(&mut self, own: usize, ends: Ends, now_us: u64, broken: Option<Break>) {
        let [side, other] = self.sides.get_disjoint_mut([own, 1 - own]).unwrap();
        let link = ends.links.get_mut(&other.site).unwrap();
        let survey = side.survey.get_or_insert_with(|| Survey::of(ends.disk, &side.scope, broken));
        let Some(theirs) = &other.survey else { return };
        let unmatched = side.unmatched.get_or_insert_with(|| survey.unmatched_in(theirs));
        if !side.due.is_empty() {
            if link.sender.wants_at(Lane::Bulk).is_some() {
                link.repair(self.id, std::mem::take(&mut side.due), now_us);
            }
        } else if !unmatched.is_empty() {
            for id in unmatched.split_off(unmatched.len().saturating_sub(4)) {
                let (object, copy) = (ends.disk.copy(&id), ends.peer_disk.copy(&id));
                let outline = Outline::of(&object);
                if side.scope.barrier(&id.bucket).is_none() && outline.lacked_by(&copy).is_some() {
                    if outline.has_write_lost_by(&name(other.site), &copy.clock) {
                        ends.peer_disk.regained_from.insert(side.site);
                    }
                    side.due.push(object);
                }
            }
        } else {
            side.has_sent = !link.repairs.contains(&self.id);
        }
        if side.has_sent && other.has_sent && !std::mem::replace(&mut side.is_done, true) {
            let is_covered = |debt: &&Debt| match &debt.buckets {
                Some(owed) => owed.iter().all(|bucket| covers(&self.buckets, bucket)),
                None => self.buckets.is_none(),
            };
            side.debt.iter().filter(is_covered).for_each(|debt| link.ledger.repay(debt));
            if ends.disk.regained_from.remove(&other.site) {
                for (_, third) in ends.links.iter_mut().filter(|(peer, _)| **peer != other.site) {
                    third.ledger.owe(None, "this site got back writes that it had lost");
                    third.save(ends.disk);
                }
            }
        }
    }
}

fn covers(buckets: &Option<Vec<Bucket>>, bucket: &Bucket) -> bool {
    buckets.as_ref().is_none_or(|buckets| buckets.contains(bucket))
}
