//! Choosing buckets. The choice lives in Riak's bucket properties, where every node sees it.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use tokio::time::{Instant, timeout};

use super::{Riak, refusal};
use crate::{
    object::{Bucket, Name},
    retry::Retry,
    store::{Result, StoreError, blocking},
};

const GOSSIP_LIMIT: Duration = Duration::from_secs(90);
/// Proving a bucket empty takes a pass over all of Riak's keys. After this long, a sync does it.
const EMPTINESS_LIMIT: Duration = Duration::from_secs(3);

impl Riak {
    pub(super) async fn add_hook(&self, bucket: &Bucket) -> Result<()> {
        let props = self.node.props(bucket).await?;
        if let Some(objection) = props.objection(bucket) {
            return Err(StoreError::Refused(objection));
        }
        if let Some(fault) = self.node.members().await?.iter().find_map(|member| member.fault()) {
            return Err(refusal(fault));
        }
        self.spread_hook(bucket, true).await?;
        // A put that began before the hook was set does not run it, so the sync must come after.
        self.node.flush_all().await?;
        if matches!(timeout(EMPTINESS_LIMIT, self.is_empty(bucket)).await, Ok(Ok(true))) {
            return Ok(());
        }
        let (local, bucket) = (self.local.clone(), bucket.clone());
        blocking(move || local.log.append_gap(local.disk.db.batch(), Some(bucket))).await
    }

    /// Returns once every running node agrees.
    pub(super) async fn spread_hook(&self, bucket: &Bucket, wanted: bool) -> Result<()> {
        if self.node.props(bucket).await?.is("hooked") != wanted {
            self.node.set_hook(bucket, wanted).await?;
        }
        let (mut retry, deadline) = (Retry::default(), Instant::now() + GOSSIP_LIMIT);
        while self.node.hooked_by_node(bucket).await?.contains(&!wanted) {
            if Instant::now() > deadline {
                return Err(StoreError::Unavailable(format!(
                    "the new properties of {bucket} have not reached every Riak node; see `riak admin ring-status`, and try again"
                )));
            }
            retry.pause().await;
        }
        Ok(())
    }

    async fn is_empty(&self, bucket: &Bucket) -> Result<bool> {
        let mut pages = pin!(self.node.keys(bucket).await?);
        while let Some(keys) = pages.try_next().await? {
            if !keys.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn hooked_buckets(&self) -> Result<Vec<Bucket>> {
        let mut hooked: BTreeSet<Bucket> = self.node.hooks().await?.into_iter().collect();
        for bucket in self.buckets_of_hooked_types().await? {
            if self.node.props(&bucket).await?.is("hooked") {
                hooked.insert(bucket);
            }
        }
        Ok(hooked.into_iter().collect())
    }

    async fn buckets_of_hooked_types(&self) -> Result<Vec<Bucket>> {
        let types = self.node.types().await?.into_iter();
        let types: Vec<Name> = types.filter_map(|(kind, hooked)| hooked.then_some(kind)).collect();
        // Listed afresh each time: a sync that overlooked a new bucket would still count as done.
        self.buckets_of(&types).await
    }

    pub(super) async fn buckets_of(&self, types: &[Name]) -> Result<Vec<Bucket>> {
        let mut buckets = Vec::new();
        for kind in types {
            buckets.extend(self.node.buckets(kind).await?);
        }
        Ok(buckets)
    }
}
