//! One transaction that tries to apply a batch: lock, read, merge, write, commit.
//!
//! A local write is versioned after its commit, as having seen whatever version its row has by
//! then. So no row is written here while a committed change to it is still queued. A row that
//! exists is locked, and a pass then empties the queue. One that does not cannot be locked, so the
//! queue is searched for it once it has been inserted, which keeps other writers out from then on.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join;

use super::{
    batch::{self, Merged, Part, key_of},
    capture::Capture,
    catalog::{Catalog, Hooked},
    connection::{CHUNK_ROWS, Connection, both},
    deadlock,
    failure::{Attempt, Failure},
    ledger::{Ledger, Progress, Seen, Selection},
    locks::{self, Contention},
    queue,
    row::{self, Cell},
    table::Table,
    versions::{Versions, shown},
    write::{self, Action, RowWrite},
};
use crate::{
    clock::now_us,
    object::{Object, Site},
    store::{
        ConflictLog, blocking,
        log::{Change, Keep},
    },
};

/// How an attempt goes about it. Each step away from the default is slower, and finds out more.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// It does not assume that first writes are new here.
    pub looking: bool,
    /// It finds the rows that fail, and goes on without them.
    pub sifting: bool,
    /// It also goes on without rows that are locked.
    pub impatient: bool,
}

/// Where an attempt had got to, for whoever handles its failure.
#[derive(Clone, Copy)]
pub enum Stage {
    Waiting,
    /// The part's number.
    LockingTable(usize),
    LockingRows(usize),
    Reading,
    Writing,
}

/// The reasons for the rows that were left out, by part and key.
pub type LeftOut = HashMap<(usize, String), String>;

pub struct Applying<'a> {
    pub db: &'a Connection,
    pub capture: &'a Capture,
    pub catalog: &'a Catalog,
    pub conflicts: &'a Arc<ConflictLog>,
    pub origin: &'a Site,
    pub manner: Manner,
    pub contention: Contention,
    pub collisions: u32,
    pub stage: Stage,
}

/// A part's objects in one attempt.
struct Work<'a> {
    table: &'a Arc<Table>,
    hooked: bool,
    /// The first writes.
    fresh: Vec<&'a Arc<Object>>,
    /// The rest, each with whether its row is locked rather than absent.
    others: Vec<(&'a Object, bool)>,
    merged: Vec<Merged>,
}

impl<'a> Work<'a> {
    fn new(part: &'a Part, table: &'a Arc<Table>, manner: Manner) -> Self {
        let is_fresh =
            |object: &&Arc<Object>| !manner.looking && batch::is_first_write(table, object);
        let (fresh, others): (Vec<_>, Vec<_>) = part.objects.iter().partition(is_fresh);
        let others = others.into_iter().map(|object| (&**object, false)).collect();
        Self { table, hooked: true, fresh, others, merged: Vec::new() }
    }

    /// The `COPY` lines of some first writes, whose versions it notes.
    fn lines(&self, objects: &[&Arc<Object>], versions: &mut Versions) -> Attempt<Vec<u8>> {
        let mut lines = Vec::with_capacity(objects.iter().map(|object| object.size()).sum());
        for object in objects {
            let cells = shown(object)
                .and_then(|row| row::cells_of_value(&self.table.columns, &row.value).ok())
                .filter(|cells| !cells.contains(&Cell::Absent))
                .ok_or_else(|| Failure::Row("a value is not a whole row".into()))?;
            row::write_copy_line(&mut lines, &cells);
            versions.set(self.table, object, false);
        }
        Ok(lines)
    }

    fn inserted(&self) -> Vec<&str> {
        let others = self.merged.iter().filter(|merged| merged.action == Some(Action::Insert));
        let fresh = self.fresh.iter().map(|object| key_of(object));
        fresh.chain(others.map(|merged| key_of(&merged.object))).collect()
    }
}

