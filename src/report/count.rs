//! Counting a bucket.

use std::{collections::VecDeque, time::Instant};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Heard, PastCount, Reporter};
use crate::{
    clock::now_us,
    object::{Bucket, Site},
    store::{Found, Result},
};

/// How many buckets' last counts ride on heartbeats.
const REMEMBERED: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Count {
    /// Those that a reader is shown, and the size of their values.
    pub objects: u64,
    pub bytes: u64,
    /// Stored copies that fail their checksum, which are not counted.
    pub damaged: u64,
    /// Changes, to any bucket, that peers have yet to bring to the site.
    pub awaited: u64,
    /// Peers that send to the site and are not heard, so that more may be awaited.
    pub unheard: Vec<Site>,
}

#[derive(Default)]
pub(super) struct Counter {
    /// One scan at a time, however many ask.
    scanning: tokio::sync::Mutex<()>,
    made: Mutex<VecDeque<(u64, Count, Instant)>>,
}

/// Stands for a bucket in heartbeats, which a long name would swell.
pub(super) fn bucket_digest(bucket: &Bucket) -> u64 {
    bucket.key("").digest()
}

impl Counter {
    pub fn latest(&self) -> Vec<(u64, PastCount)> {
        let past = |(digest, count, made): &(u64, Count, Instant)| {
            let age_seconds = made.elapsed().as_secs_f64();
            (*digest, PastCount { objects: count.objects, bytes: count.bytes, age_seconds })
        };
        self.made.lock().iter().map(past).collect()
    }

    fn remember(&self, bucket: &Bucket, count: Count) {
        let (digest, mut made) = (bucket_digest(bucket), self.made.lock());
        made.retain(|(other, ..)| *other != digest);
        made.push_front((digest, count, Instant::now()));
        made.truncate(REMEMBERED);
    }
}

impl Reporter {
    pub async fn count(&self, bucket: &Bucket) -> Result<Count> {
        let _turn = self.counter.scanning.lock().await;
        let mut count = Count::default();
        for peer in self.daemon.peers.values().filter(|peer| peer.config.direction.receives()) {
            let backlog = Heard::from(peer, None).map_or(0, |heard| heard.backlog);
            count.awaited = count.awaited.saturating_add(backlog);
            count.unheard.extend(peer.nodes().is_empty().then(|| peer.name.clone()));
        }
        let (store, now_us) = (&self.daemon.store, now_us());
        let mut pages = store.scan(Some(vec![bucket.clone()])).await?.pages;
        while let Some(page) = pages.try_next().await? {
            for found in page {
                let shown = match found {
                    // Only the store knows whether this bucket shows the winner or all of them.
                    Found::Object(object) if object.siblings.len() > 1 => {
                        store.get(object.id).await?
                    }
                    Found::Object(object) => object.siblings,
                    Found::Missing => continue,
                    Found::Damaged(_) => {
                        count.damaged += 1;
                        continue;
                    }
                };
                let mut live = shown.iter().filter(|sibling| sibling.is_live(now_us)).peekable();
                count.objects += u64::from(live.peek().is_some());
                count.bytes += live.map(|sibling| sibling.content.value.len() as u64).sum::<u64>();
            }
        }
        self.counter.remember(bucket, count.clone());
        Ok(count)
    }
}
