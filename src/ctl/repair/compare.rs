//! `verify` and `sync`.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, time::Duration};

use clap::Args;
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use reqwest::Method;
use serde::Serialize;

use super::show_progress;
use crate::{
    api::admin::repair::compare::{Comparison, News},
    ctl::{Client, Failure, Result, counted, number, progress_bar, say, say_json, table},
    object::{Bucket, Site},
    sync::{
        Difference, Progress, Purpose, Report, Stage,
        compare::{Barrier, Lack},
    },
};

#[derive(Args)]
pub struct Arguments {
    /// Every peer if absent
    peer: Option<Site>,
    /// Only this bucket or table
    #[arg(long)]
    bucket: Option<OsString>,
    /// Its bucket type, or PostgreSQL schema
    #[arg(long = "type", value_name = "TYPE", requires = "bucket")]
    kind: Option<OsString>,
    /// How long to wait for a link that is down
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Default, Serialize)]
struct Summary {
    ok: bool,
    differences: u64,
    others: u64,
    peers: Vec<Report>,
    /// The peers that could not be compared.
    failures: Vec<Unfinished>,
}

#[derive(Serialize)]
struct Unfinished {
    peer: Site,
    error: String,
}

impl Arguments {
    pub async fn run(self, client: &Client, purpose: Purpose) -> Result {
        let kind = self.kind.unwrap_or_default();
        let bucket = self.bucket.map(|name| Bucket::new(kind.as_bytes(), name.as_bytes()));
        let path = if purpose.repairs() { "/api/sync" } else { "/api/verify" };
        let asked = Comparison { peer: self.peer, bucket, timeout: self.timeout };
        let mut lines = client.lines(client.request(Method::POST, path).json(&asked)).await?;

        let (bar, mut stage, mut summary) = (progress_bar(1), Stage::Done, Summary::default());
        while let Some(news) = lines.try_next().await? {
            match news {
                News::Progress(progress) => show(&bar, &mut stage, progress, purpose),
                News::Failure { peer, error } => summary.failures.push(Unfinished { peer, error }),
                News::Report(report) => {
                    summary.differences += report.differences;
                    summary.others += report.others;
                    summary.peers.push(report);
                }
            }
        }
        drop(bar);
        summary.ok = summary.failures.is_empty() && summary.peers.iter().all(|report| report.ok);
        if client.json {
            say_json(&summary)?;
        } else if summary.peers.is_empty() && summary.ok {
            say("This site has no peers, so there is nothing to compare.")?;
        } else {
            summary.peers.iter().try_for_each(|report| say(describe(report, purpose)))?;
        }
        let errors: Vec<_> = summary.failures.into_iter().map(|failure| failure.error).collect();
        if summary.ok { Ok(()) } else { Err(Failure::No(errors.join("\n"))) }
    }
}

fn show(bar: &ProgressBar, shown: &mut Stage, progress: Progress, purpose: Purpose) {
    let Progress { stage, done, total } = progress;
    if std::mem::replace(shown, stage) != stage {
        bar.reset();
    }
    let doing = match stage {
        Stage::Waiting => "waiting for the link, its backlog or another sync".into(),
        Stage::Starting | Stage::Scanning => format!("read {} objects", number(done)),
        Stage::Comparing if purpose.repairs() => "repairing".into(),
        Stage::Comparing => "comparing".into(),
        Stage::Confirming | Stage::Done => "finishing".into(),
    };
    show_progress(bar, &doing, done, total);
}

fn describe(report: &Report, purpose: Purpose) -> String {
    let Report { peer, differences, others, keys, .. } = report;
    let verdict = match (*differences, purpose.repairs()) {
        _ if report.buckets == 0 => return format!("{peer}: no bucket is hooked at either site."),
        (0, _) if *others == 0 => "no differences".into(),
        (0, _) => "nothing to repair".into(),
        (_, false) => format!("{} to repair with `rablctl sync`", counted(*differences, "key")),
        (_, true) => format!(
            "sent {} and received {}{}",
            counted(report.sent, "object"),
            number(report.received),
            if report.ok { "" } else { ", but some keys are not repaired" },
        ),
    };
    let mut text = format!(
        "{peer}: {verdict} ({} here and {} there, in {}).",
        counted(report.objects, "object"),
        number(report.peer_objects),
        counted(report.buckets as u64, "bucket"),
    );
    if *others > 0 {
        text += &format!("\nBeyond what sync may repair: {}.", counted(*others, "differing key"));
    }
    if report.parked > 0 {
        let parked = counted(report.parked, "object");
        text += &format!("\nParked: {parked}; see `rablctl parked list` at both sites.");
    }
    if !keys.is_empty() {
        let rows = keys.iter().map(|key| row(key, purpose));
        text += &format!("\n{}", table(["BUCKET", "KEY", "PROBLEM", "REPAIR"], rows));
    }
    if let unlisted @ 1.. = (differences + others).saturating_sub(keys.len() as u64) {
        text += &format!("\n... and {} more.", number(unlisted));
    }
    text
}

fn row(difference: &Difference, purpose: Purpose) -> [String; 4] {
    let Difference { bucket, key, site, problem, barrier, repaired } = difference;
    let described = match problem {
        Lack::Missing => format!("missing at {site}"),
        Lack::Outdated => format!("older at {site}"),
        Lack::Diverged => "written at both sites".into(),
        Lack::Altered => "same version, different contents".into(),
        Lack::Damaged => format!("damaged at {site}"),
    };
    let repair = match (barrier, problem) {
        (Some(Barrier::OneWay), _) => "no: the link is one-way",
        (Some(Barrier::NotHooked), _) => "no: not hooked at the site that has it",
        _ if *repaired => "done",
        _ if !purpose.repairs() => "needed",
        (None, Lack::Damaged) => "failed: no good copy could be sent; write the key again",
        (None, Lack::Altered) => "failed: write the key again where it is right",
        (None, _) => "failed: see `rablctl parked list` at the site that lacks it",
    };
    [bucket.to_string(), key.to_string(), described, repair.into()]
}
