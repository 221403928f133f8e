//! Turns queued changes into versions and change log entries, and reads versioned rows.
//!
//! Both happen in one kind of transaction, a pass, on one snapshot. A pass reads only once it has
//! emptied the queue, so a row that still differs from its version was changed behind our back.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use tokio_postgres::Row;

use super::{
    catalog::{Catalog, Hooked},
    connection::{Connection, both},
    deadlock,
    failure::{Attempt, Failure},
    grouping::{Changed, group},
    outbox::Outbox,
    queue::{self, Cursor, Queued},
    row,
    table::Table,
    version::{Author, Standing},
    versions::Versions,
};
use crate::{
    clock::now_us,
    object::{Content, Object},
    store::log::{Change, Entry, Keep},
};

/// The most that a pass keeps in memory, and the most that must travel as one. The rows past it
/// are logged as keys, and read again when they are sent.
const MAX_PASS_BYTES: usize = 16 << 20;
const SET_ASIDE_FOR: Duration = Duration::from_secs(1);

/// Whoever holds it is the only writer of `rabl.versions`.
pub struct Ledger {
    pub db: Connection,
    pub outbox: Outbox,
    pub author: Author,
    catalog: Arc<Catalog>,
    queue_limit: u32,
    pub cursor: Cursor,
    overflowed: bool,
    /// Tables that could not be read: when that was last tried, and why it failed.
    unreadable: HashMap<i32, (Instant, Failure)>,
}

