//! When passes run: at a notification, at a poll, or for someone who must see every commit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, Notify};

use super::{
    failure::{Attempt, Failure},
    ledger::{Ledger, Progress},
};

/// A pass has a fixed cost at both sites, so under load changes gather for this many times as long
/// as the last pass took.
const GATHER_PASSES: u32 = 4;
const LONGEST_GATHER: Duration = Duration::from_millis(40);
/// Not every commit sends a notification, so we also look, less often as the quiet goes on.
const POLLS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];

pub struct Capture {
    pub ledger: Mutex<Ledger>,
    /// Why some changes are not being captured.
    pub problem: parking_lot::Mutex<Option<String>>,
    notified: Arc<Notify>,
}

impl Capture {
    pub fn new(ledger: Ledger) -> Self {
        let notified = ledger.db.notified.clone();
        Self { ledger: Mutex::new(ledger), problem: parking_lot::Mutex::default(), notified }
    }

    /// Returns only when it fails.
    pub async fn run(&self) -> Attempt<()> {
        let [soonest, latest] = POLLS;
        let mut poll = soonest;
        loop {
            let began = Instant::now();
            poll = match self.pass().await? {
                Progress::Behind => continue,
                Progress::Busy => {
                    tokio::time::sleep(LONGEST_GATHER.min(began.elapsed() * GATHER_PASSES)).await;
                    poll = soonest;
                    continue;
                }
                Progress::One => soonest,
                Progress::Idle => latest.min(poll * 2),
            };
            let _ = tokio::time::timeout(poll, self.notified.notified()).await;
        }
    }

    async fn pass(&self) -> Attempt<Progress> {
        let mut ledger = self.ledger.lock().await;
        let progress = ledger.pass(&[], &mut |_, _| {}).await;
        *self.problem.lock() = ledger.problem();
        match progress {
            Err(failure) if matches!(failure, Failure::Stale) || failure.is_contention() => {
                Ok(Progress::Behind)
            }
            other => other,
        }
    }

    /// Logs every committed change, but for those to tables that cannot be read.
    pub async fn catch_up(&self) -> Attempt<()> {
        while self.pass().await? == Progress::Behind {}
        Ok(())
    }

    /// Logs every committed change.
    pub async fn settle(&self) -> Attempt<()> {
        loop {
            self.catch_up().await?;
            let ledger = self.ledger.lock().await;
            match ledger.problem() {
                Some(problem) => return Err(Failure::unavailable(problem)),
                None if ledger.has_leftovers() => drop(ledger),
                None => return Ok(()),
            }
            tokio::time::sleep(POLLS[1]).await;
        }
    }
}
