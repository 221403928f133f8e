//! The nodes of the Riak cluster, and what is wrong with each.

use std::{collections::BTreeMap, time::Duration};

use super::spool::Place;
use crate::{finding::Finding, object::Site};

/// A node whose daemon has posted nothing for this long has none.
pub const NOTICE_LIFE: Duration = Duration::from_secs(10);

/// What a daemon tells the others: for each peer, how much of its node's spool has been applied there.
pub type Notice = BTreeMap<Site, Place>;

pub struct Member {
    pub name: String,
    pub state: State,
}

pub enum State {
    Down,
    LacksModule,
    Up(Status),
}

pub struct Status {
    pub spools: bool,
    pub delete_mode: String,
    pub notice: Option<Notice>,
    pub notice_age: Duration,
}

impl Member {
    pub fn has_daemon(&self) -> bool {
        matches!(&self.state, State::Up(status) if status.notice.is_some() && status.notice_age < NOTICE_LIFE)
    }

    pub fn has_delivered(&self, peer: &Site, end: Place) -> bool {
        matches!(&self.state, State::Up(Status { notice: Some(notice), .. }) if notice.get(peer) >= Some(&end))
    }

    /// What would lose writes or bring deleted values back.
    pub fn fault(&self) -> Option<Finding> {
        let name = &self.name;
        let (detail, mend) = match &self.state {
            State::LacksModule => (
                format!(
                    "the hook module is missing on {name}, so the writes that it coordinates are not replicated"
                ),
                "run bin/install-riak-hook there, and restart that node",
            ),
            State::Up(Status { spools: false, .. }) => (
                format!("the hook on {name} cannot write its spool"),
                "see that node's log, and the room and permissions of its rabl.dir",
            ),
            State::Up(Status { delete_mode, .. }) if delete_mode != "keep" => (
                format!(
                    "{name} reaps tombstones (delete_mode is {delete_mode}), so deleted values would come back"
                ),
                "add {delete_mode, keep} to the riak_kv section of its advanced.config, and restart it",
            ),
            State::Up(_) | State::Down => return None,
        };
        Some(Finding::failure("riak node", detail, mend))
    }

    pub fn finding(&self) -> Finding {
        let name = &self.name;
        self.fault().unwrap_or_else(|| match self.state {
            State::Down => {
                let detail =
                    format!("{name} is down, and its spool may hold writes that were not sent");
                Finding::warning(
                    "riak node",
                    detail,
                    "start it, or remove it from the cluster and run `rablctl sync`",
                )
            }
            _ if self.has_daemon() => Finding::ok(
                "riak node",
                format!("{name} has the hook and a daemon, and keeps tombstones"),
            ),
            _ => Finding::warning(
                "riak node",
                format!("no rabld reads the spool of {name}"),
                "start a rabld beside it",
            ),
        })
    }
}
