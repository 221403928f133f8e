//! Applies a peer's batch in one transaction, trying again until it goes in.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    attempt::{Applying, Manner, Stage},
    batch::{self, Part, key_of},
    capture::Capture,
    catalog::Catalog,
    connection::Connection,
    failure::{Attempt, Failure},
    locks::Contention,
    table::Table,
};
use crate::{
    object::{Object, Site},
    store::{ConflictLog, Refused},
};

/// How long an open transaction may keep a row from us before the batch goes on without it.
const PATIENCE: Duration = Duration::from_secs(3);
/// After that has happened, so that every batch does not sit out the same transaction.
const LESS_PATIENCE: Duration = Duration::from_millis(200);
const LESS_PATIENT_FOR: Duration = Duration::from_secs(15);
/// Inserts that keep finding their keys taken are not just racing a local writer.
const MAX_COLLISIONS: u32 = 20;
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// Its connection fires no triggers.
pub struct Applier {
    db: Connection,
    capture: Arc<Capture>,
    catalog: Arc<Catalog>,
    conflicts: Arc<ConflictLog>,
    lost_patience: Option<Instant>,
}

impl Applier {
    pub fn new(
        db: Connection,
        capture: Arc<Capture>,
        catalog: Arc<Catalog>,
        conflicts: Arc<ConflictLog>,
    ) -> Self {
        Self { db, capture, catalog, conflicts, lost_patience: None }
    }

    pub async fn apply(&mut self, origin: &Site, objects: Vec<Object>) -> Attempt<Vec<Refused>> {
        let mut refused = Vec::new();
        let mut parts = batch::split(objects, &mut refused);
        let mut applying = Applying {
            db: &self.db,
            capture: &self.capture,
            catalog: &self.catalog,
            conflicts: &self.conflicts,
            origin,
            manner: Manner::default(),
            contention: Contention::default(),
            collisions: 0,
            stage: Stage::Waiting,
        };
        let patience = match self.lost_patience {
            Some(at) if at.elapsed() < LESS_PATIENT_FOR => LESS_PATIENCE,
            _ => PATIENCE,
        };
        let (started, mut blocked_since) = (Instant::now(), None);
        loop {
            let tables = applying.tables(&mut parts, &mut refused).await?;
            if parts.is_empty() {
                return Ok(refused);
            }
            let attempt = applying.attempt(&parts, &tables).await;
            let failure = match applying.db.conclude(attempt).await {
                Err(failure) => failure,
                Ok(left_out) if left_out.is_empty() => return Ok(refused),
                Ok(mut left_out) => {
                    for (number, part) in parts.iter_mut().enumerate() {
                        part.refuse(&mut refused, |object| {
                            Some((left_out.remove(&(number, key_of(object).into()))?, true))
                        });
                    }
                    return Ok(refused);
                }
            };
            tracing::debug!(%failure, "applying a batch again");
            if started.elapsed() > GIVE_UP_AFTER {
                return Err(Failure::unavailable(
                    "a batch could not be applied in time, and will be tried again",
                ));
            }
            if !failure.is_contention() {
                blocked_since = None;
                applying.adjust(failure, &mut parts, &tables, &mut refused).await?;
                continue;
            }

            let blocked_for = blocked_since.get_or_insert_with(Instant::now).elapsed();
            applying.manner.looking = true;
            match applying.stage {
                _ if blocked_for < patience => {}
                Stage::LockingTable(number) => {
                    let bucket = &parts[number].bucket;
                    return Err(Failure::unavailable(format!(
                        "the table {bucket} is locked, so changes wait"
                    )));
                }
                _ => {
                    applying.lose_patience();
                    self.lost_patience = Some(Instant::now());
                }
            }
            tokio::time::sleep((blocked_for / 4).min(LESS_PATIENCE)).await;
        }
    }
}

impl Applying<'_> {
    fn lose_patience(&mut self) {
        self.manner = Manner { looking: true, sifting: true, impatient: true };
        self.contention.forget();
    }

    /// The table of each part. Parts that have none are refused, and they and empty ones dropped.
    async fn tables(
        &mut self,
        parts: &mut Vec<Part>,
        refused: &mut Vec<Refused>,
    ) -> Attempt<Vec<Arc<Table>>> {
        let mut tables = Vec::new();
        for part in parts.iter_mut().filter(|part| !part.objects.is_empty()) {
            match self.catalog.table(self.db, &part.bucket).await {
                Ok(table) => tables.push(table),
                Err(Failure::Table(reason)) => {
                    part.refuse(refused, |_| Some((reason.clone(), true)))
                }
                Err(failure) => return Err(failure),
            }
        }
        parts.retain(|part| !part.objects.is_empty());
        Ok(tables)
    }

    /// Changes whatever it takes for the next attempt to get further.
    async fn adjust(
        &mut self,
        failure: Failure,
        parts: &mut [Part],
        tables: &[Arc<Table>],
        refused: &mut Vec<Refused>,
    ) -> Attempt<()> {
        let (about_row, about_table) = (failure.is_about_row(), failure.is_about_table());
        match (self.stage, &failure) {
            (Stage::Reading, Failure::Stale) => {
                self.manner.looking = true;
                self.capture.catch_up().await?;
            }
            (Stage::Writing, Failure::Stale) => {
                self.collisions += 1;
                if self.collisions == MAX_COLLISIONS {
                    self.lose_patience();
                }
            }
            (_, Failure::Stale) => {}
            _ if !about_row && !about_table => return Err(failure),
            (Stage::Waiting, _) => self.contention.forget(),
            (Stage::LockingRows(number), _) if about_row => {
                let bad = self.bad_keys(&parts[number], &tables[number]).await?;
                parts[number]
                    .refuse(refused, |object| Some((bad.get(key_of(object))?.clone(), true)));
            }
            (Stage::LockingTable(number) | Stage::LockingRows(number), _) => {
                self.catalog.forget(&parts[number].bucket);
                parts[number].refuse(refused, |_| Some((failure.to_string(), true)));
            }
            (Stage::Writing, _) if !self.manner.looking => self.manner.looking = true,
            (Stage::Writing, _) if !self.manner.sifting => {
                self.manner.sifting = true;
                for (part, table) in parts.iter_mut().zip(tables) {
                    part.refuse(refused, |object| Some((batch::not_a_row(table, object)?, false)));
                }
            }
            _ => return Err(Failure::unavailable(failure.to_string())),
        }
        Ok(())
    }

    /// The keys that the table's key columns cannot hold, with the reasons.
    async fn bad_keys(&mut self, part: &Part, table: &Table) -> Attempt<HashMap<String, String>> {
        let (sql, mut bad) = (table.spell_keys(), HashMap::new());
        let keys: Vec<&str> = part.objects.iter().map(|object| key_of(object)).collect();
        let mut slices = vec![&keys[..]];
        while let Some(keys) = slices.pop() {
            match (self.db.query(&sql, &[&keys]).await, keys) {
                (Ok(_), _) => {}
                (Err(failure), _) if !failure.is_about_row() => return Err(failure),
                (Err(failure), [key]) => {
                    bad.insert(
                        key.to_string(),
                        format!("its key does not fit the primary key here: {failure}"),
                    );
                }
                (Err(_), _) => slices.extend(<[_; 2]>::from(keys.split_at(keys.len() / 2))),
            }
        }
        Ok(bad)
    }
}
