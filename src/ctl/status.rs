//! How the site and its links stand.

use clap::Subcommand;
use serde::Serialize;

use super::{Client, Failure, Result, number, printable, size, span, stats, table};
use crate::{peer::PeerStatus, report::Status};

#[derive(Subcommand)]
pub enum Command {
    /// Show each link's state, backlog, lag and last error
    Status,
    /// Exit 0 if the store and every running link are healthy, and else say why not
    Health,
    /// Show counters and latency histograms for each peer
    Stats,
    /// Show the settings in force, with secrets hidden
    ShowConfig,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::Status => client.print(&client.get("/api/status").await?, describe),
            Self::Health => {
                let Status { healthy, problems, .. } = client.get("/api/status").await?;
                let health = serde_json::json!({ "healthy": healthy, "problems": problems });
                client.print(&health, |_| if healthy { "healthy" } else { "unhealthy" }.into())?;
                if healthy { Ok(()) } else { Err(Failure::No(problems.join("\n"))) }
            }
            Self::Stats => client.print(&client.get("/api/stats").await?, stats::describe),
            Self::ShowConfig => client.print(&client.get("/api/config").await?, as_toml),
        }
    }
}

fn describe(status: &Status) -> String {
    let mut lines = vec![format!(
        "{}: {}, {} store, up {}",
        status.cluster_name,
        if status.healthy { "healthy" } else { "UNHEALTHY" },
        status.store,
        span(status.uptime_seconds.floor()),
    )];
    let header = ["PEER", "PRODUCER", "CONSUMER", "BACKLOG", "BYTES", "LAG"];
    lines.push(table(header, status.peers.iter().map(row)));
    lines.extend(status.problems.iter().map(|problem| format!("problem: {}", printable(problem))));
    lines.join("\n")
}

fn row(peer: &PeerStatus) -> [String; 6] {
    let (producer, consumer) = (peer.producer.as_ref(), peer.consumer.as_ref());
    [
        Some(peer.name.to_string()),
        producer.map(|producer| word(producer.state)),
        consumer.map(|consumer| word(consumer.state)),
        producer.map(|producer| number(producer.backlog)),
        producer.map(|producer| size(producer.backlog_bytes)),
        producer.map(|producer| span(producer.lag_seconds)),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// A state's name, as the JSON has it.
pub(super) fn word(state: impl Serialize) -> String {
    let name = serde_json::to_value(state).unwrap_or_default();
    name.as_str().unwrap_or_default().into()
}

fn as_toml(config: &serde_json::Value) -> String {
    // TOML has no null: an unset key is left out.
    fn drop_nulls(value: &mut serde_json::Value) {
        if let Some(table) = value.as_object_mut() {
            table.retain(|_, value| !value.is_null());
            table.values_mut().for_each(drop_nulls);
        } else if let Some(array) = value.as_array_mut() {
            array.iter_mut().for_each(drop_nulls);
        }
    }
    let mut config = config.clone();
    drop_nulls(&mut config);
    toml::to_string(&config).map_or_else(|_| format!("{config:#}"), |text| text.trim_end().into())
}
