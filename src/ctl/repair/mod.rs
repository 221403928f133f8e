//! Commands that compare, repair, dump and load.

mod compare;

use clap::Subcommand;

use super::{Client, Result};
use crate::sync::Purpose;

#[derive(Subcommand)]
pub enum Command {
    /// Compare contents with the peers; exit 1 if anything needs repair
    Verify(compare::Arguments),
    /// Compare contents with the peers, and repair both ways
    Sync(compare::Arguments),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::Verify(arguments) => arguments.run(client, Purpose::Verify).await,
            Self::Sync(arguments) => arguments.run(client, Purpose::Sync).await,
        }
    }
}
