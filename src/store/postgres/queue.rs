//! Takes committed changes out of `rabl.changes`.
//!
//! Transactions do not commit in the order of their numbers. So the cursor is a number together
//! with the transactions below it that were still open, and those are looked for again each time.
//! None is skipped, none is waited for, and the dead entries behind the cursor cost nothing.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio_postgres::Row;

use super::{connection::Connection, failure::Attempt};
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
}

pub struct Queued {
    pub xid: i64,
    pub time_us: u64,
    pub table: i32,
    pub key: String,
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
}

const SNAPSHOT: &str = "
    SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8),
           (SELECT last_value FROM rabl.queued),
           EXISTS (SELECT FROM rabl.overflow WHERE table_id <> ALL ($1))
    FROM pg_current_snapshot() s";

fn taking(entries: &str) -> String {
    format!(
        "DELETE FROM rabl.changes WHERE ctid = ANY (ARRAY({entries} LIMIT {MAX_CHANGES}))
         RETURNING xid::text::int8, written, table_id, key"
    )
}

fn queued(row: &Row) -> Queued {
    let written: SystemTime = row.get(1);
    Queued {
        xid: row.get(0),
        time_us: written.duration_since(UNIX_EPOCH).map_or(0, micros),
        table: row.get(2),
        key: row.get(3),
    }
}

/// Deletes and returns the next changes. The caller's transaction is `REPEATABLE READ`.
pub async fn take(
    db: &mut Connection,
    cursor: &Cursor,
    set_aside: &[i32],
    queue_limit: u32,
) -> Attempt<Taken> {
    let snapshot = db.query_one(SNAPSHOT, &[&set_aside]).await?;
    let (mut from, mut open): (i64, Vec<i64>) = (snapshot.get(0), snapshot.get(1));
    let next = taking(
        "(SELECT ctid FROM rabl.changes WHERE xid = ANY ($1::int8[]::text[]::xid8[]) ORDER BY xid)
         UNION ALL
         (SELECT ctid FROM rabl.changes WHERE xid >= $2::int8::text::xid8 ORDER BY xid)",
    );
    let rows = db.query(&next, &[&cursor.open, &cursor.from]).await?;
    let mut changes: Vec<Queued> = rows.iter().map(queued).collect();
    let exhausted = changes.len() < MAX_CHANGES;
    let busy = changes.iter().any(|change| change.xid != changes[0].xid);

    if exhausted {
        let restart = match snapshot.get::<_, i64>(2) {
            count if !busy && count > WAKERS / 2 => Some(1),
            count if count > i64::from(queue_limit / 2) => Some(WAKERS),
            _ => None,
        };
        if let Some(count) = restart {
            db.query("SELECT setval('rabl.queued', $1)", &[&count]).await?;
        }
    } else if let Some(last) = changes.iter().map(|change| change.xid).max() {
        let rest = taking("SELECT ctid FROM rabl.changes WHERE xid = $1::int8::text::xid8");
        changes.extend(db.query(&rest, &[&last]).await?.iter().map(queued));
        // Entries restored from another server may carry numbers that this one has yet to reach.
        from = from.min(last);
        open.retain(|&xid| xid < from);
    }
    Ok(Taken { changes, next: Cursor { from, open }, exhausted, overflowed: snapshot.get(3), busy })
}

/// Keeps changes to a table that cannot be read just now, without holding up the others.
pub async fn set_aside(db: &mut Connection, table: i32, changes: &[(&str, u64)]) -> Attempt<()> {
    let time = |time_us| UNIX_EPOCH + Duration::from_micros(time_us);
    let (keys, times): (Vec<&str>, Vec<SystemTime>) =
        changes.iter().map(|&(key, time_us)| (key, time(time_us))).unzip();
    let sql = "INSERT INTO rabl.overflow AS o (table_id, key, written)
        SELECT $1, * FROM unnest($2::text[], $3::timestamptz[])
        ON CONFLICT (table_id, key) DO UPDATE SET written = greatest(o.written, excluded.written)";
    db.query(sql, &[&table, &keys, &times]).await?;
    Ok(())
}

/// Moves some of the overflow back to the queue, and says whether that was all that could move.
pub async fn refill(db: &mut Connection, set_aside: &[i32]) -> Attempt<bool> {
    let most = MAX_CHANGES / 2;
    let sql = format!(
        "WITH moved AS (
             DELETE FROM rabl.overflow WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM rabl.overflow WHERE table_id <> ALL ($1)
                 ORDER BY table_id, key LIMIT {most} FOR UPDATE SKIP LOCKED))
             RETURNING written, table_id, key)
         INSERT INTO rabl.changes SELECT pg_current_xact_id(), * FROM moved RETURNING true"
    );
    Ok(db.query(&sql, &[&set_aside]).await?.len() < most)
}