impl Applying<'_> {
    /// Commits, or fails with the transaction still open.
    pub async fn attempt(&mut self, parts: &[Part], tables: &[Arc<Table>]) -> Attempt<LeftOut> {
        let mut left_out = LeftOut::new();
        let mut works: Vec<Work> = parts
            .iter()
            .zip(tables)
            .map(|(part, table)| Work::new(part, table, self.manner))
            .collect();
        deadlock::avoid(self.db).await?;
        both(self.db.run("BEGIN"), self.lock(&mut works, &mut left_out)).await?;

        // If one of these keys has a version after all, storing its own fails, and the next attempt looks.
        self.stage = Stage::Writing;
        let mut versions = Versions::default();
        for work in works.iter().filter(|work| !work.fresh.is_empty()) {
            deadlock::avoid(self.db).await?;
            let mut chunks = work.fresh.chunks(CHUNK_ROWS);
            let lines = std::iter::from_fn(|| Some(work.lines(chunks.next()?, &mut versions)));
            self.db.copy_in(&work.table.copy(), lines).await?;
        }

        self.stage = Stage::Reading;
        let mut ledger = self.capture.ledger.lock().await;
        if works.iter().any(|work| !work.others.is_empty()) {
            merge(&mut ledger, &mut works).await?;
        }

        self.stage = Stage::Writing;
        for (number, work) in works.iter_mut().enumerate() {
            let failed = self.write(work, &mut versions).await?;
            left_out.extend(failed.into_iter().map(|(key, reason)| ((number, key), reason)));
        }

        self.stage = Stage::Reading;
        for work in works.iter().filter(|work| work.hooked) {
            let keys = work.inserted();
            if !keys.is_empty()
                && queue::holds_any(self.db, &ledger.cursor, work.table.id, &keys).await?
            {
                return Err(Failure::Stale);
            }
        }

        self.stage = Stage::Writing;
        let (mut conflicts, mut entries, now_us) = (Vec::new(), Vec::new(), now_us());
        let mut log = |object| entries.push(Change::applied(object, self.origin).at(now_us));
        for work in works {
            work.fresh.into_iter().cloned().for_each(&mut log);
            for merged in work.merged {
                if merged.forgets_version {
                    ledger.author.change_actor();
                }
                conflicts.extend(merged.conflicts);
                log(Arc::new(merged.object));
            }
        }
        if !conflicts.is_empty() {
            let conflict_log = self.conflicts.clone();
            blocking(move || conflict_log.record(conflicts)).await?;
        }
        ledger.outbox.commit(self.db, versions, entries, Keep::Keys).await?;
        Ok(left_out)
    }

    async fn lock(&mut self, works: &mut [Work<'_>], left_out: &mut LeftOut) -> Attempt<()> {
        self.stage = Stage::Waiting;
        self.contention.wait(self.db).await?;
        let mut order: Vec<usize> = (0..works.len()).collect();
        let obstacle = self.contention.obstacle().map(|table| table.id);
        order.sort_by_key(|&number| Some(works[number].table.id) != obstacle);
        for number in order {
            let Work { table, hooked, others, fresh, .. } = &mut works[number];
            let sql = format!("LOCK {} IN ROW EXCLUSIVE MODE NOWAIT", table.own_rows());
            let keys: Vec<&str> = others.iter().map(|(object, _)| key_of(object)).collect();
            let (confirmed, locked) = join(
                both(self.db.run(&sql), self.catalog.confirm(self.db, table)),
                locks::lock_rows(self.db, table, &keys),
            )
            .await;
            self.stage = Stage::LockingTable(number);
            let confirmed = confirmed?.1;
            *hooked = confirmed.hooked != Hooked::No;
            if !fresh.is_empty() && !confirmed.may_insert {
                // The driver loses its connection over a COPY that is refused at once.
                self.manner.looking = true;
                return Err(Failure::Stale);
            }
            self.stage = Stage::LockingRows(number);
            let locked = locked?;
            for ((object, _), locked) in std::mem::take(others).into_iter().zip(locked) {
                match locked {
                    Some(false) if self.manner.impatient => {
                        left_out
                            .insert((number, key_of(object).into()), write::HELD_LOCALLY.into());
                    }
                    Some(false) => {
                        self.contention.note(table, key_of(object));
                        return Err(Failure::Stale);
                    }
                    _ => others.push((object, locked.is_some())),
                }
            }
        }
        Ok(())
    }

    /// Writes the merged rows, and drops and returns those that sifting leaves out.
    async fn write(
        &mut self,
        work: &mut Work<'_>,
        versions: &mut Versions,
    ) -> Attempt<HashMap<String, String>> {
        let table = &**work.table;
        let (mut rows, mut failed) = (Vec::new(), HashMap::new());
        for Merged { object, action, .. } in &work.merged {
            let (Some(action), key) = (*action, key_of(object)) else {
                continue;
            };
            let cells = shown(object).map(|row| row::cells_of_value(&table.columns, &row.value));
            match cells.transpose() {
                Ok(cells) => {
                    let cells = cells.unwrap_or_default();
                    let sure = !cells.contains(&Cell::Absent)
                        && shown(object).is_some_and(|row| row::is_stored_unaltered(table, row));
                    rows.push(RowWrite { action, key, cells, sure });
                }
                Err(problem) if self.manner.sifting => {
                    drop(failed.insert(key.into(), problem.to_string()))
                }
                Err(problem) => return Err(Failure::Row(problem.to_string())),
            }
        }
        let rows = Vec::from_iter(&rows);
        let stored = if self.manner.sifting {
            let (stored, refused) =
                write::write_each(self.db, table, rows, !self.manner.impatient).await?;
            failed.extend(refused);
            stored
        } else {
            write::write_all(self.db, table, &rows).await?
        };

        work.merged.retain(|merged| !failed.contains_key(key_of(&merged.object)));
        for Merged { object, versioned, .. } in &work.merged {
            match stored.get(key_of(object)) {
                Some(&row) => versions.set_stored_as(table, object, Some(row), *versioned),
                None => versions.set(table, object, *versioned),
            }
        }
        Ok(failed)
    }
}

/// Merges each object with what is held here. The pass first versions any local write that was
/// committed before we took our locks.
async fn merge(ledger: &mut Ledger, works: &mut [Work<'_>]) -> Attempt<()> {
    let mut works: Vec<&mut Work> =
        works.iter_mut().filter(|work| !work.others.is_empty()).collect();
    let mut selections = Vec::new();
    for work in &works {
        let keys = work.others.iter().map(|(object, _)| key_of(object)).collect();
        selections.push((&**work.table, Selection::Keys(keys)));
    }
    let (mut read, mut raced, now_us) = (vec![0; works.len()], false, now_us());
    let mut reader = |number: usize, seen: Seen| {
        let work = &mut works[number];
        let (arrived, locked) = work.others[read[number]];
        read[number] += 1;
        // It was inserted after we looked for a row to lock.
        raced |= shown(&seen.object).is_some() && !locked;
        work.merged.extend(batch::merge(work.table, seen, arrived.clone(), now_us));
    };
    let progress = ledger.pass(&selections, &mut reader).await?;
    if progress == Progress::Behind || raced {
        return Err(Failure::Stale);
    }
    Ok(())
}
