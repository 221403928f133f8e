//! The daemon's own chores.

use std::time::Duration;

use super::{Daemon, memory};
use crate::store::blocking;

const INTERVAL: Duration = Duration::from_secs(1);

/// Tends the log and the metrics' buffers, and returns if the database needs reopening and can be.
pub(super) async fn until_restart_is_due(daemon: &Daemon) {
    let mut failing = false;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (local, metrics) = (daemon.local.clone(), daemon.metrics.clone());
        let (tended, restart) = blocking(move || {
            metrics.run_upkeep();
            memory::give_back();
            let trimmed = local.log.trim(&local.config.change_log);
            let tended = trimmed.and(local.log.set_tidemark()).and(local.disk.shed_journals());
            (tended, local.disk.needs_reopening() && local.disk.ensure_room(0).is_ok())
        })
        .await;
        if restart {
            return tracing::warn!(
                "the database stopped after an error and its disk has room, so rabld restarts itself; if this repeats, the disk or its files are damaged"
            );
        }
        if let Some(error) = tended.as_ref().err().filter(|_| !failing) {
            tracing::warn!("cannot keep up the change log: {error}");
        }
        failing = tended.is_err();
    }
}
