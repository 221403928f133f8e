//! The daemon's connections to the database, from when they open until one of them fails.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    address::Address, apply::Applier, capture::Capture, catalog::Catalog, connection::Connection,
    failure::Attempt, ledger::Ledger, locks::BRIEF_WAIT, outbox::Outbox, setup, survey::Inspection,
    version::Author,
};
use crate::store::Local;

/// Locks are taken in the order of these fields.
pub struct Session {
    /// Behaves as an application's connection does.
    pub plain: Mutex<Connection>,
    pub applier: Mutex<Applier>,
    pub capture: Arc<Capture>,
    /// The hooked tables, as last inspected.
    pub hooks: parking_lot::Mutex<Vec<Inspection>>,
    pub catalog: Arc<Catalog>,
    pub local: Local,
    pub queue_limit: u32,
}

impl Session {
    pub async fn open(
        local: &Local,
        address: &Address,
        queue_limit: u32,
        ended: CancellationToken,
    ) -> Attempt<Self> {
        let capture = Connection::open(address, ended.clone()).await?;
        let apply = Connection::open(address, ended.clone()).await?;
        let plain = Connection::open(address, ended.clone()).await?;
        setup::check_server(&capture).await?;
        // Both, because an earlier daemon's last commit may still be under way on either.
        setup::claim(&capture, 1).await?;
        setup::claim(&apply, 2).await?;
        setup::install(&capture).await?;
        apply.run(&format!("SET session_replication_role = replica; SET {BRIEF_WAIT}")).await?;
        capture.run("LISTEN rabl; SET lock_timeout = '200ms'").await?;

        let outbox = Outbox::recover(&capture, local.clone(), ended).await?;
        let author = Author::new(local.config.cluster_name.clone());
        let catalog = Arc::<Catalog>::default();
        let ledger = Ledger::new(capture, outbox, author, catalog.clone(), queue_limit);
        let capture = Arc::new(Capture::new(ledger));
        let applier =
            Applier::new(apply, capture.clone(), catalog.clone(), local.conflicts.clone());
        Ok(Self {
            plain: Mutex::new(plain),
            applier: Mutex::new(applier),
            capture,
            hooks: parking_lot::Mutex::default(),
            catalog,
            local: local.clone(),
            queue_limit,
        })
    }
}
