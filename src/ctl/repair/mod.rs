//! Commands that compare, repair, dump and load.

mod compare;
mod conflicts;
mod snapshots;

use std::path::PathBuf;

use clap::Subcommand;
use indicatif::ProgressBar;

use super::{Client, Result, span};
use crate::sync::Purpose;

#[derive(Subcommand)]
pub enum Command {
    /// Compare contents with the peers; exit 1 if anything needs repair
    Verify(compare::Arguments),
    /// Compare contents with the peers, and repair both ways
    Sync(compare::Arguments),
    /// Look at, restore or discard the writes that lost a conflict
    #[command(subcommand)]
    Conflicts(conflicts::Command),
    /// Write a snapshot of the store, with its position in the change stream
    Dump {
        /// Standard output if absent or `-`
        file: Option<PathBuf>,
    },
    /// Merge a dump into the store
    Load {
        /// Standard input if absent or `-`
        file: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        let named = |file: Option<PathBuf>| file.filter(|file| file.as_os_str() != "-");
        match self {
            Self::Verify(arguments) => arguments.run(client, Purpose::Verify).await,
            Self::Sync(arguments) => arguments.run(client, Purpose::Sync).await,
            Self::Conflicts(command) => command.run(client).await,
            Self::Dump { file } => snapshots::dump(client, named(file)).await,
            Self::Load { file } => snapshots::load(client, named(file)).await,
        }
    }
}

/// A total is an estimate, and some stores give none.
fn show_progress(bar: &ProgressBar, doing: &str, done: u64, total: Option<u64>) {
    let total = total.filter(|total| (1..=*total).contains(&done));
    bar.set_length(total.unwrap_or(u64::MAX));
    bar.set_position(done);
    bar.set_message(match total {
        Some(_) => format!("{doing}, ETA {}", span(bar.eta().as_secs_f64().ceil())),
        None => doing.to_owned(),
    });
}