pub enum Selection<'a> {
    Keys(Vec<&'a str>),
    Rows { after: Option<&'a str>, limit: i64 },
    Tombstones { after: Option<&'a str>, limit: i64 },
}

pub struct Seen {
    /// It has no siblings if the key is missing.
    pub object: Object,
    pub standing: Standing,
    /// It has an entry in `rabl.versions`.
    pub versioned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// More is waiting, and nothing was read.
    Behind,
    /// It caught up with several transactions.
    Busy,
    One,
    Idle,
}

/// Takes the number of a selection, and each row that it finds.
pub type Reader<'a> = &'a mut (dyn FnMut(usize, Seen) + Send);

impl Ledger {
    pub fn new(
        db: Connection,
        outbox: Outbox,
        author: Author,
        catalog: Arc<Catalog>,
        queue_limit: u32,
    ) -> Self {
        Self {
            db,
            outbox,
            author,
            catalog,
            queue_limit,
            cursor: Cursor::default(),
            overflowed: false,
            unreadable: HashMap::new(),
        }
    }

    /// Whether the last pass left changes outside the queue.
    pub fn has_leftovers(&self) -> bool {
        self.overflowed || !self.unreadable.is_empty()
    }

    /// Why a table's changes are stuck, unless it is only locked.
    pub fn problem(&self) -> Option<String> {
        let mut failures = self.unreadable.values().map(|(_, failure)| failure);
        let failure = failures.find(|failure| !failure.is_contention())?;
        Some(format!("changes to a hooked table are waiting, because {failure}"))
    }

    /// Logs the next changes and, if they were the last, reads the selections.
    pub async fn pass(
        &mut self,
        selections: &[(&Table, Selection<'_>)],
        reader: Reader<'_>,
    ) -> Attempt<Progress> {
        let attempt = self.try_pass(selections, reader).await;
        self.db.conclude(attempt).await
    }

    async fn try_pass(
        &mut self,
        selections: &[(&Table, Selection<'_>)],
        reader: Reader<'_>,
    ) -> Attempt<Progress> {
        let recent = self.unreadable.iter().filter(|(_, (at, _))| at.elapsed() < SET_ASIDE_FOR);
        let set_aside: Vec<i32> = recent.map(|(&id, _)| id).collect();
        let refilled = self.overflowed && queue::refill(&self.db, &set_aside).await?;

        let ((), taken) = both(
            self.db.run("BEGIN ISOLATION LEVEL REPEATABLE READ"),
            queue::take(&self.db, &self.cursor, &set_aside, self.queue_limit),
        )
        .await?;
        self.overflowed = taken.overflowed;
        let mut versions = Versions::default();
        let mut entries = self.version_changes(&taken.changes, &set_aside, &mut versions).await?;

        let caught_up = taken.exhausted && (!taken.overflowed || refilled);
        let readable = !selections.iter().any(|(table, _)| set_aside.contains(&table.id));
        if caught_up && readable {
            for (number, (table, selection)) in selections.iter().enumerate() {
                std::mem::take(&mut versions).write(&self.db).await?;
                if number > 0 || !entries.is_empty() {
                    deadlock::avoid(&self.db).await?;
                }
                let mut reader = |seen| reader(number, seen);
                let read = self.read(table, selection, &mut reader, &mut versions, &mut entries);
                let read = both(read, self.catalog.confirm(&self.db, table)).await;
                read.map_err(|failure| self.blame(table, failure))?;
            }
        }
        self.outbox.commit(&self.db, versions, entries, Keep::Objects).await?;
        self.cursor = taken.next;
        if let Some(count) = taken.restart {
            queue::restart(&self.db, count).await?;
        }
        if taken.exhausted && !taken.overflowed {
            self.unreadable.retain(|id, _| set_aside.contains(id));
        }

        let stuck = selections.iter().find_map(|(table, _)| self.unreadable.get(&table.id));
        Ok(match (stuck, taken.busy, taken.changes.is_empty()) {
            (Some((_, failure)), ..) if !readable => {
                return Err(Failure::unavailable(format!(
                    "a table cannot be read just now: {failure}"
                )));
            }
            _ if !caught_up => Progress::Behind,
            (_, true, _) => Progress::Busy,
            (_, false, false) => Progress::One,
            (_, false, true) => Progress::Idle,
        })
    }

    /// A statement may have failed only because it was written for an older definition.
    fn blame(&self, table: &Table, failure: Failure) -> Failure {
        if failure.is_about_table() {
            self.catalog.forget(&table.bucket);
        }
        failure
    }

    async fn version_changes(
        &mut self,
        changes: &[Queued],
        set_aside: &[i32],
        versions: &mut Versions,
    ) -> Attempt<Vec<Entry>> {
        let rows = group(changes);
        let mut by_table: BTreeMap<i32, Vec<usize>> = BTreeMap::new();
        for (place, row) in rows.iter().enumerate() {
            by_table.entry(row.table).or_default().push(place);
        }
        let mut logged = vec![None; rows.len()];
        let mut room = MAX_PASS_BYTES;
        for (number, (id, places)) in by_table.into_iter().enumerate() {
            if number > 0 {
                deadlock::avoid(&self.db).await?;
            }
            let rows: Vec<&Changed> = places.iter().map(|&place| &rows[place]).collect();
            if set_aside.contains(&id) {
                let rows =
                    Vec::from_iter(rows.iter().map(|row| (row.key, row.time_us, row.deleted)));
                queue::set_aside(&self.db, id, &rows).await?;
                continue;
            }
            let table = match self.catalog.numbered(&self.db, id).await {
                Ok(table) => table,
                Err(failure) => return Err(self.set_aside(id, failure)),
            };
            match self.version_rows(&table, &rows, versions, &mut room).await {
                Ok(changes) => {
                    self.unreadable.remove(&id);
                    for (place, change) in places.into_iter().zip(changes) {
                        logged[place] = change;
                    }
                }
                Err(failure) => return Err(self.set_aside(id, self.blame(&table, failure))),
            }
        }
        Ok(join(&rows, logged))
    }

    /// Has the next passes go on without a table, if that would help.
    fn set_aside(&mut self, id: i32, failure: Failure) -> Failure {
        if !(failure.is_contention() || failure.is_about_table() || failure.is_about_row()) {
            return failure;
        }
        // The first failure may come from a definition that has just changed, so it is retried at once.
        let tried = match self.unreadable.contains_key(&id) {
            true => Instant::now(),
            false => Instant::now().checked_sub(SET_ASIDE_FOR).unwrap_or_else(Instant::now),
        };
        self.unreadable.insert(id, (tried, failure));
        Failure::Stale
    }

    /// The change for each row. One that is missing has none, unless someone deleted it.
    async fn version_rows(
        &self,
        table: &Table,
        rows: &[&Changed<'_>],
        versions: &mut Versions,
        room: &mut usize,
    ) -> Attempt<Vec<Option<Change>>> {
        let keys: Vec<&str> = rows.iter().map(|row| row.key).collect();
        let mut changes = Vec::with_capacity(rows.len());
        let versioning = async {
            let mut found = pin!(self.db.stream(&table.read_changed(), &[&keys]).await?);
            while let Some(found) = found.try_next().await? {
                let (key, row, version) = parts(table, &found);
                let Changed { time_us, deleted, .. } = *rows[changes.len()];
                if row.is_none() && !deleted {
                    changes.push(None);
                    continue;
                }
                let id = table.bucket.key(key);
                let object =
                    self.author.write(id, version, original(table, &found), row, time_us)?;
                versions.set(table, &object, version.is_some());
                let mut change = Change::local(Arc::new(object), true);
                match room.checked_sub(change.size as usize) {
                    Some(left) => *room = left,
                    None => change.object = None,
                }
                changes.push(Some(change));
            }
            Ok(())
        };
        match both(versioning, self.catalog.confirm(&self.db, table)).await?.1.hooked {
            Hooked::Yes => {}
            Hooked::No => changes.iter_mut().flatten().for_each(|change| change.replicate = false),
            Hooked::Elsewhere => {
                return Err(Failure::Table(format!(
                    "the table {} was replaced since it was hooked; run `rablctl remove-hook` and `rablctl add-hook` for it",
                    table.bucket
                )));
            }
        }
        Ok(changes)
    }

    async fn read(
        &self,
        table: &Table,
        selection: &Selection<'_>,
        reader: &mut (dyn FnMut(Seen) + Send),
        versions: &mut Versions,
        entries: &mut Vec<Entry>,
    ) -> Attempt<()> {
        let found = match selection {
            Selection::Keys(keys) => self.db.stream(&table.read_keys(), &[keys]).await?,
            Selection::Rows { after, limit } | Selection::Tombstones { after, limit } => {
                let sql = match selection {
                    Selection::Rows { .. } => table.read_rows(after.is_some()),
                    _ => table.read_tombstones(after.is_some()),
                };
                match after {
                    Some(key) => self.db.stream(&sql, &[limit, key]).await?,
                    None => self.db.stream(&sql, &[limit]).await?,
                }
            }
        };
        let mut found = pin!(found);
        while let Some(found) = found.try_next().await? {
            let (key, row, version) = parts(table, &found);
            let (object, standing) =
                self.author.read(table, table.bucket.key(key), version, row)?;
            if matches!(standing, Standing::TakenIn | Standing::Drifted) {
                versions.set(table, &object, version.is_some());
            }
            if standing == Standing::Drifted {
                let change = Change::local(Arc::new(object.clone()), false);
                entries.push(Change { object: None, ..change }.at(now_us()));
            }
            reader(Seen {
                versioned: version.is_some() || standing == Standing::TakenIn,
                object,
                standing,
            });
        }
        Ok(())
    }
}

/// The key, the row and the version that a read found.
fn parts<'a>(table: &Table, found: &'a Row) -> (&'a str, Option<Content>, Option<&'a [u8]>) {
    let record: Option<&str> = found.get(1);
    (found.get(0), record.map(|record| row::content(table, record)), found.get(2))
}

fn original(table: &Table, found: &Row) -> Option<Content> {
    let kept: Vec<&str> = found.get::<_, Option<_>>(3)?;
    kept.split_last().map(|(record, names)| row::content_by_names(table, names, record))
}

/// The entries for the rows that were versioned, with each group joined as far as it may be.
fn join(rows: &[Changed], changes: Vec<Option<Change>>) -> Vec<Entry> {
    let (mut entries, now_us) = (Vec::with_capacity(rows.len()), now_us());
    let mut group_bytes = 0;
    for (row, change) in rows.iter().zip(changes) {
        if !row.joined {
            group_bytes = 0;
        }
        let Some(mut change) = change else { continue };
        let size = change.size as usize;
        change.joined = group_bytes > 0 && group_bytes + size <= MAX_PASS_BYTES;
        group_bytes = if change.joined { group_bytes + size } else { size };
        entries.push(change.at(row.time_us.min(now_us)));
    }
    entries
}
