//! What the links could not apply or send.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::{Client, Failure, Result, printable, size, table};
use crate::api::admin::parked::{Detail, Listing, Outcome, Paging, Row, Selection};

const PREVIEW_CHARS: usize = 400;

#[derive(Subcommand)]
pub enum Command {
    /// List them, oldest first, with their reasons
    List {
        /// Start after this number
        #[arg(long, value_name = "NUMBER", default_value_t = 0)]
        after: u64,
        /// List no more than this many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Show one; --json has all of its bytes
    Show { number: u64 },
    /// Apply them again; exit 1 if any stay
    Retry(Chosen),
    /// Drop them for good
    Discard(Chosen),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Chosen {
    /// The numbers that `parked list` shows
    numbers: Vec<u64>,
    /// Every parked item
    #[arg(long)]
    all: bool,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::List { after, limit } => {
                let paging = Paging { after, limit: Some(limit) };
                let request = client.request(Method::GET, "/api/parked").query(&paging);
                client.print(&client.call(request).await?, |listing| list(listing, limit))
            }
            Self::Show { number } => {
                client.print(&client.get(&format!("/api/parked/{number}")).await?, show)
            }
            Self::Retry(chosen) => chosen.send(client, "/api/parked/retry", "applied").await,
            Self::Discard(chosen) => chosen.send(client, "/api/parked/discard", "discarded").await,
        }
    }
}

impl Chosen {
    async fn send(self, client: &Client, path: &str, done: &str) -> Result {
        let outcome: Outcome =
            client.post(path, &Selection { numbers: self.numbers, all: self.all }).await?;
        client.print(&outcome, |outcome| format!("{} {done}", outcome.removed))?;
        let reasons =
            outcome.reasons.iter().map(|(number, reason)| format!("\n  {number}: {reason}"));
        match outcome.staying {
            0 => Ok(()),
            count => {
                Err(Failure::No(format!("{count} still parked:{}", reasons.collect::<String>())))
            }
        }
    }
}

fn list(listing: &Listing, limit: usize) -> String {
    let rows = listing.items.iter().map(|row| {
        [
            row.number.to_string(),
            row.peer.to_string(),
            row.time.clone(),
            subject(row),
            row.reason.clone(),
        ]
    });
    let table = table(["NUMBER", "PEER", "PARKED", "ITEM", "REASON"], rows);
    match listing.items.last() {
        _ if listing.held == 0 => "Nothing is parked.".into(),
        Some(last) if listing.items.len() == limit && listing.held > limit as u64 => {
            format!(
                "{table}\n{} are parked in all; go on with --after {}",
                listing.held, last.number
            )
        }
        _ => table,
    }
}

fn show(detail: &Detail) -> String {
    let row = &detail.row;
    let mut lines = vec![
        format!("{}: {}, from {} at {}", row.number, subject(row), row.peer, row.time),
        format!("reason: {}", row.reason),
    ];
    lines.extend(row.waiting.then(|| "It is retried every few seconds.".into()));
    lines.extend(detail.siblings.iter().map(|version| {
        let value = version
            .bytes()
            .map_or("(deleted)".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        format!("written at {} by {}: {value:.PREVIEW_CHARS$}", version.time, version.origin)
    }));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn subject(row: &Row) -> String {
    match &row.object {
        Some(name) => name.bucket.key(&name.key).to_string(),
        None if row.bytes == 0 => "a message".into(),
        None => format!("a message of {}", size(row.bytes as u64)),
    }
}
