//! Lets one daemon's `wait` answer for the whole cluster.
//!
//! A write is spooled by whichever node coordinates it. So each daemon posts on its node how far
//! its peers have applied that spool, and `wait` compares the notices with the spools' ends.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    member::{NOTICE_LIFE, Notice},
    node::Node,
    refusal,
    spool::Place,
};
use crate::{object::Site, store::Result};

const POSTING_INTERVAL: Duration = Duration::from_secs(1);
const POLLING_INTERVAL: Duration = Duration::from_millis(100);

/// A place in the spool, and a log offset that covers every write before it.
type Milestone = (Place, u64);

pub struct Delivery {
    node: Arc<Node>,
    /// The next one for each peer to reach.
    milestones: Mutex<HashMap<Site, Milestone>>,
    notice: watch::Sender<Notice>,
}

impl Delivery {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, milestones: Mutex::default(), notice: watch::Sender::default() }
    }

    /// Under steady writes a cursor never reaches `latest`, so an earlier milestone is kept for it.
    pub fn advance(&self, peer: &Site, cursor: u64, latest: Milestone) {
        let mut milestones = self.milestones.lock();
        let milestone = milestones.entry(peer.clone()).or_insert(latest);
        if let Some((place, _)) =
            [latest, *milestone].into_iter().find(|(_, offset)| cursor >= *offset)
        {
            *milestone = latest;
            self.notice
                .send_if_modified(|notice| notice.insert(peer.clone(), place) != Some(place));
        }
    }

    pub async fn keep_posting(self: Arc<Self>) {
        let mut changes = self.notice.subscribe();
        loop {
            let notice = changes.borrow_and_update().clone();
            // `health` reports a node that does not answer.
            self.node.post(&notice).await.ok();
            timeout(POSTING_INTERVAL, changes.changed()).await.ok();
        }
    }

    /// Fails if a node stays down or without a daemon, since nothing can then be known of its writes.
    pub async fn await_others(&self, peer: &Site) -> Result<()> {
        let mut ends = HashMap::new();
        let mut all_served = Instant::now();
        loop {
            let mut others = self.node.members().await?;
            others.drain(..others.len().min(1));
            if others.iter().any(|other| !ends.contains_key(&other.name)) {
                for (name, end) in self.node.flush_all().await? {
                    ends.entry(name).or_insert(end);
                }
            }
            others.retain(|other| {
                !ends.get(&other.name).is_some_and(|end| other.has_delivered(peer, *end))
            });
            match others.iter().find(|other| !other.has_daemon()) {
                None if others.is_empty() => return Ok(()),
                None => all_served = Instant::now(),
                Some(silent) if all_served.elapsed() > NOTICE_LIFE => {
                    return Err(refusal(silent.finding()));
                }
                Some(_) => {}
            }
            sleep(POLLING_INTERVAL).await;
        }
    }
}
