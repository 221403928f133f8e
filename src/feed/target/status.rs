//! How a target is doing, for `status`, the log and `/metrics`.

use std::{fmt, sync::Arc, time::Duration};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use serde::{Deserialize, Serialize};

use super::Target;
use crate::{
    clock::now_us,
    object::{Position, Site},
};

const DELIVERED: &str = "rabl_target_delivered_total";
const FAILURES: &str = "rabl_target_failures_total";
const BACKLOG: &str = "rabl_target_backlog";
const LAG: &str = "rabl_target_lag_seconds";
const UP: &str = "rabl_target_up";
const MEASURING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetState {
    Connecting,
    Connected,
    /// The destination answers, but takes no events.
    Blocked,
    Disconnected,
    Stopped,
}

impl fmt::Display for TargetState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetStatus {
    pub name: Site,
    pub kind: String,
    pub destination: String,
    pub state: TargetState,
    /// Everything up to here is delivered. `None` until a first snapshot is.
    pub position: Option<String>,
    /// The log entries after that, before any filter.
    pub backlog: u64,
    /// The age of the first of them.
    pub lag_seconds: f64,
    /// Since the daemon started.
    pub delivered: u64,
    pub failures: u64,
    pub last_error: Option<String>,
}

pub(super) struct Progress {
    pub state: TargetState,
    pub cursor: Option<Position>,
    lag: Duration,
    delivered: u64,
    failures: u64,
    last_error: Option<String>,
}

impl Progress {
    pub fn new(cursor: Option<Position>, paused: bool) -> Self {
        let state = if paused { TargetState::Stopped } else { TargetState::Connecting };
        Self { state, cursor, lag: Duration::ZERO, delivered: 0, failures: 0, last_error: None }
    }
}

impl Target {
    pub fn status(&self) -> TargetStatus {
        let (head, progress) = (self.source.log.extent().head.offset, self.progress.borrow());
        let backlog = head.saturating_sub(progress.cursor.map_or(0, |cursor| cursor.offset));
        TargetStatus {
            name: self.plan.name.clone(),
            kind: self.plan.kind.into(),
            destination: self.plan.sink.to_string(),
            state: progress.state,
            position: progress.cursor.map(|cursor| cursor.to_string()),
            backlog,
            lag_seconds: if backlog == 0 { 0.0 } else { progress.lag.as_secs_f64() },
            delivered: progress.delivered,
            failures: progress.failures,
            last_error: progress.last_error.clone(),
        }
    }

    pub(super) fn set_state(&self, state: TargetState) {
        self.progress.send_modify(|progress| progress.state = state);
    }

    pub(super) fn note_success(&self) {
        if self.progress.borrow().state != TargetState::Connected {
            tracing::info!(name = %self.plan.name, "a target is delivering");
            self.set_state(TargetState::Connected);
        }
    }

    pub(super) fn note_delivered(&self, count: u64) {
        self.progress.send_modify(|progress| progress.delivered += count);
        self.note_success();
    }

    /// A failure that keeps repeating is logged once.
    pub(super) fn note_failure(&self, state: TargetState, error: String) {
        self.progress.send_modify(|progress| {
            if progress.state != state || progress.last_error.as_ref() != Some(&error) {
                tracing::warn!(name = %self.plan.name, "a target is {state}: {error}");
            }
            progress.failures += 1;
            (progress.state, progress.last_error) = (state, Some(error));
        });
    }

    /// Runs apart from delivery, which may be stuck just when the lag matters.
    pub(super) async fn measure(self: Arc<Self>) {
        describe_counter!(DELIVERED, "Events that the target has taken");
        describe_counter!(FAILURES, "Failed attempts to connect or deliver");
        describe_gauge!(BACKLOG, "Log entries after the target's cursor");
        describe_gauge!(LAG, "Age of the oldest log entry that the target has not passed");
        describe_gauge!(UP, "Whether the target is connected and taking events");
        let (log, labels) = (&self.source.log, [("target", self.plan.name.to_string())]);
        loop {
            let passed = self.progress.borrow().cursor.map_or(0, |cursor| cursor.offset);
            if let Ok(page) = log.read(passed.max(log.extent().floor.offset), 1).await {
                let age_us = page.first().map_or(0, |next| now_us().saturating_sub(next.time_us));
                self.progress.send_modify(|progress| progress.lag = Duration::from_micros(age_us));
            }
            let status = self.status();
            counter!(DELIVERED, &labels).absolute(status.delivered);
            counter!(FAILURES, &labels).absolute(status.failures);
            gauge!(BACKLOG, &labels).set(status.backlog as f64);
            gauge!(LAG, &labels).set(status.lag_seconds);
            gauge!(UP, &labels).set(u8::from(status.state == TargetState::Connected));
            tokio::time::sleep(MEASURING_INTERVAL).await;
        }
    }
}
