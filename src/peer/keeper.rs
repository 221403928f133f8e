//! A link's chores: saving its ledger, noticing that it fell off the log, and retrying what waits.

use std::{sync::Arc, time::Duration};

use super::Peer;
use crate::{
    config::PeerConfig,
    link::Ledger,
    store::{Local, Result, blocking},
};

/// After a crash, about this much is sent again.
const INTERVAL: Duration = Duration::from_millis(500);
const ROUNDS_BETWEEN_RETRIES: u32 = 4;

fn record_name(peer: &str) -> String {
    format!("peer.{peer}")
}

pub(super) fn load_ledger(local: &Local, name: &str, config: &PeerConfig) -> Result<Ledger> {
    let fresh = || Ledger::new(local.log.head().offset, &config.filter);
    let mut ledger = local.disk.load(&record_name(name))?.unwrap_or_else(fresh);
    // A damaged journal can take the end of the log, and leave the cursor beyond it.
    ledger.cursor = ledger.cursor.min(local.log.history().epochs.last().map_or(0, |now| now.start));
    ledger.set_filter(&config.filter);
    ledger.bandwidth.take_if(|(_, replaced)| *replaced != config.bandwidth.map(|rate| rate.0));
    local.disk.save(&record_name(name), &ledger)?;
    Ok(ledger)
}

impl Peer {
    pub(super) async fn keep(self: Arc<Self>) {
        let (mut retried_through, mut counted_as_blocked) = (0, 0);
        for round in (0..ROUNDS_BETWEEN_RETRIES).cycle() {
            tokio::time::sleep(INTERVAL).await;
            let floor = self.local.log.extent().floor.offset;
            // Raises `changed` too, for whoever waits on a silence or a refusal to time out.
            let unread = self.update(|state| {
                state.deferred.front().map_or(state.read_through, |first| first.offsets.start)
            });
            if self.config.direction.sends() && unread < floor {
                self.fall_off_the_log();
            }
            let is_blocked = self.state.lock().routes[0].is_blocked();
            let held = if is_blocked { self.backlog().await.objects } else { 0 };
            self.meters
                .publish_blocked
                .add(held.saturating_sub(std::mem::replace(&mut counted_as_blocked, held)));
            let peer = self.clone();
            let mut outcome = blocking(move || peer.save(false)).await;
            if round == 0
                && self.local.parking.tally(&self.name).objects > 0
                && !self.state.lock().ledger.paused
            {
                outcome = outcome.and(self.retry_waiting(&mut retried_through).await);
            }
            if let Err(error) = outcome {
                tracing::debug!(peer = %self.name, "a chore failed, and is tried again: {error}");
            }
        }
    }

    /// Writes the ledger if it has changed. Blocks.
    pub fn save(&self, durably: bool) -> Result<()> {
        let mut saved = self.saved.lock();
        let mut state = self.state.lock();
        state.ledger.cursor = state.sender.cursor();
        let ledger = state.ledger.clone();
        drop(state);
        if durably {
            self.local.disk.save(&record_name(&self.name), &ledger)?;
        } else if ledger != *saved {
            self.local.disk.save_lazily(&record_name(&self.name), &ledger)?;
        }
        if self.config.direction.sends() {
            self.pin.set(ledger.cursor);
            if ledger.debt().is_none() {
                self.store.delivered(&self.name, ledger.cursor);
            }
        }
        *saved = ledger;
        Ok(())
    }
}
