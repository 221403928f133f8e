//! The rabl daemon.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::Result;
use clap::Parser;
use rabl::{
    config::Config,
    daemon::{self, Daemon, Ending},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Replicates one site's store to and from its peers. Runs in the foreground until SIGTERM.
#[derive(Parser)]
#[command(name = "rabld", version)]
struct Arguments {
    /// The site's TOML file; `rablctl init` writes a first one
    #[arg(short, long, value_name = "FILE", env = "RABL_CONFIG")]
    config: PathBuf,
    /// Check the config, its secrets and its certificates, and exit
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let checked = Config::load(&arguments.config).map_err(Into::into).and_then(|config| {
        daemon::preflight(&config)?;
        Ok(config)
    });
    let (error, code) = match checked {
        Err(error) => (error, 2),
        Ok(_) if arguments.check => return ExitCode::SUCCESS,
        Ok(config) => match run(config) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (error, 1),
        },
    };
    eprintln!("rabld: {error:#}");
    ExitCode::from(code)
}

fn run(config: Config) -> Result<()> {
    daemon::start_logging(&config.log);
    let runtime = tokio::runtime::Runtime::new()?;
    let ending = runtime.block_on(async {
        let daemon = Daemon::open(config).await?;
        let serving = rabl::api::serve(&daemon).await?;
        daemon.run(serving).await
    });
    // All that was acknowledged is on disk, so a scan or a compaction need not be waited for.
    std::mem::forget(runtime);
    if ending? == Ending::Restart {
        return Err(Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .exec()
            .into());
    }
    Ok(())
}
