//! Putting a peer's objects into Riak.

use std::collections::BTreeMap;

use super::{Riak, client::failed, codec, rules};
use crate::{
    clock::now_us,
    object::{Bucket, Object, Site},
    store::{
        Refused, Result, Store, blocking,
        log::{Change, Entry, Keep},
    },
};

impl Riak {
    pub(super) async fn apply_all(
        &self,
        origin: &Site,
        objects: Vec<Object>,
    ) -> Result<Vec<Refused>> {
        let mut by_bucket: BTreeMap<Bucket, Vec<Object>> = BTreeMap::new();
        for object in objects {
            by_bucket.entry(object.id.bucket.clone()).or_default().push(object);
        }
        let (mut entries, mut refused) = (Vec::new(), Vec::new());
        for (bucket, objects) in by_bucket {
            let stored = self.apply_to(&bucket, objects, &mut refused).await?;
            entries.extend(stored.into_iter().map(|object| applied(object, origin)));
        }
        let local = self.local.clone();
        blocking(move || local.log.append(local.disk.db.batch(), entries, Keep::Keys)).await?;
        Ok(refused)
    }

    /// Returns the objects that Riak has stored.
    async fn apply_to(
        &self,
        bucket: &Bucket,
        objects: Vec<Object>,
        refused: &mut Vec<Refused>,
    ) -> Result<Vec<Object>> {
        let (mut sendable, mut encoded) = (Vec::new(), Vec::new());
        for object in objects {
            match codec::encode(&object) {
                Ok(bytes) => {
                    encoded.push(bytes);
                    sendable.push(object);
                }
                Err(why) => refused.push(for_good(object, why)),
            }
        }
        let outcomes = self.node.merge(bucket, &encoded).await?;
        let any = |wanted| outcomes.iter().any(|outcome| outcome == wanted);
        if any("unsafe") {
            let objection = self.node.props(bucket).await?.objection(bucket);
            let reason =
                objection.ok_or_else(|| failed("that the bucket's properties are changing"))?;
            let park = |object| Refused { object, reason: reason.clone(), waiting: true };
            refused.extend(sendable.into_iter().map(park));
            return Ok(Vec::new());
        }
        let mut stored = Vec::with_capacity(sendable.len());
        for (outcome, object) in outcomes.iter().zip(sendable) {
            match outcome.as_str() {
                "ok" | "contested" => stored.push(object),
                outcome if rules::is_permanent(outcome) => refused.push(for_good(object, outcome)),
                outcome => return Err(failed(outcome)),
            }
        }
        if any("contested") {
            // The losers come through the spool, and must be in the conflict log before a receipt goes.
            self.settle().await?;
        }
        Ok(stored)
    }
}

fn for_good(object: Object, why: impl std::fmt::Display) -> Refused {
    Refused { object, reason: format!("Riak cannot store it: {why}"), waiting: false }
}

/// Without the object: Riak has merged it with what it held, so a reader must fetch the result.
fn applied(object: Object, origin: &Site) -> Entry {
    Change { object: None, ..Change::applied(object.into(), origin) }.at(now_us())
}
