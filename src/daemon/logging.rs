//! Logs, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{LogConfig, LogFormat, LogLevel};

pub fn start_logging(config: &LogConfig) {
    let level = match config.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    // Client libraries stay silent: we report their errors, and their traces hold passwords and values.
    let filter = Targets::new()
        .with_target("rabl", level)
        .with_targets([("fjall", LevelFilter::ERROR), ("lsm_tree", LevelFilter::ERROR)]);
    let registry = tracing_subscriber::registry().with(filter);
    let lines = || fmt::layer().with_writer(std::io::stderr).with_target(false);
    match config.format {
        LogFormat::Text => registry.with(lines().with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => registry.with(lines().json().flatten_event(true)).init(),
    }
}
