//! The limits that tails share, so that no number of them can slow replication or exhaust memory.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::FeedError;
use crate::store::{ChangeLog, log::Mark};

const MAX_TAILS: usize = 256;
/// A batch's size is known only once it is read, so few may be read at once.
const MAX_READING: usize = 4;
/// What all tails together may hold in oversized batches.
const LARGE_KIB: usize = 128 << 10;
const LARGE_PATIENCE: Duration = Duration::from_secs(5);

const REST_PER_WRITE_AND_TAIL: Duration = Duration::from_micros(10);
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// This many bytes load the daemon as much as one more write does.
const BYTES_PER_WRITE: u64 = 4096;

pub(super) struct Crowd {
    log: Arc<ChangeLog>,
    seats: Arc<Semaphore>,
    reading: Semaphore,
    large_kib: Semaphore,
    /// Each tail that has the turn, or waits for it, holds a clone.
    turn: Arc<Mutex<()>>,
}

/// A tail that discards most of what it reads is not held back by its socket. Such tails take
/// turns, and between turns comes a rest that grows with their number and with the rate of writes.
/// So a quiet site, or a single tail, sifts at full speed, and a hundred on a site that takes
/// 30,000 writes a second share 3% of a core.
pub(super) struct Turn {
    guard: OwnedMutexGuard<()>,
    began: Mark,
}

impl Crowd {
    pub fn new(log: Arc<ChangeLog>) -> Self {
        Self {
            log,
            seats: Arc::new(Semaphore::new(MAX_TAILS)),
            reading: Semaphore::new(MAX_READING),
            large_kib: Semaphore::new(LARGE_KIB),
            turn: Arc::default(),
        }
    }

    pub fn admit(&self) -> Result<OwnedSemaphorePermit, FeedError> {
        self.seats.clone().try_acquire_owned().map_err(|_| {
            FeedError::Unavailable(format!(
                "this daemon already serves {MAX_TAILS} tails; close some, or fan out through a target"
            ))
        })
    }

    pub async fn begin_reading(&self) -> SemaphorePermit<'_> {
        self.reading.acquire().await.expect("it is never closed")
    }

    pub async fn hold_large(&self, bytes: usize) -> Result<SemaphorePermit<'_>, FeedError> {
        let room = self.large_kib.acquire_many((bytes >> 10).min(LARGE_KIB) as u32);
        let permit = tokio::time::timeout(LARGE_PATIENCE, room).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            FeedError::Unavailable(
                "other tails are slow to take large objects; resume shortly".into(),
            )
        })
    }

    pub async fn await_turn(&self) -> Turn {
        let guard = self.turn.clone().lock_owned().await;
        Turn { guard, began: self.log.extent().head }
    }

    pub fn end_turn(&self, Turn { guard, began }: Turn) {
        let waiting = Arc::strong_count(&self.turn).saturating_sub(2) as f64;
        if waiting > 0.0 {
            let head = self.log.extent().head;
            let writes = head.offset - began.offset
                + (head.object_bytes - began.object_bytes) / BYTES_PER_WRITE;
            let rest = REST_PER_WRITE_AND_TAIL.mul_f64(writes as f64 * waiting);
            tokio::spawn(async move {
                tokio::time::sleep(rest.clamp(SHORTEST_REST, LONGEST_REST)).await;
                drop(guard);
            });
        }
    }
}
