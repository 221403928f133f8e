//! `rablctl`: each command calls the admin API, and prints a table for people or JSON for scripts.

mod client;
mod count;
mod doctor;
mod failure;
mod feed;
mod hooks;
mod init;
mod links;
mod objects;
mod output;
mod overview;
mod parked;
mod pin;
mod repair;
mod stats;
mod status;
mod survey;
mod target;
mod wait;

use std::{ffi::OsString, os::unix::ffi::OsStrExt, process::ExitCode};

use clap::{Args, CommandFactory, Parser, Subcommand};

pub use client::Client;
pub use failure::{Failure, Result};
pub use output::*;
use target::Target;

use crate::object::Bucket;

const EXIT_CODES: &str = "Exit codes: 0 success; 1 no (not found, differs, timed out, unhealthy); \
                          2 wrong usage; 3 the daemon cannot be reached.";

/// Controls and inspects a running rabld.
#[derive(Parser)]
#[command(name = "rablctl", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Print JSON instead of tables
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Status(status::Command),
    #[command(flatten)]
    Links(links::Command),
    #[command(flatten)]
    Hooks(hooks::Command),
    #[command(flatten)]
    Objects(objects::Command),
    #[command(flatten)]
    Repair(repair::Command),
    #[command(flatten)]
    Feed(feed::Command),
    /// Handle messages and objects that could not be applied or sent
    #[command(subcommand)]
    Parked(parked::Command),
    /// Check the config, brokers, store, disk, clocks and peers; warnings alone exit 0
    Doctor,
    /// Write a first config file: the one that --config names, or rabl.toml
    Init(init::Init),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// A bucket as the command line names it.
#[derive(Args)]
pub struct BucketName {
    /// The bucket or table, taken literally
    bucket: OsString,
    /// The bucket type, or PostgreSQL schema
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<OsString>,
}

impl BucketName {
    pub fn bucket(&self) -> Bucket {
        let kind = self.kind.as_deref().unwrap_or_default();
        Bucket::new(kind.as_bytes(), self.bucket.as_bytes())
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

async fn run(arguments: Arguments) -> Result {
    let client = || Client::new(&arguments.target, arguments.json);
    match arguments.command {
        Command::Status(command) => command.run(&client()?).await,
        Command::Links(command) => command.run(&client()?).await,
        Command::Hooks(command) => command.run(&client()?).await,
        Command::Objects(command) => command.run(&client()?).await,
        Command::Repair(command) => command.run(&client()?).await,
        Command::Feed(command) => command.run(&client()?).await,
        Command::Parked(command) => command.run(&client()?).await,
        Command::Doctor => doctor::run(&arguments.target, arguments.json).await,
        Command::Init(init) => init.run(arguments.target.config.as_deref(), arguments.json),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "rablctl", &mut script);
            say(String::from_utf8_lossy(&script))
        }
    }
}
