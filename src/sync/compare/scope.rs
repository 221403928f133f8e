//! Which buckets a run compares, and which of them a side may send.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::object::Bucket;

/// What one site allows. Its key filter is no part of this: that never leaves the site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    /// Its hooked buckets, among those that the run is about.
    pub hooks: BTreeSet<Bucket>,
    pub sends: bool,
    pub receives: bool,
}

/// Why a site may not send an object that its peer lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Barrier {
    OneWay,
    NotHooked,
}

/// One side's view of a run.
pub struct Scope {
    /// Sorted, and the same at both sides.
    pub buckets: Vec<Bucket>,
    hooks: BTreeSet<Bucket>,
    flows: bool,
}

impl Scope {
    /// With `lists_others`, it takes in hooked buckets that a one-way link lets neither side send.
    pub fn new(own: &Policy, peer: &Policy, lists_others: bool) -> Self {
        let flows = |from: &Policy, to: &Policy| from.sends && to.receives;
        let buckets: BTreeSet<&Bucket> = [(own, peer), (peer, own)]
            .into_iter()
            .filter(|(from, to)| lists_others || flows(from, to))
            .flat_map(|(from, _)| &from.hooks)
            .collect();
        Self {
            buckets: buckets.into_iter().cloned().collect(),
            hooks: own.hooks.clone(),
            flows: flows(own, peer),
        }
    }

    pub fn barrier(&self, bucket: &Bucket) -> Option<Barrier> {
        if self.flows {
            (!self.hooks.contains(bucket)).then_some(Barrier::NotHooked)
        } else {
            Some(Barrier::OneWay)
        }
    }

    pub fn sends_anything(&self) -> bool {
        self.flows && !self.hooks.is_empty()
    }
}
