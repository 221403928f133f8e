//! Measures replication from outside, over HTTP. `bin/bench` runs it, and docs/performance.md
//! explains its figures.

mod calls;
mod drive;
mod feed;
mod http;
mod measures;
mod repair;
mod report;
mod scenarios;
#[path = "../../tests/support/mod.rs"]
mod support;
mod systems;
mod usage;
mod workload;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use drive::Load;
use measures::Meter;
use report::Report;
use systems::{CouchDb, Rabl, Running, System};
use workload::{KIB_OF_JSON, Kind};

/// Measures rabl beside CouchDB, or any two HTTP endpoints, and checks every object at the sink.
#[derive(Parser)]
#[command(
    bin_name = "bin/bench",
    after_help = "RABL_TEST_BINARIES names a folder with another rabld and rablctl to measure, \
                  RABL_TEST_BROKER a running broker to use, and TMPDIR the disk."
)]
struct Options {
    #[arg(default_values = ["latency", "drain", "live", "nhs"])]
    measures: Vec<Measure>,
    /// How long each measure writes; a drain's backlog takes twice that
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// A rough look at rabl alone, writing for 1 s
    #[arg(long, conflicts_with = "duration")]
    quick: bool,
    /// Repeat on fresh sites, and report medians
    #[arg(long, default_value_t = 1)]
    rounds: u32,
    /// CouchDB's start script; if empty, rabl runs alone
    #[arg(long, env = "COUCHDB", value_name = "FILE", default_value = "")]
    couchdb: String,
    /// How many objects `full`, `repair` and `calls` store first
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    stored: u64,
    /// Their size in bytes
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(16..=1 << 20))]
    stored_size: u32,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten)]
    running: Running,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// One write at a time, until a read at the sink returns it
    Latency,
    /// The rate at which the sink applies a backlog
    Drain,
    /// 64 connections write new 1 KiB JSON objects
    Live,
    /// The same with 1 to 100 kB, and one in 101 of 0.5 to 1.5 MB
    Nhs,
    /// rabl alone: drain and lag across an 80 ms round trip
    Wan,
    /// rabl alone: bytes on a 10 Mbit/s link
    Wire,
    /// rabl alone: one site writes and four apply
    FiveSites,
    /// rabl alone: 8 keys written at both sites
    HotKeys,
    /// rabl alone: CPU and memory at rest
    Idle,
    /// rabl alone: rates and restarts with many objects stored
    Full,
    /// rabl alone: seeding, verify, sync and dump with many objects stored
    Repair,
    /// rabl alone: each command and query, with 100 objects stored and with many
    Calls,
    /// rabl alone: a backlog through a tail and each kind of target
    Feed,
    /// rabl alone: the live rate beside 100 stalled or idle tails
    Readers,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if options.quick {
        options.duration = Duration::from_secs(1);
        options.couchdb.clear();
    }
    let mut report = Report::default();
    for _ in 0..options.rounds {
        round(&options, &mut report)?;
    }
    println!("\n{}", report.table());
    Ok(())
}

fn round(options: &Options, report: &mut Report) -> Result<()> {
    let wanted = |measure| options.measures.contains(&measure);
    let meter = &mut Meter { name: "rabl", report, duration: options.duration };
    let common = [Measure::Latency, Measure::Drain, Measure::Live, Measure::Nhs];
    if options.running.source.is_some() {
        anyhow::ensure!(
            options.measures.iter().all(|measure| common.contains(measure)),
            "with --source, choose among latency, drain, live and nhs"
        );
        meter.name = "measured";
        return compare(meter, &options.running, wanted);
    }
    for measure in &options.measures {
        match measure {
            Measure::Wan => scenarios::wan(meter)?,
            Measure::Wire => scenarios::wire(meter)?,
            Measure::FiveSites => scenarios::five_sites(meter)?,
            Measure::HotKeys => scenarios::hot_keys(meter)?,
            Measure::Idle => scenarios::idle(meter)?,
            Measure::Full => scenarios::full(meter, options.stored, options.stored_size as usize)?,
            Measure::Repair => repair::repair(meter, options.stored, options.stored_size as usize)?,
            Measure::Calls => calls::calls(meter, options.stored, options.stored_size as usize)?,
            Measure::Feed => feed::backlog(meter)?,
            Measure::Readers => feed::readers(meter)?,
            Measure::Latency | Measure::Drain | Measure::Live | Measure::Nhs => {}
        }
    }
    if common.into_iter().any(wanted) {
        compare(meter, &Rabl::pair(), wanted)?;
        if !options.couchdb.is_empty() {
            meter.name = "CouchDB";
            compare(meter, &CouchDb::start(options.couchdb.as_ref())?, wanted)?;
        }
    }
    Ok(())
}

/// The order is fixed. The lightest goes first, so that no measure runs into the compaction of a
/// heavier one, and CouchDB has little to read again when its replication resumes.
fn compare(meter: &mut Meter, system: &dyn System, wanted: impl Fn(Measure) -> bool) -> Result<()> {
    meter.warm_up(system)?;
    if wanted(Measure::Latency) {
        meter.latency(system)?;
    }
    if wanted(Measure::Drain) {
        meter.drain("Drain", system, KIB_OF_JSON, Load::lasting(meter.duration * 2))?;
    }
    if wanted(Measure::Live) {
        meter.live("Live", system, KIB_OF_JSON)?;
    }
    if wanted(Measure::Nhs) {
        meter.live("NHS mix", system, Kind::NhsMix)?;
    }
    meter.peak_memory("Peak memory", system)
}
