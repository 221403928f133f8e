//! What `/metrics` adds to the links' own counters and histograms.

use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::{Link, Outlook, Reporter};

impl Reporter {
    /// Prometheus text, with every gauge as it stands now.
    pub async fn metrics(&self) -> String {
        let (status, local) = (self.status().await, &self.daemon.local);
        status.peers.iter().for_each(export_link);
        let free_bytes = local.disk.free_bytes().map_or(f64::NAN, |bytes| bytes as f64);
        for (name, help, value) in [
            ("healthy", "1 if /health says so.", status.healthy.into()),
            ("store_up", "1 if the store can replicate.", status.store_healthy.into()),
            (
                "conflicts_held",
                "Losing versions in the conflict log.",
                status.conflicts_held as f64,
            ),
            ("disk_free_bytes", "Free space under data_dir.", free_bytes),
            ("change_log_bytes", "The change log's size.", self.log_bytes() as f64),
            (
                "change_log_max_bytes",
                "The change log's cap.",
                local.config.change_log.max_size.0 as f64,
            ),
        ] {
            gauge!(described(name, help)).set(value);
        }
        for (name, value) in self.daemon.store.gauges() {
            gauge!(described(&format!("store_{name}"), "A figure of the store's own."))
                .set(value as f64);
        }
        describe_counter!("rabl_conflicts_total", "Losing versions ever recorded.");
        counter!("rabl_conflicts_total").absolute(local.conflicts.shelf.counts().added);
        self.daemon.metrics.render()
    }
}

fn export_link(link: &Link) {
    let status = &link.status;
    let (backlog, backlog_bytes, lag_seconds, sync_owed) =
        status.producer.as_ref().map_or((0, 0, 0.0, false), |producer| {
            (
                producer.backlog,
                producer.backlog_bytes,
                producer.lag_seconds,
                producer.sync_owed.is_some(),
            )
        });
    let (eta_seconds, percent) =
        match link.forecast.filter(|forecast| forecast.outlook != Outlook::KeepingUp) {
            Some(forecast) if forecast.outlook == Outlook::NotCatchingUp => {
                (Some(f64::INFINITY), forecast.percent_complete)
            }
            Some(forecast) => (forecast.eta_seconds, forecast.percent_complete),
            None => (Some(0.0), Some(100.0)),
        };
    let is_up = status.reachable && status.problems.is_empty();
    for (name, help, value) in [
        ("link_up", "1 if the peer hears us and the link has no problem.", is_up.into()),
        (
            "link_stopped",
            "1 if an operator has stopped the link, here or there.",
            link.is_stopped().into(),
        ),
        ("lag_seconds", "The age of the oldest change that the peer has not applied.", lag_seconds),
        ("backlog_objects", "Changes that the peer has not applied.", backlog as f64),
        ("backlog_bytes", "The size of those changes.", backlog_bytes as f64),
        (
            "catch_up_eta_seconds",
            "Time to catch up: +Inf for never, NaN if unknown.",
            eta_seconds.unwrap_or(f64::NAN),
        ),
        (
            "complete_ratio",
            "What the peer has of the writes since it last kept up.",
            percent.unwrap_or(f64::NAN) / 100.0,
        ),
        ("sync_owed", "1 if a sync must run before the peer has everything.", sync_owed.into()),
        ("parked_items", "Items parked here for the link.", status.parked() as f64),
        (
            "clock_skew_seconds",
            "The peer's clock less ours.",
            status.clock_skew_seconds.unwrap_or(0.0),
        ),
    ] {
        gauge!(described(name, help), "peer" => status.name.to_string()).set(value);
    }
}

fn described(name: &str, help: &'static str) -> String {
    let metric = format!("rabl_{name}");
    describe_gauge!(metric.clone(), help);
    metric
}
