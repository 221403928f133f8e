//! What the two sides of a run ask each other.
//!
//! A topic carries the version of its question, so a daemon refuses one that it cannot read.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    compare::{Lack, Outline, Policy},
    error::Result,
    report::{Findings, Progress, Stage, Terms},
};
use crate::{object::Site, peer::Question};

/// A site with at most this many objects can tell all their digests in one answer.
pub(super) const FEW_OBJECTS: u64 = 8192;

/// Asks a daemon to take the other side of a run. The answer is `None` while it is busy.
#[derive(Serialize, Deserialize)]
pub(super) struct Begin {
    pub run: u64,
    pub node: Site,
    pub terms: Terms,
    pub policy: Policy,
}

impl Question for Begin {
    const TOPIC: &'static str = "sync.1.begin";
    type Answer = Option<Policy>;
}

/// Answered once the asker's site has applied what the daemon had logged, with whether it has.
#[derive(Serialize, Deserialize)]
pub(super) struct Drain;

impl Question for Drain {
    const TOPIC: &'static str = "sync.1.drain";
    type Answer = bool;
}

/// A question within a run.
pub(super) trait Step: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TOPIC: &'static str;
    const IS_BULK: bool = true;
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

#[derive(Serialize, Deserialize)]
pub(super) struct During<S> {
    pub run: u64,
    pub step: S,
}

impl<S: Step> Question for During<S> {
    const TOPIC: &'static str = S::TOPIC;
    const IS_BULK: bool = S::IS_BULK;
    type Answer = Result<S::Answer>;
}

/// The other side's progress, as soon as it is past a stage, or else after a short while.
#[derive(Serialize, Deserialize)]
pub(super) struct Follow {
    pub past: Stage,
}

impl Step for Follow {
    const TOPIC: &'static str = "sync.1.follow";
    /// It must not wait behind the others, since its silence ends a run.
    const IS_BULK: bool = false;
    type Answer = Progress;
}

/// All the other side's digests, if it has few objects.
#[derive(Serialize, Deserialize)]
pub(super) struct Glance;

impl Step for Glance {
    const TOPIC: &'static str = "sync.1.glance";
    type Answer = Option<Vec<u64>>;
}

/// The sums at some nodes of the other side's tree.
#[derive(Serialize, Deserialize)]
pub(super) struct Sums(pub Vec<u32>);

impl Step for Sums {
    const TOPIC: &'static str = "sync.1.sums";
    type Answer = Vec<u64>;
}

/// Whether the other side's scan met each of these digests.
#[derive(Serialize, Deserialize)]
pub(super) struct Holds(pub Vec<u64>);

impl Step for Holds {
    const TOPIC: &'static str = "sync.1.holds";
    type Answer = Vec<bool>;
}

/// What the other side's store lacks, now, of each of these objects.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer(pub Vec<Outline>);

impl Step for Offer {
    const TOPIC: &'static str = "sync.1.offer";
    type Answer = Vec<Option<Lack>>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome;

impl Step for Outcome {
    const TOPIC: &'static str = "sync.1.outcome";
    type Answer = Findings;
}
