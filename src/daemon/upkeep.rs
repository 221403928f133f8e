//! The daemon's own chores.

use std::time::Duration;

use super::{Daemon, memory};
use crate::store::blocking;

const INTERVAL: Duration = Duration::from_secs(1);

/// Trims the log and the metrics' buffers, and returns if the database needs reopening and can be.
pub(super) async fn until_restart_is_due(daemon: &Daemon) {
    let mut failing = false;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (local, metrics) = (daemon.local.clone(), daemon.metrics.clone());
        let (trimmed, restart) = blocking(move || {
            metrics.run_upkeep();
            memory::give_back();
            let trimmed = local.log.trim(&local.config.change_log).and(local.disk.shed_journals());
            (trimmed, local.disk.needs_reopening() && local.disk.ensure_room(0).is_ok())
        })
        .await;
        if restart {
            return tracing::warn!(
                "the database stopped after an error and its disk has room, so rabld restarts itself; if this repeats, the disk or its files are damaged"
            );
        }
        if let Some(error) = trimmed.as_ref().err().filter(|_| !failing) {
            tracing::warn!("cannot trim the change log: {error}");
        }
        failing = trimmed.is_err();
    }
}
