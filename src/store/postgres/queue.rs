//! Takes committed changes out of `rabl.changes`.
//!
//! Transactions do not commit in the order of their numbers. So the cursor is a number together
//! with the transactions below it that were still open, and those are looked for again each time.
//! None is skipped, none is waited for, and the dead entries behind the cursor cost nothing.
//!
//! A row is read as its last change left it, so all its waiting changes are taken together.
//! Otherwise that change would get two versions, and a peer could take them for a conflict.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tokio_postgres::Row;

use super::{
    connection::{Connection, both},
    failure::Attempt,
};
use crate::clock::micros;

/// How many changes are taken at once, and as many again to finish the last transaction.
pub const MAX_CHANGES: usize = 10_000;

/// How many changes send a `NOTIFY` after the daemon has asked for one. It makes commits take
/// turns, so a busy database is polled instead. Several, because the first may never commit.
pub const WAKERS: i64 = 8;

#[derive(Clone, Default)]
pub struct Cursor {
    from: i64,
    open: Vec<i64>,
    /// A transaction too large to take at once, which now names each row only once.
    thinned: Option<i64>,
}

pub struct Queued {
    pub xid: i64,
    pub time_us: u64,
    pub table: i32,
    pub key: String,
    /// A row also goes missing with a dropped partition, which must not reach peers as a delete.
    /// A later entry never cancels this: an application's trigger can delete a row before ours
    /// has queued the insert that fired it.
    pub deleted: bool,
}

pub struct Taken {
    pub changes: Vec<Queued>,
    /// Where to go on once this is committed.
    pub next: Cursor,
    /// The snapshot holds no more in `rabl.changes`.
    pub exhausted: bool,
    /// It holds some in `rabl.overflow`, for tables that are not set aside.
    pub overflowed: bool,
    /// They come from more than one transaction.
    pub busy: bool,
    /// The count to [`restart`] from, if it is time to.
    pub restart: Option<i64>,
}

const SNAPSHOT: &str = "
    SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8),
           (SELECT last_value FROM rabl.queued),
           EXISTS (SELECT FROM rabl.overflow WHERE table_id <> ALL ($1))
    FROM pg_current_snapshot() s";

/// The entries after the cursor `$1`, `$2`.
fn waiting(columns: &str) -> String {
    format!(
        "(SELECT {columns} FROM rabl.changes WHERE xid = ANY ($1::int8[]::text[]::xid8[]) ORDER BY xid)
         UNION ALL
         (SELECT {columns} FROM rabl.changes WHERE xid >= $2::int8::text::xid8 ORDER BY xid)"
    )
}

fn taking(entries: &str) -> String {
    format!(
        "DELETE FROM rabl.changes WHERE ctid = ANY (ARRAY({entries} LIMIT {MAX_CHANGES}))
         RETURNING xid::text::int8, written, table_id, key, deleted"
    )
}

/// `IS TRUE` has the rows hashed, where a join would be planned as a loop.
const TAKE_LATER: &str = "
    WITH later AS (
        DELETE FROM rabl.changes WHERE xid >= $1::int8::text::xid8
        AND ((table_id, key) IN (SELECT * FROM unnest($2::int[], $3::text[]))) IS TRUE RETURNING *)
    SELECT max(xid::text::int8), max(written), table_id, key, bool_or(deleted)
    FROM later GROUP BY table_id, key";

/// The overflow keeps no transaction numbers, so each entry is given one that no transaction has.
/// A locked entry is being replaced by a later change.
const TAKE_OVERFLOWED: &str = "
    WITH taken AS (
        DELETE FROM rabl.overflow WHERE ctid = ANY (ARRAY(
            SELECT o.ctid FROM rabl.overflow o
            JOIN unnest($1::int[], $2::text[]) wanted(table_id, key) USING (table_id, key)
            FOR UPDATE OF o SKIP LOCKED))
        RETURNING *)
    SELECT -row_number() OVER (), written, table_id, key, deleted FROM taken";

