//! One link's statistics. Each is kept for `rablctl stats` and handed to Prometheus in one step.

use std::sync::atomic::{AtomicU64, Ordering};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use crate::wire::Commits;

/// Without buckets, Prometheus would get summaries, which cannot be aggregated.
pub const LATENCY_BUCKETS_SECONDS: &[f64] = &[
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0,
    300.0, 1800.0,
];

const SIGNIFICANT_DIGITS: u8 = 2;

pub struct Count {
    pub name: &'static str,
    value: AtomicU64,
    exported: metrics::Counter,
}

pub struct Latency {
    microseconds: Mutex<Histogram<u64>>,
    exported: metrics::Histogram,
}

/// Counters count objects, unless they say otherwise, from the daemon's start.
pub struct Meters {
    pub publish: Count,
    pub publish_fail: Count,
    pub publish_blocked: Count,
    pub returned: Count,
    pub delivered: Count,
    pub consume: Count,
    pub consume_fail: Count,
    pub decode_error: Count,
    pub bytes_uncompressed: Count,
    pub bytes_compressed: Count,
    pub question_bytes: Count,
    pub queue_latency: Latency,
    pub put_latency: Latency,
    pub commit_to_receipt: Latency,
}

impl Meters {
    pub(super) fn new(peer: &str) -> Self {
        let count = |name, help: &'static str| {
            let metric = format!("rabl_{name}_total");
            metrics::describe_counter!(metric.clone(), help);
            Count {
                name,
                value: AtomicU64::new(0),
                exported: metrics::counter!(metric, "peer" => peer.to_owned()),
            }
        };
        let latency = |name: &str, help: &'static str| {
            let metric = format!("rabl_{name}_seconds");
            metrics::describe_histogram!(metric.clone(), help);
            let microseconds =
                Mutex::new(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"));
            Latency {
                microseconds,
                exported: metrics::histogram!(metric, "peer" => peer.to_owned()),
            }
        };
        Self {
            publish: count("publish", "Objects that the broker confirmed."),
            publish_fail: count(
                "publish_fail",
                "Objects whose publish failed. They are sent again.",
            ),
            publish_blocked: count("publish_blocked", "Objects held by a broker alarm."),
            returned: count(
                "return",
                "Objects that the broker returned as unroutable. They are sent again.",
            ),
            delivered: count("delivered", "Objects that the peer's receipts cover."),
            consume: count("consume", "Objects applied."),
            consume_fail: count(
                "consume_fail",
                "Objects that could not be applied, and were parked.",
            ),
            decode_error: count("decode_error", "Unreadable messages."),
            bytes_uncompressed: count(
                "bytes_uncompressed",
                "Bytes of objects sent, before compression.",
            ),
            bytes_compressed: count(
                "bytes_compressed",
                "Bytes of objects sent, after compression.",
            ),
            question_bytes: count(
                "question_bytes",
                "Bytes of questions and answers sent, as for a sync.",
            ),
            queue_latency: latency(
                "queue_latency",
                "From commit at the peer to arrival here, corrected for clock skew.",
            ),
            put_latency: latency("put_latency", "Time to apply an object's batch durably."),
            commit_to_receipt: latency(
                "commit_to_receipt",
                "From commit here to the peer's receipt, on one clock.",
            ),
        }
    }

    pub fn counts(&self) -> [&Count; 11] {
        [
            &self.publish,
            &self.publish_fail,
            &self.publish_blocked,
            &self.returned,
            &self.delivered,
            &self.consume,
            &self.consume_fail,
            &self.decode_error,
            &self.bytes_uncompressed,
            &self.bytes_compressed,
            &self.question_bytes,
        ]
    }
}

impl Count {
    pub fn get(&self) -> u64 {
        self.value.load(Ordering::Relaxed)
    }

    pub(super) fn add(&self, amount: u64) {
        self.value.fetch_add(amount, Ordering::Relaxed);
        self.exported.increment(amount);
    }
}

impl Latency {
    /// In microseconds.
    pub fn snapshot(&self) -> Histogram<u64> {
        self.microseconds.lock().clone()
    }

    pub(super) fn record(&self, microseconds: u64, objects: u64) {
        // The histogram grows to fit, and refuses only spans of millennia.
        self.microseconds.lock().record_n(microseconds, objects).ok();
        self.exported.record_many(microseconds as f64 / 1e6, objects as usize);
    }

    pub(super) fn record_since(&self, commits: &Commits, now_us: u64) {
        commits.0.iter().for_each(|(time_us, objects)| {
            self.record(now_us.saturating_sub(*time_us), u64::from(*objects))
        });
    }
}
