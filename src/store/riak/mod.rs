//! The Riak store: one daemon beside each node of a stock Riak KV cluster.
//!
//! `hook/rabl_hook.erl` runs inside Riak. It appends each write to a spool, which [`tail`] moves
//! into the change log, and it answers the requests in [`node`]. Riak does the merging itself.
//!
//! Riak answers its client before it runs a hook, so a crash can hide a write from the spool.
//! Whenever that may have happened the log gets a gap, and a sync follows.

mod apply;
mod client;
mod codec;
mod delivery;
mod fields;
mod hooks;
mod member;
mod metadata;
mod node;
mod read;
mod rules;
mod spool;
mod tail;
mod term;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{delivery::Delivery, member::Member, node::Node, tail::Tail};
use super::{Found, Local, Refused, Result, Scan, Settings, Store, StoreError, blocking};
use crate::{
    config::RiakConfig,
    finding::Finding,
    object::{Bucket, Content, Name, Object, ObjectId, Sibling, Site},
};

struct Riak {
    local: Local,
    node: Arc<Node>,
    tail: Arc<Tail>,
    delivery: Arc<Delivery>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

pub async fn open(local: &Local, config: &RiakConfig) -> Result<Arc<dyn Store>> {
    let node = Arc::new(Node::new(&config.dir));
    let tail = {
        let (local, dir, node) = (local.clone(), config.dir.clone(), node.clone());
        Arc::new(blocking(move || Tail::open(local, &dir, node)).await?)
    };
    let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
    tasks.spawn(tail.clone().run(stop.clone()));
    let delivery = Arc::new(Delivery::new(node.clone()));
    tasks.spawn(stop.clone().run_until_cancelled_owned(delivery.clone().keep_posting()));
    tasks.close();
    Ok(Arc::new(Riak { local: local.clone(), node, tail, delivery, stop, tasks }))
}

impl Riak {
    async fn current(&self, id: &ObjectId) -> Result<Object> {
        match self.node.read(&id.bucket, &[&id.key]).await?.pop() {
            Some(Found::Object(object)) => Ok(object),
            Some(Found::Damaged(id)) => Err(StoreError::Damaged(id.into())),
            Some(Found::Missing) | None => Ok(Object::empty(id.clone())),
        }
    }
}

impl Drop for Riak {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

#[async_trait]
impl Store for Riak {
    async fn hook(&self, bucket: &Bucket, _accepted: &[String]) -> Result<()> {
        self.add_hook(bucket).await
    }

    async fn unhook(&self, bucket: &Bucket) -> Result<()> {
        self.spread_hook(bucket, false).await
    }

    async fn hooks(&self) -> Result<Vec<Bucket>> {
        self.hooked_buckets().await
    }

    async fn settle(&self) -> Result<()> {
        self.tail.reach(self.node.flush().await?).await
    }

    async fn apply(&self, origin: &Site, objects: Vec<Object>) -> Result<Vec<Refused>> {
        self.apply_all(origin, objects).await
    }

    async fn fetch(&self, ids: Vec<ObjectId>, max_bytes: usize) -> Result<Vec<Found>> {
        read::fetch(&self.node, &ids, max_bytes).await
    }

    async fn scan(&self, buckets: Option<Vec<Bucket>>) -> Result<Scan> {
        self.settle().await?;
        let position = self.local.log.head();
        let buckets = match buckets {
            Some(buckets) => buckets,
            None => {
                let types: Vec<Name> =
                    self.node.types().await?.into_iter().map(|(kind, _)| kind).collect();
                self.buckets_of(&types).await?
            }
        };
        Ok(Scan { position, estimate: None, pages: read::scan(self.node.clone(), buckets).boxed() })
    }