/// Leaves one entry for each row.
const THIN: &str = "
    WITH repeated AS (
        DELETE FROM rabl.changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM (
                SELECT ctid, count(*) OVER (PARTITION BY key, table_id)
                FROM rabl.changes WHERE xid = $1::int8::text::xid8) entries
            WHERE count > 1))
        RETURNING *)
    INSERT INTO rabl.changes
    SELECT $1::int8::text::xid8, max(written), table_id, key, bool_or(deleted)
    FROM repeated GROUP BY key, table_id";

fn time_us(written: SystemTime) -> u64 {
    written.duration_since(UNIX_EPOCH).map_or(0, micros)
}

fn queued(row: &Row) -> Queued {
    Queued {
        xid: row.get(0),
        time_us: time_us(row.get(1)),
        table: row.get(2),
        key: row.get(3),
        deleted: row.get(4),
    }
}

/// Deletes and returns the next changes. The caller's transaction is `REPEATABLE READ`.
pub async fn take(
    db: &Connection,
    cursor: &Cursor,
    set_aside: &[i32],
    queue_limit: u32,
) -> Attempt<Taken> {
    let first = taking(&waiting("ctid"));
    let (snapshot, rows) = both(
        db.query_one(SNAPSHOT, &[&set_aside]),
        db.query(&first, &[&cursor.open, &cursor.from]),
    )
    .await?;
    let mut next = Cursor { from: snapshot.get(0), open: snapshot.get(1), thinned: None };
    let mut changes: Vec<Queued> = rows.iter().map(queued).collect();
    let exhausted = changes.len() < MAX_CHANGES;
    let busy = changes.iter().any(|change| change.xid != changes[0].xid);
    if !exhausted {
        next.thinned = cursor.thinned;
        take_related(db, &mut changes, &mut next).await?;
    }
    let (count, overflowed): (i64, bool) = (snapshot.get(2), snapshot.get(3));
    if overflowed {
        join_overflowed(db, &mut changes).await?;
    }
    let restart = match count {
        _ if !exhausted => None,
        count if !busy && count > WAKERS / 2 => Some(1),
        count if count > i64::from(queue_limit / 2) => Some(WAKERS),
        _ => None,
    };
    Ok(Taken { changes, next, exhausted, overflowed, busy, restart })
}

fn rows_of(changes: &[Queued]) -> (Vec<i32>, Vec<&str>) {
    changes.iter().map(|change| (change.table, &*change.key)).unzip()
}

/// Adds the rest of the last transaction, and the later changes to the same rows.
async fn take_related(
    db: &Connection,
    changes: &mut Vec<Queued>,
    next: &mut Cursor,
) -> Attempt<()> {
    let last = changes.iter().map(|change| change.xid).max().unwrap_or_default();
    let sql = taking("SELECT ctid FROM rabl.changes WHERE xid = $1::int8::text::xid8");
    let rest = db.query(&sql, &[&last]).await?;
    changes.extend(rest.iter().map(queued));

    let is_thinned = next.thinned == Some(last);
    let (tables, keys) = rows_of(changes);
    let later = db.query(TAKE_LATER, &[&(last + i64::from(is_thinned)), &tables, &keys]).await?;
    changes.extend(later.iter().map(queued));
    if rest.len() == MAX_CHANGES && !is_thinned {
        db.query(THIN, &[&last]).await?;
        next.thinned = Some(last);
    }
    // Entries restored from another server may carry numbers that this one has yet to reach.
    next.from = next.from.min(last);
    next.open.retain(|&xid| xid < next.from);
    Ok(())
}

