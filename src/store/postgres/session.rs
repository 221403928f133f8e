//! The daemon's connections to the database, from when they open until one of them fails.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, Notify};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use super::{
    address::Address,
    apply::Applier,
    catalog::Catalog,
    connection::Connection,
    failure::{Attempt, Failure},
    hook::{self, Inspection},
    ledger::{Ledger, Progress},
    locks::BRIEF_WAIT,
    outbox::Outbox,
    table::quote_name,
    version::Author,
};
use crate::store::{Local, StoreError};

const FORMAT: i32 = 1;
const OLDEST_SERVER: i32 = 150_000;
/// "rabl", as the first half of our advisory locks.
const LOCK_SPACE: i32 = 0x7261_626c;

/// Under load, changes gather for this long. A pass has a fixed cost, at both sites.
const GATHER: Duration = Duration::from_millis(20);
/// Not every commit sends a notification, so we also look, less often as the quiet goes on.
const POLLS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];
const INSPECT_EVERY: Duration = Duration::from_secs(1);

/// Locks are taken in the order of these fields.
pub struct Session {
    /// Behaves as an application's connection does.
    pub plain: Mutex<Connection>,
    pub applier: Mutex<Applier>,
    pub ledger: Mutex<Ledger>,
    /// The hooked tables, as last inspected.
    pub hooks: parking_lot::Mutex<Vec<Inspection>>,
    /// Why some changes are not being captured.
    pub problem: parking_lot::Mutex<Option<String>>,
    pub catalog: Arc<Catalog>,
    pub local: Local,
    pub queue_limit: u32,
    notified: Arc<Notify>,
}

impl Session {
    pub async fn open(
        local: &Local,
        address: &Address,
        queue_limit: u32,
        ended: CancellationToken,
    ) -> Attempt<Self> {
        let mut capture = Connection::open(address, ended.clone()).await?;
        let mut apply = Connection::open(address, ended.clone()).await?;
        let plain = Connection::open(address, ended.clone()).await?;
        check_server(&mut capture).await?;
        // Both, because an earlier daemon's last commit may still be under way on either.
        claim(&mut capture, 1).await?;
        claim(&mut apply, 2).await?;
        install(&mut capture).await?;
        apply.run(&format!("SET session_replication_role = replica; SET {BRIEF_WAIT}")).await?;
        capture.run("LISTEN rabl; SET lock_timeout = '200ms'").await?;

        let outbox = Outbox::recover(&mut capture, local.clone(), ended).await?;
        let author = Author::new(local.config.cluster_name.clone());
        let (catalog, notified) = (Arc::<Catalog>::default(), capture.notified.clone());
        let session = Self {
            applier: Mutex::new(Applier::new(apply)),
            ledger: Mutex::new(Ledger::new(capture, outbox, author, catalog.clone(), queue_limit)),
            plain: Mutex::new(plain),
            hooks: parking_lot::Mutex::default(),
            problem: parking_lot::Mutex::default(),
            catalog,
            local: local.clone(),
            queue_limit,
            notified,
        };
        hook::inspect(&session).await?;
        Ok(session)
    }

    /// Captures changes, and keeps the triggers in order, until something fails.
    pub async fn run(&self) -> Failure {
        tokio::select! {
            Err(failure) = self.capture_for_ever() => failure,
            Err(failure) = self.inspect_for_ever() => failure,
        }
    }

    async fn capture_for_ever(&self) -> Attempt<()> {
        let [soonest, latest] = POLLS;
        let mut poll = soonest;
        loop {
            poll = match self.capture().await? {
                Progress::Behind => continue,
                Progress::Busy => {
                    tokio::time::sleep(GATHER).await;
                    poll = soonest;
                    continue;
                }
                Progress::One => soonest,
                Progress::Idle => latest.min(poll * 2),
            };
            let _ = tokio::time::timeout(poll, self.notified.notified()).await;
        }
    }

    async fn inspect_for_ever(&self) -> Attempt<()> {
        loop {
            tokio::time::sleep(INSPECT_EVERY).await;
            hook::inspect(self).await?;
        }
    }

    async fn capture(&self) -> Attempt<Progress> {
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
        while self.capture().await? == Progress::Behind {}
        Ok(())
    }

    /// Logs every committed change.
    pub async fn settle(&self) -> Attempt<()> {
        loop {
            self.catch_up().await?;
            let ledger = self.ledger.lock().await;
            match ledger.problem() {
                Some(problem) => return Err(StoreError::Unavailable(problem).into()),
                None if ledger.has_leftovers() => drop(ledger),
                None => return Ok(()),
            }
            tokio::time::sleep(POLLS[1]).await;
        }
    }
}

fn unusable(reason: String) -> Failure {
    StoreError::Unavailable(reason).into()
}

async fn check_server(db: &mut Connection) -> Attempt<()> {
    let sql = "SELECT current_setting('server_version_num')::int, pg_is_in_recovery()";
    let server = db.query_one(sql, &[]).await?;
    if server.get::<_, i32>(0) < OLDEST_SERVER {
        return Err(unusable("this PostgreSQL is too old; rabl needs release 15 or later".into()));
    }
    if server.get(1) {
        return Err(unusable(
            "this PostgreSQL is a standby; point store.url at the primary".into(),
        ));
    }
    let sql = "SELECT current_user::text, current_database()::text,
        has_parameter_privilege('session_replication_role', 'SET'),
        to_regnamespace('rabl') IS NOT NULL OR has_database_privilege(current_database(), 'CREATE')";
    let role = db.query_one(sql, &[]).await?;
    let [user, database] = [0, 1].map(|column| quote_name(role.get(column)));
    let grants = [
        (2, format!("GRANT SET ON PARAMETER session_replication_role TO {user};")),
        (3, format!("GRANT CREATE ON DATABASE {database} TO {user};")),
    ];
    let lacking = grants.into_iter().filter(|(column, _)| !role.get::<_, bool>(column));
    match lacking.map(|(_, grant)| grant).collect::<Vec<_>>().join(" ") {
        grants if grants.is_empty() => Ok(()),
        grants => Err(unusable(format!(
            "the role {user} lacks privileges; as an administrator, run: {grants}"
        ))),
    }
}

async fn claim(db: &mut Connection, number: i32) -> Attempt<()> {
    match db.query("SELECT pg_advisory_lock($1, $2)", &[&LOCK_SPACE, &number]).await {
        Err(failure) if failure.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Err(unusable(
            "another rabld is using this database; stop it, or correct store.url".into(),
        )),
        claimed => claimed.map(drop),
    }
}

async fn install(db: &mut Connection) -> Attempt<()> {
    let sql = "SELECT to_regnamespace('rabl') IS NOT NULL, to_regclass('rabl.format') IS NOT NULL";
    let found = db.query_one(sql, &[]).await?;
    if !found.get::<_, bool>(1) {
        let schema = if found.get(0) { "" } else { "CREATE SCHEMA rabl;" };
        db.run(&format!("{schema}{}", include_str!("schema.sql"))).await?;
    }
    match db.query_one("SELECT version FROM rabl.format", &[]).await?.get(0) {
        FORMAT => Ok(()),
        other => Err(unusable(format!(
            "the schema rabl has format {other} and this rabld reads format {FORMAT}; run the release that wrote it, or a later one"
        ))),
    }
}
