//! Putting a peer's objects into Riak.

use std::collections::BTreeMap;

use super::{Riak, client::failed, codec, rules};
use crate::{
    clock::now_us,
    object::{Bucket, Object, Site},
    store::{
        Found, Refused, Result, blocking,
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
        let props = self.node.props(bucket).await?;
        if let Some(reason) = props.objection(bucket) {
            refused.extend(objects.into_iter().map(|object| Refused {
                object,
                reason: reason.clone(),
                waiting: true,
            }));
            return Ok(Vec::new());
        }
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
        if !props.is("allow_mult") {
            self.save_losers(bucket, &sendable).await?;
        }
        let mut stored = Vec::with_capacity(sendable.len());
        for (outcome, object) in self.node.merge(bucket, &encoded).await?.into_iter().zip(sendable)
        {
            match outcome.as_str() {
                "ok" => stored.push(object),
                outcome if rules::is_permanent(outcome) => refused.push(for_good(object, outcome)),
                outcome => return Err(failed(outcome)),
            }
        }
        Ok(stored)
    }

    /// Logs what Riak is about to drop. The write that a peer's object meets may have gone through
    /// any node of the cluster, so this daemon's own log cannot rule a conflict out.
    async fn save_losers(&self, bucket: &Bucket, incoming: &[Object]) -> Result<()> {
        let mut keys: Vec<_> = incoming.iter().map(|object| &object.id.key).collect();
        keys.sort_unstable();
        keys.dedup();
        let held =
            self.node.read(bucket, &keys).await?.into_iter().filter_map(|found| match found {
                Found::Object(object) => Some(object),
                Found::Missing | Found::Damaged(_) => None,
            });
        let losers = rules::losers(held.collect(), incoming.iter(), now_us());
        let conflicts = self.local.conflicts.clone();
        blocking(move || conflicts.record(losers)).await
    }
}

fn for_good(object: Object, why: impl std::fmt::Display) -> Refused {
    Refused { object, reason: format!("Riak cannot store it: {why}"), waiting: false }
}

/// Without the object: Riak has merged it with what it held, so a reader must fetch the result.
fn applied(object: Object, origin: &Site) -> Entry {
    Change { object: None, ..Change::applied(object.into(), origin) }.at(now_us())
}
