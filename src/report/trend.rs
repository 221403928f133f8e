//! A link's recent past: its rates, its latency and its forecast.

use std::{collections::VecDeque, sync::Arc};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::forecast::{Forecast, Forecaster, Sample};
use crate::{
    peer::{Peer, PeerStatus, ProducerState},
    store::log::Mark,
};

const HISTORY_POINTS: usize = 300;
const RECENT_POINTS: usize = 5;
/// What applying an object costs beside its bytes, so that tiny ones are not free.
const OBJECT_COST_BYTES: f64 = 128.0;

/// A link as it was read at one moment.
pub(super) struct Reading {
    pub peer: Arc<Peer>,
    pub status: PeerStatus,
    pub head: Mark,
    pub seconds: f64,
}

/// One second of a link.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    pub sent_per_second: f64,
    pub received_per_second: f64,
    pub backlog: u64,
}

/// A link over the last five seconds. Rates count objects.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Recent {
    pub written_per_second: f64,
    pub sent_per_second: f64,
    pub received_per_second: f64,
    /// From commit to receipt, if there was any.
    pub latency_p50_seconds: Option<f64>,
    pub latency_p99_seconds: Option<f64>,
}

/// Running totals at one moment.
struct Totals {
    seconds: f64,
    written: u64,
    sent: u64,
    received: u64,
    latency_us: Histogram<u64>,
}

#[derive(Default)]
pub(super) struct Trend {
    forecaster: Forecaster,
    totals: VecDeque<Totals>,
    history: VecDeque<Point>,
    pub recent: Recent,
}

impl Trend {
    pub fn observe(&mut self, reading: &Reading) {
        if let Some(sample) = reading.sample() {
            self.forecaster.observe(sample);
        }
        if self.totals.back().is_some_and(|last| last.seconds.floor() == reading.seconds.floor()) {
            return;
        }
        let now = reading.totals();
        if let (Some(oldest), Some(last)) = (self.totals.front(), self.totals.back()) {
            self.recent = now.since(oldest);
            let Recent { sent_per_second, received_per_second, .. } = now.since(last);
            let backlog = reading.status.producer.as_ref().map_or(0, |producer| producer.backlog);
            let point = Point { sent_per_second, received_per_second, backlog };
            push_capped(&mut self.history, point, HISTORY_POINTS);
        }
        push_capped(&mut self.totals, now, RECENT_POINTS);
    }

    /// `None` if we do not send to the peer.
    pub fn forecast(&self, reading: &Reading) -> Option<Forecast> {
        Some(self.forecaster.forecast(&reading.sample()?))
    }

    pub fn history(&self) -> Vec<Point> {
        self.history.iter().copied().collect()
    }
}

impl Reading {
    fn sample(&self) -> Option<Sample> {
        let (status, producer) = (&self.status, self.status.producer.as_ref()?);
        let work = |objects: u64, bytes: u64| objects as f64 * OBJECT_COST_BYTES + bytes as f64;
        Some(Sample {
            seconds: self.seconds,
            flowing: producer.state == ProducerState::Connected
                && status.reachable
                && !status.stopped_there,
            written: work(self.head.objects, self.head.object_bytes),
            backlog: work(producer.backlog, producer.backlog_bytes),
            receipts: self.peer.meters.delivered.get(),
            lag_seconds: producer.lag_seconds,
            sync_owed: producer.sync_owed.is_some(),
            bandwidth: producer.bandwidth,
        })
    }

    fn totals(&self) -> Totals {
        let meters = &self.peer.meters;
        Totals {
            seconds: self.seconds,
            written: self.head.objects,
            sent: meters.delivered.get(),
            received: meters.consume.get(),
            latency_us: meters.commit_to_receipt.snapshot(),
        }
    }
}

impl Totals {
    fn since(&self, earlier: &Self) -> Recent {
        let rate = |total: fn(&Self) -> u64| {
            total(self).saturating_sub(total(earlier)) as f64 / (self.seconds - earlier.seconds)
        };
        let mut latency_us = self.latency_us.clone();
        let is_measured =
            latency_us.subtract(&earlier.latency_us).is_ok() && !latency_us.is_empty();
        let latency =
            |quantile| is_measured.then(|| latency_us.value_at_quantile(quantile) as f64 / 1e6);
        Recent {
            written_per_second: rate(|totals| totals.written),
            sent_per_second: rate(|totals| totals.sent),
            received_per_second: rate(|totals| totals.received),
            latency_p50_seconds: latency(0.5),
            latency_p99_seconds: latency(0.99),
        }
    }
}

fn push_capped<T>(queue: &mut VecDeque<T>, item: T, cap: usize) {
    if queue.len() == cap {
        queue.pop_front();
    }
    queue.push_back(item);
}
