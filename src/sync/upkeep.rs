//! The syncs that need no operator: those that a link owes, and those on a schedule.

use std::{sync::Arc, time::Duration};

use super::{
    Link, Purpose, Syncer, Terms,
    error::{Result, SyncError},
    run::Run,
};
use crate::{
    clock::{micros, now_us},
    object::Site,
    retry::Retry,
    store::blocking,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Each attempt may cost a scan at both sites.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Pauses {
    for_turn: Retry,
    after_failure: Duration,
}

impl Syncer {
    pub(super) async fn repay_debts(self: Arc<Self>, name: Site) {
        let (link, mut pauses) = (&self.links[&name], Pauses::default());
        loop {
            let debt = link.peer.owed().await;
            let buckets = debt.buckets.map(Vec::from_iter);
            let terms = Terms { purpose: Purpose::Heal, buckets };
            self.unattended(link, &terms, &debt.reason, &mut pauses).await;
        }
    }

    pub(super) async fn keep_schedule(self: Arc<Self>, name: Site, interval: Duration) {
        let (link, mut pauses) = (&self.links[&name], Pauses::default());
        let terms = Terms { purpose: Purpose::Scheduled, buckets: None };
        loop {
            // The time is on disk, so that a daemon that restarts often still gets its turn.
            let (disk, record) = (self.local.disk.clone(), schedule_record(&name));
            let last_us = blocking(move || disk.load::<u64>(&record)).await.ok().flatten();
            match last_us.and_then(|last_us| now_us().checked_sub(last_us)) {
                Some(age_us) if age_us < micros(interval) => {
                    tokio::time::sleep(interval - Duration::from_micros(age_us)).await;
                }
                Some(_) if self.store.leads().await => {
                    link.peer.usable().await;
                    self.unattended(link, &terms, "it is scheduled", &mut pauses).await;
                }
                Some(_) => tokio::time::sleep(interval.min(LONGEST_PAUSE)).await,
                None => {
                    self.restart_schedule(&name).await;
                    tokio::time::sleep(FIRST_PAUSE).await;
                }
            }
        }
    }

    pub(super) async fn restart_schedule(&self, peer: &str) {
        let (disk, record) = (self.local.disk.clone(), schedule_record(peer));
        if let Err(error) = blocking(move || disk.save_lazily(&record, &now_us())).await {
            tracing::debug!(peer, "the time of a sync was not saved: {error}");
        }
    }

    /// Notes durably that this run may bring back writes that this site made and lost.
    pub(super) async fn expect_regained(&self, run: &Run) -> Result<()> {
        let (disk, record) = (self.local.disk.clone(), regained_record(&run.peer.name));
        // What the store refuses is offered again by every peer, and would keep them syncing in turn.
        let is_refusing = self.local.parking.tally(&run.peer.name).objects > 0;
        if self.links.len() == 1 || !run.terms.purpose.repairs() || is_refusing {
            return Ok(());
        }
        blocking(move || match disk.load(&record)? {
            Some(true) => Ok(()),
            _ => Ok(disk.save(&record, &true)?),
        })
        .await
    }

    /// Such writes come back without the mark to replicate, and a third site may lack them too.
    pub(super) async fn pass_on_regained(&self, from: &Site) -> Result<()> {
        let (disk, record) = (self.local.disk.clone(), regained_record(from));
        if blocking(move || disk.load(&record)).await? == Some(true) {
            for other in self.links.values().filter(|link| link.peer.name != *from) {
                other.peer.owe("this site may have got back writes that it had lost").await?;
            }
            let (disk, record) = (self.local.disk.clone(), regained_record(from));
            blocking(move || disk.save_lazily(&record, &false)).await?;
        }
        Ok(())
    }

    /// Makes one attempt, and pauses if it could not start or finish.
    async fn unattended(&self, link: &Arc<Link>, terms: &Terms, reason: &str, pauses: &mut Pauses) {
        let peer = link.peer.name.as_str();
        match self.attempt(link, terms, &|_| {}).await {
            Ok(Some(report)) => {
                *pauses = Pauses::default();
                tracing::info!(peer, report.sent, report.received, "synced, because {reason}");
                if !report.ok {
                    tracing::warn!(peer, "some keys could not be repaired; see `rablctl verify`");
                }
            }
            Ok(None) => pauses.for_turn.pause().await,
            Err(SyncError::Interrupted(cause)) => {
                tracing::info!(peer, "a sync was interrupted, and is begun again: {cause}");
                pauses.for_turn.pause().await;
            }
            Err(SyncError::Failed(cause)) => {
                tracing::warn!(peer, "a sync failed, and is tried again: {cause}");
                *link.last_error.lock() = Some(cause);
                pauses.after_failure = (pauses.after_failure * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                tokio::time::sleep(pauses.after_failure).await;
            }
        }
    }
}

fn schedule_record(peer: &str) -> String {
    format!("sync.last.{peer}")
}

fn regained_record(peer: &str) -> String {
    format!("sync.regained.{peer}")
}
