//! What a consumer does with events, and the check that it ends up with what the store holds.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::Command,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, Site, eventually_ok, scratch_dir, send, spawn};

/// A site without peers, which needs no broker.
pub fn lone_site() -> Site {
    let mut site = Site::on("london", "");
    site.set("brokers", Vec::<String>::new());
    site
}

/// The whole JSON values at the start of `text`.
pub fn parse(text: impl AsRef<[u8]>) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text.as_ref()).into_iter().map_while(Result::ok).collect()
}

#[track_caller]
pub fn tail(site: &Site, arguments: &[&str]) -> Vec<Value> {
    parse(site.ctl(&[&["--json", "tail", "--no-follow"], arguments].concat()).ok())
}

/// One text field of each event, or `-` where it has none.
pub fn column<'a>(events: &'a [Value], name: &str) -> Vec<&'a str> {
    events.iter().map(|event| event[name].as_str().unwrap_or("-")).collect()
}

pub fn bytes_of(event: &Value, name: &str) -> Vec<u8> {
    match event[name].as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(event[format!("{name}_base64")].as_str().unwrap()).unwrap(),
    }
}

/// Waits until the events, applied in order, give exactly what the site holds in `bucket`.
#[track_caller]
pub fn assert_mirrors(site: &Site, bucket: &str, mut events: impl FnMut() -> Vec<Value>) {
    let listing = send(site.http(Method::GET, &format!("/buckets/{bucket}/keys?keys=true"))).json();
    let keys = listing["keys"].as_array().unwrap().iter().map(|key| key.as_str().unwrap());
    let held: BTreeMap<_, _> =
        keys.map(|key| (key.into(), site.get(bucket, key).unwrap())).collect();
    assert!(!held.is_empty());
    eventually_ok("the events give the store's contents", || {
        let mut mirror = BTreeMap::<String, _>::new();
        for event in events() {
            match event["key"].as_str() {
                Some(key) if event["deleted"] == true => mirror.remove(key),
                Some(key) => mirror.insert(key.into(), bytes_of(&event, "value")),
                None => None,
            };
        }
        let wrong = held.keys().chain(mirror.keys()).find(|key| held.get(*key) != mirror.get(*key));
        wrong.cloned().map_or(Ok(()), Err)
    });
}

/// The site's only target, as `status` shows it.
#[track_caller]
pub fn await_target(site: &Site, condition: impl Fn(&Value) -> bool) -> Value {
    eventually_ok("the target's status is as expected", || {
        let row = site.json(&["status"])["targets"][0].take();
        if condition(&row) { Ok(row) } else { Err(row) }
    })
}

/// A program that prints events, running in the background.
pub struct Follower {
    pub process: Process,
    dir: TempDir,
}

impl Follower {
    pub fn start(command: &mut Command) -> Self {
        let dir = scratch_dir();
        let [out, errors] =
            ["out", "errors"].map(|name| File::create(dir.path().join(name)).unwrap());
        Self { process: spawn(command.stdout(out).stderr(errors)), dir }
    }

    pub fn tail(site: &Site, arguments: &[&str]) -> Self {
        Self::start(site.command("rablctl").args(["--json", "tail"]).args(arguments))
    }

    pub fn events(&self) -> Vec<Value> {
        parse(fs::read(self.dir.path().join("out")).unwrap())
    }

    #[track_caller]
    pub fn await_events(&self, count: usize) -> Vec<Value> {
        eventually_ok(&format!("{count} events come"), || match self.events() {
            events if events.len() >= count => Ok(events),
            events => Err((events.len(), fs::read_to_string(self.dir.path().join("errors")))),
        })
    }
}
