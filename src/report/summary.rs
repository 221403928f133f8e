//! The few figures that every heartbeat carries, so that a silent site's last ones are known.

use serde::{Deserialize, Serialize};

use super::{Reporter, count::bucket_digest, trend::Reading};
use crate::{object::Bucket, peer::Peer};

/// JSON with defaults, so that releases can add to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Summary {
    healthy: bool,
    backlog: u64,
    backlog_bytes: u64,
    lag_seconds: f64,
    /// The latest counts made there, by [`bucket_digest`].
    counts: Vec<(u64, PastCount)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PastCount {
    pub objects: u64,
    pub bytes: u64,
    pub age_seconds: f64,
}

/// What a peer last said of itself. The backlog is what it had yet to bring to this site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heard {
    pub age_seconds: f64,
    pub healthy: bool,
    pub backlog: u64,
    pub backlog_bytes: u64,
    pub lag_seconds: f64,
    /// Its last count of the bucket in question, if it had made one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<PastCount>,
}

impl Reporter {
    pub(super) fn publish_summaries(&self, readings: &[Reading]) {
        let store_works = !matches!(*self.store_health.borrow(), Some(Err(_)));
        let healthy =
            store_works && readings.iter().all(|reading| reading.status.problems.is_empty());
        for Reading { peer, status, .. } in readings {
            let producer = status.producer.as_ref();
            let summary = Summary {
                healthy,
                backlog: producer.map_or(0, |producer| producer.backlog),
                backlog_bytes: producer.map_or(0, |producer| producer.backlog_bytes),
                lag_seconds: producer.map_or(0.0, |producer| producer.lag_seconds),
                counts: self.counter.latest(),
            };
            peer.set_summary(serde_json::to_vec(&summary).expect("it is plain data").into());
        }
    }
}

impl Heard {
    /// Over a site's daemons, backlogs add up and the age is that of the latest news.
    pub(super) fn from(peer: &Peer, bucket: Option<&Bucket>) -> Option<Self> {
        let wanted = bucket.map(bucket_digest);
        let each = peer.summaries().into_iter().filter_map(|(_, age, bytes)| {
            let (summary, age_seconds) = (serde_json::from_slice(&bytes).ok()?, age.as_secs_f64());
            let Summary { healthy, backlog, backlog_bytes, lag_seconds, counts } = summary;
            let count = counts.into_iter().find(|(digest, _)| Some(*digest) == wanted);
            let count = count.map(|(_, count)| PastCount {
                age_seconds: count.age_seconds + age_seconds,
                ..count
            });
            Some(Self { age_seconds, healthy, backlog, backlog_bytes, lag_seconds, count })
        });
        each.reduce(|all, one| Self {
            age_seconds: all.age_seconds.min(one.age_seconds),
            healthy: all.healthy && one.healthy,
            backlog: all.backlog.saturating_add(one.backlog),
            backlog_bytes: all.backlog_bytes.saturating_add(one.backlog_bytes),
            lag_seconds: all.lag_seconds.max(one.lag_seconds),
            count: all.count.or(one.count),
        })
    }
}
