//! What `rablctl --json status` says of one link.

use std::time::Duration;

use serde_json::Value;

use super::{Site, eventually};

/// Waits until the sites all hear each other and owe each other nothing.
#[track_caller]
pub fn settle(sites: &[&Site]) {
    sites.iter().for_each(|site| site.wait());
    eventually("every site is healthy", || sites.iter().all(|site| site.is_healthy()));
}

impl Site {
    #[track_caller]
    pub fn link_status(&self, peer: &Site) -> Value {
        let status = self.json(&["status"]);
        let mut peers = status["peers"].as_array().into_iter().flatten();
        match peers.find(|link| link["name"] == peer.name) {
            Some(link) => link.clone(),
            None => panic!("{} is not in {status}", peer.name),
        }
    }

    pub fn producer_state(&self, peer: &Site) -> String {
        self.link_status(peer)["producer"]["state"].as_str().unwrap().into()
    }

    pub fn consumer_state(&self, peer: &Site) -> String {
        self.link_status(peer)["consumer"]["state"].as_str().unwrap().into()
    }

    /// Empty if there was none.
    pub fn producer_error(&self, peer: &Site) -> String {
        self.link_status(peer)["producer"]["last_error"].as_str().unwrap_or_default().into()
    }

    pub fn backlog(&self, peer: &Site) -> u64 {
        self.link_status(peer)["producer"]["backlog"].as_u64().unwrap()
    }

    pub fn lag(&self, peer: &Site) -> Duration {
        Duration::from_secs_f64(self.link_status(peer)["producer"]["lag_seconds"].as_f64().unwrap())
    }

    /// How many of the peer's messages, and how many of its objects, are parked here.
    pub fn parked(&self, peer: &Site) -> (u64, u64) {
        let tally = &self.link_status(peer)["consumer"]["parked"];
        (tally["messages"].as_u64().unwrap(), tally["objects"].as_u64().unwrap())
    }
}
