//! What a run is asked to do, how far it has come, and what it found.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::compare::{Barrier, Lack};
use crate::{
    link::Debt,
    object::{Bucket, Name, ObjectId, Site},
};

const MAX_LISTED_KEYS: usize = 1000;
/// Three lists fit in one answer.
const MAX_LISTED_BYTES: usize = 36 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Verify,
    Sync,
    /// Repays a link's debt.
    Heal,
    /// Throttled, and gives way to any other run.
    Scheduled,
}

impl Purpose {
    pub fn repairs(self) -> bool {
        self != Self::Verify
    }

    /// Whether an operator reads the report, so that differences beyond repair are worth finding.
    pub fn lists_others(self) -> bool {
        matches!(self, Self::Verify | Self::Sync)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub purpose: Purpose,
    /// `None` is every hooked bucket.
    pub buckets: Option<Vec<Bucket>>,
}

impl Terms {
    pub fn covers(&self, bucket: &Bucket) -> bool {
        self.buckets.as_ref().is_none_or(|buckets| buckets.contains(bucket))
    }

    /// Whether a run on these terms brings the peer all that `debt` stands for.
    pub fn repay(&self, debt: &Debt) -> bool {
        let covers_all = |owed: &BTreeSet<Bucket>| owed.iter().all(|bucket| self.covers(bucket));
        self.purpose.repairs() && debt.buckets.as_ref().map_or(self.buckets.is_none(), covers_all)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// For the link, another run, or the link's backlog.
    #[default]
    Waiting,
    /// Reading the first objects, which may be all there are.
    Starting,
    Scanning,
    Comparing,
    /// Everything is sent, and the repairs are being checked.
    Confirming,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub stage: Stage,
    /// Objects while scanning, and leaves of the tree while comparing.
    pub done: u64,
    pub total: Option<u64>,
}

/// An object that one side offered and the other lacked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finding {
    pub id: ObjectId,
    pub lack: Lack,
    pub barrier: Option<Barrier>,
}

/// Counts every finding, and keeps the first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Listing {
    pub count: u64,
    pub first: Vec<Finding>,
    bytes: usize,
}

impl Listing {
    pub fn push(&mut self, id: &ObjectId, lack: Lack, barrier: Option<Barrier>) {
        self.count += 1;
        let bytes = self.bytes + id.size() + 12;
        if self.first.len() < MAX_LISTED_KEYS && bytes <= MAX_LISTED_BYTES {
            self.first.push(Finding { id: id.clone(), lack, barrier });
            self.bytes = bytes;
        }
    }

    pub fn ids(&self) -> Vec<ObjectId> {
        self.first.iter().map(|finding| finding.id.clone()).collect()
    }
}

/// What one side of a run found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub objects: u64,
    /// What the other side lacked, and this one may send.
    pub repairable: Listing,
    /// The places in `repairable.first` of those that it still lacks after they were sent.
    pub unrepaired: Vec<usize>,
    /// How many of this side's objects are parked there, if not all that were sent were checked.
    pub parked: u64,
    pub others: Listing,
    /// This side's own damaged copies. After a repair, those not seen to be mended.
    pub damaged: Listing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    #[serde(flatten)]
    pub bucket: Bucket,
    pub key: Name,
    /// The site whose copy falls short.
    pub site: Site,
    pub problem: Lack,
    /// Why sync may not repair it.
    pub barrier: Option<Barrier>,
    pub repaired: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub peer: Site,
    /// For `verify`, that nothing needs repair; for `sync`, that nothing is left to repair.
    pub ok: bool,
    pub buckets: usize,
    /// How many were compared at each site, tombstones included.
    pub objects: u64,
    pub peer_objects: u64,
    /// Keys that needed repair.
    pub differences: u64,
    /// Keys that differ where the link's direction or a missing hook forbids repair.
    pub others: u64,
    pub sent: u64,
    pub received: u64,
    /// Objects parked at either site after a repair that was too large to check key by key.
    pub parked: u64,
    /// The first keys of each kind.
    pub keys: Vec<Difference>,
}

impl Report {
    pub(super) fn new(
        purpose: Purpose,
        buckets: usize,
        (site, own): (&Site, &Findings),
        (peer, theirs): (&Site, &Findings),
    ) -> Self {
        let mut keys = BTreeMap::new();
        // Both sides find a key that each lacks something of. It is counted where it is listed first.
        let mut list = |listing: &Listing, site: &Site, repaired: &dyn Fn(usize) -> bool| {
            let before = keys.len();
            for (place, Finding { id, lack, barrier }) in listing.first.iter().enumerate() {
                let listed = keys.entry(id.clone()).or_insert_with(|| Difference {
                    bucket: id.bucket.clone(),
                    key: id.key.clone(),
                    site: site.clone(),
                    problem: *lack,
                    barrier: *barrier,
                    repaired: true,
                });
                listed.repaired &= repaired(place) || listed.barrier != *barrier;
            }
            listing.count.saturating_sub((listing.first.len() - (keys.len() - before)) as u64)
        };
        let sides = [(own, site, peer), (theirs, peer, site)];
        let (mut differences, mut others) = (0_u64, 0_u64);
        for (findings, _, lacking) in sides {
            let repaired = |place| purpose.repairs() && !findings.unrepaired.contains(&place);
            differences =
                differences.saturating_add(list(&findings.repairable, lacking, &repaired));
        }
        for (findings, holder, _) in sides {
            differences = differences.saturating_add(list(&findings.damaged, holder, &|_| false));
        }
        for (findings, _, lacking) in sides {
            others = others.saturating_add(list(&findings.others, lacking, &|_| false));
        }
        let moved = |by: &Findings| if purpose.repairs() { by.repairable.count } else { 0 };
        let parked = own.parked.saturating_add(theirs.parked);
        Self {
            peer: peer.clone(),
            parked,
            ok: parked == 0
                && own.damaged.count == 0
                && theirs.damaged.count == 0
                && keys.values().all(|key| key.repaired || key.barrier.is_some()),
            buckets,
            objects: own.objects,
            peer_objects: theirs.objects,
            differences,
            others,
            sent: moved(own),
            received: moved(theirs),
            keys: keys.into_values().collect(),
        }
    }
}