    async fn put(&self, id: ObjectId, content: Option<Content>) -> Result<()> {
        let props = self.node.props(&id.bucket).await?;
        if let Some(missing) = props.missing_type(&id.bucket) {
            return Err(StoreError::Refused(missing));
        }
        if props.holds_data_types() && content.is_some() {
            return Err(StoreError::Refused(format!(
                "{} holds a Riak data type; update it with a Riak client",
                id.bucket
            )));
        }
        let mut object = self.current(&id).await?;
        if content.is_none() && object.siblings.iter().all(|sibling| sibling.deleted) {
            return Ok(());
        }
        let deleted = content.is_none();
        let mut content = content.unwrap_or_default();
        if !deleted && content.content_type.is_empty() {
            content.content_type = "application/octet-stream".into();
        }
        // Riak gives it its time and its dot.
        object.siblings = vec![Sibling {
            time_us: 0,
            dot: None,
            origin: Site::default(),
            expires_us: None,
            deleted,
            content,
        }];
        let refused = |why: &str| StoreError::Refused(format!("Riak cannot store {id}: {why}"));
        match self
            .node
            .write(&codec::encode(&object).map_err(|why| refused(why.0))?)
            .await?
            .as_str()
        {
            "ok" => Ok(()),
            outcome if rules::is_permanent(outcome) => Err(refused(outcome)),
            outcome => Err(client::failed(outcome)),
        }
    }

    async fn get(&self, id: ObjectId) -> Result<Vec<Sibling>> {
        // Reading has already left only the winner, where the bucket shows one.
        let siblings = self.current(&id).await?.siblings;
        Ok(if siblings.iter().all(|sibling| sibling.deleted) { Vec::new() } else { siblings })
    }

    /// A fault in the cluster's set-up is `Refused`: this daemon can still apply objects.
    async fn health(&self) -> Result<()> {
        let members = self.node.members().await?;
        let fault = self.tail.progress.borrow().fault.clone();
        fault.or(members.iter().find_map(Member::fault).map(refusal)).map_or(Ok(()), Err)
    }

    async fn close(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }

    async fn settings(&self, bucket: &Bucket) -> Result<Settings> {
        Ok(self.node.props(bucket).await?.shared())
    }

    async fn diagnose(&self) -> Vec<Finding> {
        // `health` reports a node that does not answer.
        let members = self.node.members().await.unwrap_or_default();
        let mut findings: Vec<Finding> = members.iter().map(Member::finding).collect();
        for bucket in self.node.hooks().await.unwrap_or_default() {
            let objection =
                self.node.props(&bucket).await.ok().and_then(|props| props.objection(&bucket));
            findings.extend(objection.map(|why| {
                Finding::failure(
                    "riak bucket",
                    why,
                    "change its properties, or run `rablctl remove-hook`",
                )
            }));
        }
        findings
    }

    fn gauges(&self) -> Vec<(&'static str, u64)> {
        vec![("spool_gaps", self.tail.progress.borrow().losses)]
    }

    fn metadata(&self, content: &Content) -> Vec<(Name, Name)> {
        metadata::readable(content)
    }

    /// A spooled write can be logged after the applied object that beat it.
    fn logs_in_order(&self) -> bool {
        false
    }

    fn delivered(&self, peer: &Site, offset: u64) {
        // In this order, so that the head covers the place.
        let logged = self.tail.progress.borrow().logged;
        if let Some(place) = logged {
            self.delivery.advance(peer, offset, (place, self.local.log.head().offset));
        }
    }

    async fn others_delivered(&self, peer: &Site) -> Result<()> {
        self.delivery.await_others(peer).await
    }

    /// The first by name of the nodes that have a daemon.
    async fn leads(&self) -> bool {
        let members = self.node.members().await.unwrap_or_default();
        members.split_first().is_some_and(|(this, others)| {
            others.iter().all(|other| !other.has_daemon() || this.name < other.name)
        })
    }
}

fn refusal(fault: Finding) -> StoreError {
    StoreError::Refused(format!("{}; {}", fault.detail, fault.mend.unwrap_or_default()))
}
