//! Locks rows against local writers without ever being part of their deadlocks.
//!
//! PostgreSQL aborts whichever member of a cycle of waiters notices it first. So we wait for a
//! lock only while we hold none, and poll for the rest. If they stay taken we let go of everything,
//! and the next attempt starts by waiting for the row that stopped this one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{connection::Connection, failure::Attempt, table::Table};

/// For the waits that cannot be avoided, as when both sites insert one key. They are kept
/// apart from deadlock checks. With less, waits for a table to grow would fail batches too.
pub const BRIEF_WAIT: &str = "lock_timeout = '5ms'";
const FIRST_WAIT: &str = "lock_timeout = '100ms'";
const POLL_FOR: Duration = Duration::from_millis(10);
/// After this many attempts that got one row and lost another, the table's writers are held off.
const LOSSES_BEFORE_TABLE_LOCK: u32 = 2;

/// What earlier attempts at a batch have learnt.
#[derive(Default)]
pub struct Contention {
    obstacle: Option<(Arc<Table>, String)>,
    losses: u32,
}

impl Contention {
    pub fn note(&mut self, table: &Arc<Table>, key: &str) {
        self.obstacle = Some((table.clone(), key.into()));
        self.losses += 1;
    }

    pub fn obstacle(&self) -> Option<&Arc<Table>> {
        self.obstacle.as_ref().map(|(table, _)| table)
    }

    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// Waits for the last obstacle. The transaction must hold no lock yet.
    pub async fn wait(&mut self, db: &Connection) -> Attempt<()> {
        let Some((table, key)) = &self.obstacle else {
            return Ok(());
        };
        db.run(&format!("SET LOCAL {FIRST_WAIT}")).await?;
        let waited = if self.losses > LOSSES_BEFORE_TABLE_LOCK {
            db.run(&format!("LOCK {} IN EXCLUSIVE MODE", table.own_rows())).await
        } else {
            db.query(&table.await_lock(), &[key]).await.map(drop)
        };
        if waited.is_err() {
            // A long transaction is in the way, and queueing for the table would stall its writers.
            self.losses = 0;
        }
        waited?;
        db.run(&format!("SET LOCAL {BRIEF_WAIT}")).await
    }
}

/// For each key: true if its row is now locked, false if another transaction keeps it, and none
/// if there is no such row.
pub async fn lock_rows(
    db: &Connection,
    table: &Table,
    keys: &[&str],
) -> Attempt<Vec<Option<bool>>> {
    let sql = table.try_lock();
    let mut locked = vec![Some(false); keys.len()];
    let mut deadline = None;
    loop {
        let wanted: Vec<usize> = (0..keys.len()).filter(|&at| locked[at] == Some(false)).collect();
        if wanted.is_empty() || deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Ok(locked);
        }
        let wanted_keys: Vec<&str> = wanted.iter().map(|&at| keys[at]).collect();
        for (at, row) in wanted.into_iter().zip(db.query(&sql, &[&wanted_keys]).await?) {
            locked[at] = row.get(0);
        }
        deadline.get_or_insert_with(|| Instant::now() + POLL_FOR);
    }
}
