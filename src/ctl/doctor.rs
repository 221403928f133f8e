//! `doctor`: the config file is checked here, and the rest by the daemon if it runs.

use std::{collections::BTreeSet, os::unix::fs::PermissionsExt, path::Path};

use serde::Serialize;
use serde_json::Value;

use super::{Client, Failure, Result, Target, printable, say, say_json};
use crate::{
    config::Config,
    daemon::preflight,
    finding::{Finding, Level},
    report::doctor::{check_setup, failure},
};

#[derive(Serialize)]
struct Report {
    /// Nothing failed.
    healthy: bool,
    findings: Vec<Finding>,
}

pub(super) async fn run(target: &Target, json: bool) -> Result {
    let mut findings = Vec::new();
    let outcome = examine(target, &mut findings).await;
    if findings.is_empty() {
        return outcome;
    }
    let healthy = findings.iter().all(|finding| finding.level != Level::Failure);
    let report = Report { healthy, findings };
    if json { say_json(&report) } else { say(describe(&report.findings)) }?;
    outcome.and(if healthy { Ok(()) } else { Err(Failure::No(String::new())) })
}

async fn examine(target: &Target, findings: &mut Vec<Finding>) -> Result {
    let mut config = None;
    if target.node.is_none() {
        let file = target.config_file()?;
        match Config::load(file) {
            Ok(loaded) => findings.push(check_file(file, config.insert(loaded))),
            Err(error) => {
                findings.push(failure(
                    "config",
                    &error.to_string(),
                    "correct the file; `rablctl init` writes a first one",
                ));
                return Ok(());
            }
        }
    }
    match (ask_daemon(target, config.as_ref()).await, config) {
        (Err(Failure::Unreachable(problem)), Some(config)) => {
            if let Err(error) = preflight(&config) {
                findings.push(failure(
                    "secrets",
                    &format!("{error:#}"),
                    "give rabld what the config names",
                ));
            }
            findings.extend(check_setup(&config).await);
            findings.push(failure("daemon", &problem, "start rabld"));
            Err(Failure::Unreachable("the store, the links and the peers were not checked".into()))
        }
        (found, _) => found.map(|found| findings.extend(found)),
    }
}

async fn ask_daemon(target: &Target, config: Option<&Config>) -> Result<Vec<Finding>> {
    let client = Client::new(target, false)?;
    let running: Value = client.get("/api/config").await?;
    let mut findings =
        Vec::from_iter(config.and_then(|config| check_peers_in_force(config, &running)));
    findings.extend(client.post::<Vec<Finding>>("/api/doctor", &()).await?);
    Ok(findings)
}

fn check_file(file: &Path, config: &Config) -> Finding {
    let is_public =
        file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0);
    let shown = serde_json::to_string(config).unwrap_or_default();
    // A password that a broker's URL takes from the environment or a file is masked in the same way.
    let has_password = shown.contains(":***@")
        && std::fs::read_to_string(file).is_ok_and(|text| text.contains('@'));
    if is_public && (has_password || shown.contains("<hidden>")) {
        let detail = format!("{} holds a secret, and every user may read it", file.display());
        Finding::warning(
            "config",
            detail,
            r#"run `chmod o-r` on it, or give secrets as { file = "PATH" }"#,
        )
    } else {
        Finding::ok("config", format!("{} is valid", file.display()))
    }
}

fn check_peers_in_force(config: &Config, running: &Value) -> Option<Finding> {
    let in_file: BTreeSet<_> = config.peers.keys().map(|name| name.as_str()).collect();
    let in_force = running["peers"].as_object()?.keys().map(String::as_str).collect();
    let changed: Vec<_> = in_file.symmetric_difference(&in_force).copied().collect();
    (!changed.is_empty()).then(|| {
        let detail =
            format!("peers were added or removed since rabld started: {}", changed.join(", "));
        Finding::warning("config", detail, "restart rabld, which loses nothing")
    })
}

fn describe(findings: &[Finding]) -> String {
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for Finding { level, check, detail, mend } in findings {
        let level = match level {
            Level::Ok => "ok",
            Level::Warning => "WARN",
            Level::Failure => "FAIL",
        };
        lines.push(printable(&format!("{level:4}  {check:width$}  {detail}")));
        lines.extend(
            mend.iter().map(|mend| printable(&format!("{:4}  {:width$}  mend: {mend}", "", ""))),
        );
    }
    let count = |level| findings.iter().filter(|finding| finding.level == level).count();
    lines.push(format!("failures: {}, warnings: {}", count(Level::Failure), count(Level::Warning)));
    lines.join("\n")
}
