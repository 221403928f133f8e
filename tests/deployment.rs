//! The files in config/ and docker/ fit the daemon that they are for.

mod support;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rabl::config::Config;
use serde_json::{Value, json};
use support::{Output, client, eventually_ok, run, running_pair, scratch_dir, send};

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn promtool(arguments: &str, file: &Path) -> Output {
    run(Command::new("sh").args(["-c", &format!("promtool {arguments} \"$0\"")]).arg(file))
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("rabl_")).collect()
}

#[test]
fn the_example_configs_load() {
    let files = ["config", "docker"].map(|folder| fs::read_dir(shipped(folder)).unwrap());
    let files = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|file| file.extension() == Some("toml".as_ref())).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Config::load(&example).unwrap();
    }
}

#[test]
fn the_scrape_is_well_formed_and_has_every_metric_that_alerts_and_panels_name() {
    let (london, _paris) = running_pair("users");
    let files = ["config/alerts.yml", "config/grafana.json"];
    let text = files.map(|file| fs::read_to_string(shipped(file)).unwrap()).concat();
    let wanted = metric_names(&text);
    assert!(wanted.contains("rabl_lag_seconds"));

    let scrape = eventually_ok("/metrics has them all", || {
        let scrape = send(client().get(london.admin_url("/metrics"))).expect(200).text();
        let samples: Vec<_> = scrape.lines().filter(|line| !line.starts_with('#')).collect();
        let samples = samples.join("\n");
        let missing = &wanted - &metric_names(&samples);
        if missing.is_empty() { Ok(scrape) } else { Err(format!("{missing:?} are missing")) }
    });
    let file = london.dir().join("scrape");
    fs::write(&file, scrape).unwrap();
    promtool("check metrics <", &file).ok();
}

#[test]
fn prometheus_accepts_the_alert_rules() {
    promtool("check rules", &shipped("config/alerts.yml")).ok();
}

#[test]
fn prometheus_accepts_the_query_of_every_panel() {
    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("config/grafana.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let rules: Vec<_> = panels
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .enumerate()
        .map(|(number, query)| json!({ "record": format!("query{number}"), "expr": query }))
        .collect();
    assert!(!rules.is_empty());

    let dir = scratch_dir();
    let file = dir.path().join("panels.json");
    fs::write(&file, json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string())
        .unwrap();
    promtool("check rules", &file).ok();
}
