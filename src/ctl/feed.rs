//! The change feed's commands.

use clap::Subcommand;

use super::{Client, Result};

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _client: &Client) -> Result {
        match self {}
    }
}
