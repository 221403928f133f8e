//! One transaction that tries to apply a batch: lock, read, merge, write, commit.

use std::{collections::HashMap, sync::Arc};

use super::{
    batch::{self, Merged, Part, key_of},
    catalog::Hooked,
    connection::Connection,
    failure::{Attempt, Failure},
    ledger::{Ledger, Progress, Seen, Selection},
    locks::{self, Contention},
    row::{self, Cell},
    session::Session,
    table::Table,
    versions::{Versions, shown},
    write::{self, RowWrite},
};
use crate::{
    clock::now_us,
    object::{Object, Site},
    store::{
        blocking,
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
    pub session: &'a Session,
    pub db: &'a mut Connection,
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
    /// The places of the first writes, and their rows for `COPY`.
    fresh: Vec<usize>,
    copy: Vec<u8>,
    /// The rest, each with whether its row is locked rather than absent.
    others: Vec<(&'a Object, bool)>,
    merged: Vec<Merged>,
}

impl Applying<'_> {
    /// Commits, or fails with the transaction still open.
    pub async fn attempt(&mut self, parts: &[Part], tables: &[Arc<Table>]) -> Attempt<LeftOut> {
        let mut left_out = LeftOut::new();
        let mut works: Vec<Work> =
            parts.iter().zip(tables).map(|(part, table)| self.sort(part, table)).collect();
        self.db.run("BEGIN").await?;
        self.lock(&mut works, &mut left_out).await?;

        // First writes go in before the pass. If it then versions a local delete of one of their
        // keys, storing their own versions fails, and the next attempt looks.
        self.stage = Stage::Writing;
        let mut versions = Versions::default();
        for (work, part) in works.iter_mut().zip(parts).filter(|(work, _)| !work.fresh.is_empty()) {
            self.db.copy_in(&work.table.copy(), std::mem::take(&mut work.copy).into()).await?;
            for &place in &work.fresh {
                versions.set(work.table, &part.objects[place], false);
            }
        }

        self.stage = Stage::Reading;
        let mut ledger = self.session.ledger.lock().await;
        if works.iter().any(|work| work.hooked || !work.others.is_empty()) {
            merge(&mut ledger, &mut works).await?;
        }

        self.stage = Stage::Writing;
        for (number, work) in works.iter_mut().enumerate() {
            let failed = self.write(work, &mut versions).await?;
            left_out.extend(failed.into_iter().map(|(key, reason)| ((number, key), reason)));
        }
        versions.write(self.db).await?;

        let (mut conflicts, mut entries, now_us) = (Vec::new(), Vec::new(), now_us());
        let mut log =
            |object| entries.push(Change::applied(Arc::new(object), self.origin).at(now_us));
        for (work, part) in works.into_iter().zip(parts) {
            work.fresh.iter().for_each(|&place| log(part.objects[place].clone()));
            for merged in work.merged {
                if merged.forgets_version {
                    ledger.author.change_actor();
                }
                conflicts.extend(merged.conflicts);
                log(merged.object);
            }
        }
        if !conflicts.is_empty() {
            let conflict_log = self.session.local.conflicts.clone();
            blocking(move || conflict_log.record(conflicts)).await?;
        }
        ledger.outbox.commit(self.db, entries, Keep::Keys).await?;
        Ok(left_out)
    }

    fn sort<'a>(&self, part: &'a Part, table: &'a Arc<Table>) -> Work<'a> {
        let mut work = Work {
            table,
            hooked: true,
            fresh: Vec::new(),
            copy: Vec::new(),
            others: Vec::new(),
            merged: Vec::new(),
        };
        for (place, object) in part.objects.iter().enumerate() {
            let cells = batch::first_write(table, object)
                .filter(|_| !self.manner.looking)
                .and_then(|row| row::cells_of_value(&table.columns, &row.value).ok())
                .filter(|cells| !cells.contains(&Cell::Absent));
            match cells {
                Some(cells) => {
                    row::write_copy_line(&mut work.copy, &cells);
                    work.fresh.push(place);
                }
                None => work.others.push((object, false)),
            }
        }
        work
    }

    async fn lock(&mut self, works: &mut [Work<'_>], left_out: &mut LeftOut) -> Attempt<()> {
        self.stage = Stage::Waiting;
        self.contention.wait(self.db).await?;
        let mut order: Vec<usize> = (0..works.len()).collect();
        let obstacle = self.contention.obstacle().map(|table| table.id);
        order.sort_by_key(|&number| Some(works[number].table.id) != obstacle);
        for number in order {
            let Work { table, hooked, others, .. } = &mut works[number];
            self.stage = Stage::LockingTable(number);
            let sql = format!("LOCK {} IN ROW EXCLUSIVE MODE NOWAIT", table.own_rows());
            self.db.run(&sql).await?;
            *hooked = self.session.catalog.confirm(self.db, table).await? != Hooked::No;

            self.stage = Stage::LockingRows(number);
            let keys: Vec<&str> = others.iter().map(|(object, _)| key_of(object)).collect();
            let locked = locks::lock_rows(self.db, table, &keys).await?;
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
                Ok(cells) => rows.push(RowWrite { action, key, cells: cells.unwrap_or_default() }),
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
