//! Waiting for a link to reach a state.

use std::sync::Arc;

use super::{Peer, State};
use crate::{clock::steady_us, link::Debt, store::Result};

impl Peer {
    /// Resolves once the peer has applied everything written here before the call, and any sync
    /// owed for that has run. It fails while any of our objects is parked, there or here.
    pub async fn wait(self: &Arc<Self>) -> Result<(), String> {
        if !self.config.direction.sends() {
            return Ok(());
        }
        self.store.settle().await.map_err(|error| error.to_string())?;
        let head = self.local.log.head().offset;
        // Old receipts do not show that the peer has since lost its data, or what it has parked.
        self.exchange_heartbeats().await;
        self.store.others_delivered(&self.name).await.map_err(|error| error.to_string())?;
        let owed = self
            .until(|state| (state.sender.cursor() >= head).then(|| state.ledger.debt().cloned()))
            .await;
        let repaid = |state: &State| owed.as_ref().is_none_or(|debt| state.ledger.has_repaid(debt));
        let parked = self.until(|state| repaid(state).then(|| state.presence.parked())).await;
        match (parked.count, self.local.parking.tally(&self.name).unsent) {
            (0, 0) => Ok(()),
            (0, unsent) => Err(format!(
                "{} may lack {unsent} of this site's writes, which were damaged on disk here; see `rablctl parked list`",
                self.name
            )),
            (count, _) => Err(format!(
                "{} has parked {count} of this site's objects, such as {}; see `rablctl parked list` there",
                self.name,
                parked.example.unwrap_or_default()
            )),
        }
    }

    /// Resolves once the peer has taken in everything written here before the call.
    pub async fn drained(&self) -> Result<()> {
        if self.config.direction.sends() {
            self.store.settle().await?;
            let head = self.local.log.head().offset;
            self.until(|state| (state.sender.cursor() >= head).then_some(())).await;
        }
        Ok(())
    }

    /// Resolves when the peer is there and neither side has paused or refused the link.
    pub async fn usable(&self) {
        self.until(|state| state.is_usable(steady_us()).then_some(())).await;
    }

    /// Resolves when a sync is owed and the link is usable.
    pub async fn owed(&self) -> Debt {
        let sends = self.config.direction.sends();
        self.until(|state| {
            state.ledger.debt().filter(|_| sends && state.is_usable(steady_us())).cloned()
        })
        .await
    }
}
