//! Starting, stopping, limiting and waiting for links.

use std::time::Duration;

use clap::Subcommand;

use super::{Client, Result, size, wait};
use crate::{
    api::admin::links::{Bandwidth, Choice, Declared, Switched, Wait},
    config::parse_rate,
    object::Site,
};

#[derive(Subcommand)]
pub enum Command {
    /// Resume replication, both ways; what was written meanwhile follows
    Start {
        /// One peer or feed target; all peers if absent
        peer: Option<Site>,
    },
    /// Pause replication, both ways, until `start`; it stays paused over a restart
    Stop {
        /// One peer or feed target; all peers if absent
        peer: Option<Site>,
    },
    /// Exit 0 once the peers have applied everything written here before the call
    Wait {
        /// One peer; all if absent
        peer: Option<Site>,
        /// Exit 1 after this long
        #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Limit what is sent to a peer, after compression
    Bandwidth {
        peer: Site,
        /// Bytes a second, as in 500KiB or 10MB, or `off`
        #[arg(value_parser = parse_limit)]
        rate: Rate,
    },
    /// Declare this site's exchanges and queues ahead of time
    Setup,
}

#[derive(Clone)]
pub struct Rate(Option<u64>);

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::Start { peer } => switch(client, "/api/start", peer).await,
            Self::Stop { peer } => switch(client, "/api/stop", peer).await,
            Self::Wait { peer, timeout } => wait::run(client, Wait { peer, timeout }).await,
            Self::Bandwidth { peer, rate } => {
                let wanted = Bandwidth { peer, bytes_per_second: rate.0 };
                let set: Bandwidth = client.post("/api/bandwidth", &wanted).await?;
                client.print(&set, |set| match set.bytes_per_second {
                    Some(rate) => format!("{} is limited to {}/s", set.peer, size(rate)),
                    None => format!("{} has no limit", set.peer),
                })
            }
            Self::Setup => {
                let declared: Declared = client.post("/api/setup", &()).await?;
                client.print(&declared, |declared| match &declared.queues[..] {
                    [] => "This site sends to no peer, so there is nothing to declare.".into(),
                    queues => format!(
                        "declared the exchange {} and the queues {}",
                        declared.exchange,
                        queues.join(", ")
                    ),
                })
            }
        }
    }
}

async fn switch(client: &Client, path: &str, peer: Option<Site>) -> Result {
    let switched: Switched = client.post(path, &Choice { peer }).await?;
    client.print(&switched, |switched| match switched.running {
        _ if switched.peers.is_empty() => "This site has no peers.".into(),
        true => format!("started: {}", switched.peers.join(", ")),
        false => format!("stopped: {}", switched.peers.join(", ")),
    })
}

fn parse_limit(text: &str) -> Result<Rate, String> {
    Ok(Rate(if text == "off" { None } else { Some(parse_rate(text)?.0) }))
}
