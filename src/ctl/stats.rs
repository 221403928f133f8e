//! Counters and drawn histograms.

use super::{number, size, span, table};
use crate::report::{Distribution, Figures, Stats};

const BAR_WIDTH: u64 = 40;

pub(super) fn describe(stats: &Stats) -> String {
    let mut parts: Vec<_> =
        stats.peers.iter().map(|(name, figures)| describe_peer(name, figures)).collect();
    let own = [("conflicts", stats.conflicts), ("conflicts_held", stats.conflicts_held)];
    let store = stats.store.iter().map(|(name, value)| (name.as_str(), *value));
    let rows = own.into_iter().chain(store).map(|(name, value)| [name.into(), number(value)]);
    parts.push(table(["THIS SITE", ""], rows));
    parts.join("\n\n")
}

fn describe_peer(name: &str, figures: &Figures) -> String {
    let counts = figures.counts.iter().map(|(name, count)| {
        [name.clone(), if name.contains("bytes") { size(*count) } else { number(*count) }]
    });
    let skew = figures.clock_skew_seconds.map_or("unknown".into(), |skew| format!("{skew:+.3} s"));
    let times = [["lag".into(), span(figures.lag_seconds)], ["clock_skew".into(), skew]];
    let mut parts = vec![table([&format!("PEER {name}"), ""], counts.chain(times))];
    parts.extend(figures.latencies().map(|(name, latency)| draw(name, latency)));
    parts.join("\n\n")
}

fn draw(name: &str, latency: &Distribution) -> String {
    if latency.count == 0 {
        return format!("{name}: nothing measured yet");
    }
    let [p50, p95, p99, p999, max] =
        [latency.p50_us, latency.p95_us, latency.p99_us, latency.p999_us, latency.max_us]
            .map(micros);
    let mut lines =
        vec![format!("{name}: p50 {p50}, p95 {p95}, p99 {p99}, p99.9 {p999}, max {max}")];
    let tallest = latency.buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1).max(1);
    lines.extend(latency.buckets.iter().map(|bucket| {
        let bar = "█".repeat((bucket.count * BAR_WIDTH).div_ceil(tallest) as usize);
        format!("  ≤ {:>9} {:>12} {bar}", micros(bucket.up_to_us), number(bucket.count))
    }));
    lines.join("\n")
}

fn micros(microseconds: u64) -> String {
    span(microseconds as f64 / 1e6)
}
