//! Which of Riak's settings are safe to replicate under, and which writes Riak is about to drop.

use std::collections::BTreeMap;

use crate::{
    object::{Bucket, Object},
    store::{Conflict, Settings},
};

/// Properties that must not be set, and why.
pub const UNSAFE_PROPS: [(&str, &str); 3] = [
    (
        "write_once",
        "Riak runs no hooks for it and drops one of two concurrent writes unseen; use a bucket type without write_once",
    ),
    (
        "consistent",
        "its versions mean nothing to another cluster; use a bucket type without consistent",
    ),
    (
        "last_write_wins",
        "Riak would let an old copy overwrite a newer one; set last_write_wins to false (with allow_mult false, readers still get one value)",
    ),
];

/// A bucket's properties whose values are atoms, and `hooked`. Empty if its type does not exist.
#[derive(Clone, Debug, Default)]
pub struct Props(pub BTreeMap<String, String>);

impl Props {
    pub fn is(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value == "true")
    }

    pub fn holds_data_types(&self) -> bool {
        self.0.contains_key("datatype")
    }

    /// Those that change the result of a merge.
    pub fn shared(&self) -> Settings {
        let names = ["allow_mult", "datatype", "dvv_enabled", "last_write_wins"];
        names
            .into_iter()
            .filter_map(|name| Some((name.into(), self.0.get(name)?.clone())))
            .collect()
    }

    pub fn missing_type(&self, bucket: &Bucket) -> Option<String> {
        let kind = &bucket.kind;
        self.0.is_empty().then(|| format!(
            "this Riak has no active bucket type {kind}; run `riak admin bucket-type create` and `activate` with the properties that it has at the other sites"
        ))
    }

    /// Why the bucket can be neither a source nor a sink, with the mend.
    pub fn objection(&self, bucket: &Bucket) -> Option<String> {
        let set = UNSAFE_PROPS.into_iter().find(|(name, _)| self.is(name));
        self.missing_type(bucket)
            .or(set.map(|(name, why)| format!("{bucket} has {name} set, so {why}")))
    }
}

/// Whether a put that failed with this Erlang term would fail again.
pub fn is_permanent(outcome: &str) -> bool {
    ["too_large", "too_many_siblings", "precommit_fail", "empty_contents", "unreadable"]
        .iter()
        .any(|cause| outcome.contains(cause))
}

/// The writes that a bucket without siblings drops from an object that has several.
pub fn losers(contested: &Object, now_us: u64) -> Vec<Conflict> {
    let mut conflicts = Conflict::between(&[], contested, now_us);
    // Riak breaks a tie by an order of its own, so either write may be the one that goes.
    let tie = conflicts.iter().find(|conflict| conflict.loser.time_us == conflict.winner_time_us);
    let other = tie.zip(contested.winner());
    let other = other.map(|(tie, winner)| Conflict { loser: winner.clone(), ..tie.clone() });
    conflicts.extend(other);
    conflicts
}
