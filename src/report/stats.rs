//! Counters and latencies since the daemon's start, for each peer and in all.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Reporter;
use crate::{
    object::Site,
    peer::{LATENCY_BUCKETS_SECONDS, Latency, Meters, PeerStatus},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stats {
    /// How many were ever recorded, and how many the conflict log still holds.
    pub conflicts: u64,
    pub conflicts_held: u64,
    pub store: BTreeMap<String, u64>,
    pub peers: BTreeMap<Site, Figures>,
    #[serde(flatten)]
    pub totals: Figures,
}

/// Over several peers, counts add up, and the lag and the skew are the worst.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub lag_seconds: f64,
    pub clock_skew_seconds: Option<f64>,
    pub queue_latency: Distribution,
    pub put_latency: Distribution,
    pub commit_to_receipt: Distribution,
    #[serde(flatten)]
    pub counts: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Distribution {
    pub count: u64,
    pub mean_us: u64,
    pub p50_us: u64,
    pub p95_us: u64,
    pub p99_us: u64,
    pub p999_us: u64,
    pub max_us: u64,
    /// From the first that holds anything to the last. Each counts only its own range.
    pub buckets: Vec<Bar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    pub up_to_us: u64,
    pub count: u64,
}

/// These are in the totals even of a site with no peers.
const ALWAYS_COUNTED: [&str; 7] = [
    "publish",
    "publish_fail",
    "publish_blocked",
    "return",
    "consume",
    "consume_fail",
    "decode_error",
];

impl Reporter {
    pub async fn stats(&self) -> Stats {
        let peers = self.daemon.peers.values();
        let links = join_all(peers.map(async |peer| (peer.status().await, &peer.meters))).await;
        let conflicts = self.daemon.local.conflicts.shelf.counts();
        let gauges = self.daemon.store.gauges().into_iter();
        Stats {
            conflicts: conflicts.added,
            conflicts_held: conflicts.held,
            store: gauges.map(|(name, value)| (name.into(), value)).collect(),
            peers: links
                .chunks(1)
                .map(|link| (link[0].0.name.clone(), Figures::of(link)))
                .collect(),
            totals: Figures::of(&links),
        }
    }
}

impl Figures {
    fn of(links: &[(PeerStatus, &Meters)]) -> Self {
        let mut counts: BTreeMap<_, _> = ALWAYS_COUNTED.map(|name| (name.to_owned(), 0)).into();
        let mut add = |name: &str, amount| *counts.entry(name.into()).or_default() += amount;
        for count in links.iter().flat_map(|(_, meters)| meters.counts()) {
            add(count.name, count.get());
        }
        let producers = || links.iter().filter_map(|(status, _)| status.producer.as_ref());
        add("backlog", producers().map(|producer| producer.backlog).sum());
        add("backlog_bytes", producers().map(|producer| producer.backlog_bytes).sum());
        add("parked", links.iter().map(|(status, _)| status.parked()).sum());
        let skews = links.iter().filter_map(|(status, _)| status.clock_skew_seconds);
        let merged = |pick: fn(&Meters) -> &Latency| {
            let histograms = links.iter().map(|(_, meters)| pick(meters).snapshot());
            histograms
                .reduce(|all, one| all + one)
                .as_ref()
                .map(Distribution::of)
                .unwrap_or_default()
        };
        Self {
            lag_seconds: producers().map(|producer| producer.lag_seconds).fold(0.0, f64::max),
            clock_skew_seconds: skews.max_by(|one, other| one.abs().total_cmp(&other.abs())),
            queue_latency: merged(|meters| &meters.queue_latency),
            put_latency: merged(|meters| &meters.put_latency),
            commit_to_receipt: merged(|meters| &meters.commit_to_receipt),
            counts,
        }
    }

    pub fn latencies(&self) -> [(&'static str, &Distribution); 3] {
        [
            ("queue_latency", &self.queue_latency),
            ("put_latency", &self.put_latency),
            ("commit_to_receipt", &self.commit_to_receipt),
        ]
    }
}

impl Distribution {
    fn of(microseconds: &Histogram<u64>) -> Self {
        let max_us = microseconds.max();
        let bounds = LATENCY_BUCKETS_SECONDS.iter().map(|seconds| (seconds * 1e6) as u64);
        let mut buckets: Vec<_> =
            bounds.chain([max_us]).map(|up_to_us| Bar { up_to_us, count: 0 }).collect();
        for recorded in microseconds.iter_recorded() {
            let value = recorded.value_iterated_to();
            if let Some(bar) = buckets.iter_mut().find(|bar| value <= bar.up_to_us) {
                bar.count += recorded.count_at_value();
            }
        }
        while buckets.pop_if(|bar| bar.count == 0).is_some() {}
        Self {
            count: microseconds.len(),
            mean_us: microseconds.mean() as u64,
            p50_us: microseconds.value_at_quantile(0.5),
            p95_us: microseconds.value_at_quantile(0.95),
            p99_us: microseconds.value_at_quantile(0.99),
            p999_us: microseconds.value_at_quantile(0.999),
            max_us,
            buckets: buckets.into_iter().skip_while(|bar| bar.count == 0).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_measurement_falls_in_one_bar() {
        let mut histogram = Histogram::new(2).unwrap();
        assert!(Distribution::of(&histogram).buckets.is_empty());
        histogram.record_n(700, 3).unwrap();
        histogram.record_n(4000, 2).unwrap();
        let bars = Distribution::of(&histogram).buckets;
        let bars: Vec<_> = bars.iter().map(|bar| (bar.up_to_us, bar.count)).collect();
        assert_eq!(bars, [(1000, 3), (2500, 0), (5000, 2)]);

        histogram.record(86_400_000_000).unwrap();
        let bars = Distribution::of(&histogram).buckets;
        assert_eq!(bars.iter().map(|bar| bar.count).sum::<u64>(), 6);
    }
}
