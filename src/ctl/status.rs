//! How the site and its links stand.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use clap::Subcommand;
use reqwest::Method;

use super::{
    BucketName, Client, Failure, Result, count, emit, json, overview, printable, say, stats, survey,
};
use crate::report::Status;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Subcommand)]
pub enum Command {
    /// Show each link's state, backlog, lag and last error, and when it will catch up
    Status {
        /// Ask every site, through the brokers; exit 1 if one does not answer
        #[arg(long)]
        all_sites: bool,
        /// Redraw every second until interrupted
        #[arg(long)]
        watch: bool,
    },
    /// Exit 0 if the store and every running link are healthy, and else say why not
    Health,
    /// Show counters and latency histograms for each peer
    Stats,
    /// Count a bucket's objects and bytes
    Count {
        #[command(flatten)]
        name: BucketName,
        /// Ask every site, through the brokers; exit 1 if one does not answer
        #[arg(long)]
        all_sites: bool,
    },
    /// Show the settings in force, with secrets hidden
    ShowConfig,
    /// Print the dashboard's address
    Dashboard,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::Status { all_sites, watch: true } => watch(client, all_sites).await,
            Self::Status { all_sites: true, .. } => {
                survey::gather(client, everywhere(client), overview::site, say)
                    .await?
                    .conclude(client)
            }
            Self::Status { .. } => {
                client.print(&client.get("/api/status").await?, overview::describe)
            }
            Self::Health => {
                let Status { healthy, problems, .. } = client.get("/api/status").await?;
                let health = serde_json::json!({ "healthy": healthy, "problems": problems });
                client.print(&health, |_| if healthy { "healthy" } else { "unhealthy" }.into())?;
                if healthy { Ok(()) } else { Err(Failure::No(problems.join("\n"))) }
            }
            Self::Stats => client.print(&client.get("/api/stats").await?, stats::describe),
            Self::Count { name, all_sites } => count::run(client, name.bucket(), all_sites).await,
            Self::ShowConfig => client.print(&client.get("/api/config").await?, as_toml),
            Self::Dashboard => {
                client.get::<Status>("/api/status").await?;
                let url = format!("{}/", client.address);
                client.print(&serde_json::json!({ "url": url }), |_| {
                    format!("{url}\nSign in with any user name. The password is in admin.token, in the daemon's data_dir.")
                })
            }
        }
    }
}

fn everywhere(client: &Client) -> reqwest::RequestBuilder {
    client.request(Method::GET, "/api/status/all")
}

/// Once the daemon has answered, its absence is shown rather than fatal: it may be restarting.
async fn watch(client: &Client, all_sites: bool) -> Result {
    let mut has_answered = false;
    loop {
        match draw(client, all_sites).await {
            Err(Failure::Unreachable(error)) if has_answered && client.json => {
                emit(serde_json::json!({ "error": error }).to_string())?;
            }
            Err(Failure::Unreachable(error)) if has_answered => show_frame(&printable(&error))?,
            drawn => drawn?,
        }
        has_answered = true;
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn draw(client: &Client, all_sites: bool) -> Result {
    if !all_sites {
        let status: Status = client.get("/api/status").await?;
        return if client.json {
            emit(json(&status)?)
        } else {
            show_frame(&overview::describe(&status))
        };
    }
    let mut parts = Vec::new();
    let keep = |part| {
        parts.push(part);
        Ok(())
    };
    let survey = survey::gather(client, everywhere(client), overview::site, keep).await?;
    parts.push(survey.completeness());
    if client.json { emit(json(&survey)?) } else { show_frame(&parts.join("\n")) }
}

fn show_frame(text: &str) -> Result {
    emit(if io::stdout().is_terminal() {
        format!("{CLEAR_SCREEN}{text}")
    } else {
        format!("{text}\n")
    })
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
