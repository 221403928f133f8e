//! Situations that several tests start from.

use std::{ops::Range, path::PathBuf, process::Command};

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::Value;

use crate::support::{Site, block_on, link, linked_pair, noise, run, settle};

pub const BUCKET: &str = "users";
/// More objects than a site can tell of in one answer, so that an empty peer is seeded from the scan.
pub const MANY: u64 = 10_000;

pub fn start_all(sites: &mut [&mut Site]) {
    sites.iter_mut().for_each(|site| _ = site.start_hooked(BUCKET));
    settle(&sites.iter().map(|site| &**site).collect::<Vec<_>>());
}

pub fn pair() -> (Site, Site) {
    let (mut london, mut paris) = linked_pair();
    start_all(&mut [&mut london, &mut paris]);
    (london, paris)
}

/// London, Paris and Rome, not yet started. Rome is linked to London alone, and nothing is passed
/// on, so what is written at Rome is a difference between the other two.
pub fn chain() -> (Site, Site, Site) {
    let ((mut london, paris), mut rome) = (linked_pair(), Site::new("rome"));
    link(&mut london, &mut rome);
    (london, paris, rome)
}

pub fn key(number: u64) -> String {
    format!("key-{number:06}")
}

pub fn value(number: u64) -> Vec<u8> {
    noise(number, 100)
}

pub fn fill(site: &Site, numbers: Range<u64>) {
    block_on(stream::iter(numbers).for_each_concurrent(64, |number| async move {
        let request = site.object(Method::PUT, BUCKET, &key(number)).body(value(number));
        let reply = request.header("content-type", "application/octet-stream").send().await;
        assert_eq!(reply.unwrap().status(), 204);
    }));
}

/// Runs `verify` or `sync` with one peer, and returns that peer's report.
#[track_caller]
pub fn report(site: &Site, command: &str, peer: &Site, code: i32) -> Value {
    site.ctl(&["--json", command, &peer.name]).exits(code).json()["peers"][0].take()
}

/// The listed keys, each as `key problem`.
pub fn listed(report: &Value) -> Vec<String> {
    let word = |key: &Value, field| key[field].as_str().unwrap().to_owned();
    let keys = report["keys"].as_array().unwrap().iter();
    keys.map(|key| format!("{} {}", word(key, "key"), word(key, "problem"))).collect()
}

/// Asserts that the sites hold the same `objects`, with no sync run for the purpose.
#[track_caller]
pub fn assert_agree(site: &Site, peer: &Site, objects: u64) {
    let report = report(site, "verify", peer, 0);
    let counts = ["others", "objects", "peer_objects"].map(|field| report[field].as_u64());
    assert_eq!(counts, [0, objects, objects].map(Some), "{report}");
}

/// Runs `write` while the link is stopped, so that the two sites' writes are concurrent.
pub fn apart(london: &Site, paris: &Site, write: impl FnOnce()) {
    london.ctl(&["stop"]).ok();
    write();
    london.ctl(&["start"]).ok();
    settle(&[london, paris]);
}

/// A copy of a site's data directory.
pub struct Backup(PathBuf);

impl Backup {
    pub fn take(site: &mut Site) -> Self {
        let copy = site.terminate().dir().join("backup");
        run(Command::new("cp").arg("-a").args([&site.data_dir(), &copy])).ok();
        site.start();
        Self(copy)
    }

    /// Leaves the site stopped.
    pub fn restore(&self, site: &mut Site) {
        std::fs::remove_dir_all(site.kill().data_dir()).ok();
        run(Command::new("cp").arg("-a").args([&self.0, &site.data_dir()])).ok();
    }
}