/// Keeps each row's changes together: they take an earlier entry of the overflow with them, and
/// are dropped for a later one, unless they alone tell of a delete.
async fn join_overflowed(db: &Connection, changes: &mut Vec<Queued>) -> Attempt<()> {
    let sql = "SELECT table_id, key, written, deleted FROM rabl.overflow
        JOIN unnest($1::int[], $2::text[]) taken(table_id, key) USING (table_id, key)";
    let (tables, keys) = rows_of(changes);
    let found = db.query(sql, &[&tables, &keys]).await?;
    let mut taken: HashMap<(i32, &str), (u64, bool)> = HashMap::new();
    for change in changes.iter() {
        let (last_us, deleted) = taken.entry((change.table, &change.key)).or_default();
        *last_us = change.time_us.max(*last_us);
        *deleted |= change.deleted;
    }
    let (mut later, mut earlier) = (HashSet::new(), (Vec::new(), Vec::new()));
    for entry in &found {
        let row: (i32, &str) = (entry.get(0), entry.get(1));
        let (last_us, deleted) = taken[&row];
        if time_us(entry.get(2)) < last_us {
            earlier.0.push(row.0);
            earlier.1.push(row.1);
        } else if !deleted || entry.get(3) {
            later.insert(row);
        }
    }
    changes.retain(|change| !later.contains(&(change.table, &*change.key)));
    if !earlier.0.is_empty() {
        let entries = db.query(TAKE_OVERFLOWED, &[&earlier.0, &earlier.1]).await?;
        changes.extend(entries.iter().map(queued));
    }
    Ok(())
}

/// Lets the next changes wake us, or keeps them from overflowing.
pub async fn restart(db: &Connection, count: i64) -> Attempt<()> {
    let sql = "SELECT set_config('synchronous_commit', 'off', true), setval('rabl.queued', $1)";
    db.query(sql, &[&count]).await.map(drop)
}

/// Whether a committed change to one of these rows has yet to be taken.
pub async fn holds_any(
    db: &Connection,
    cursor: &Cursor,
    table: i32,
    keys: &[&str],
) -> Attempt<bool> {
    let sql = format!(
        "SELECT FROM ({} UNION ALL SELECT table_id, key FROM rabl.overflow) entries
         WHERE table_id = $3 AND (key IN (SELECT unnest($4::text[]))) IS TRUE LIMIT 1",
        waiting("table_id, key")
    );
    Ok(!db.query(&sql, &[&cursor.open, &cursor.from, &table, &keys]).await?.is_empty())
}

/// Keeps changes to a table that cannot be read just now, without holding up the others.
pub async fn set_aside(db: &Connection, table: i32, rows: &[(&str, u64, bool)]) -> Attempt<()> {
    let time = |time_us| UNIX_EPOCH + Duration::from_micros(time_us);
    let (keys, times, deleted): (Vec<&str>, Vec<SystemTime>, Vec<bool>) =
        rows.iter().map(|&(key, time_us, deleted)| (key, time(time_us), deleted)).collect();
    let sql = "INSERT INTO rabl.overflow AS o (table_id, key, written, deleted)
        SELECT $1, * FROM unnest($2::text[], $3::timestamptz[], $4::bool[])
        ON CONFLICT (table_id, key) DO UPDATE SET written = greatest(o.written, excluded.written),
            deleted = o.deleted OR excluded.deleted";
    db.query(sql, &[&table, &keys, &times, &deleted]).await?;
    Ok(())
}

/// Moves some of the overflow back to the queue, and says whether that was all that could move.
pub async fn refill(db: &Connection, set_aside: &[i32]) -> Attempt<bool> {
    let most = MAX_CHANGES / 2;
    let sql = format!(
        "WITH moved AS (
             DELETE FROM rabl.overflow WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM rabl.overflow WHERE table_id <> ALL ($1)
                 ORDER BY table_id, key LIMIT {most} FOR UPDATE SKIP LOCKED))
             RETURNING written, table_id, key, deleted)
         INSERT INTO rabl.changes SELECT pg_current_xact_id(), * FROM moved RETURNING true"
    );
    Ok(db.query(&sql, &[&set_aside]).await?.len() < most)
}
