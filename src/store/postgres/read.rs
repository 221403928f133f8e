//! Reads objects by key, or a table at a time, in pages of a bounded size.

use std::{sync::Arc, time::SystemTime};

use futures_util::stream::BoxStream;

use super::{
    catalog::{self, REGISTERED, as_text},
    failure::{Attempt, Failure, detached},
    hook,
    ledger::{Progress, Seen, Selection},
    session::Session,
    table::Table,
};
use crate::{
    object::{Bucket, Object, ObjectId},
    store::{Found, Result, Scan},
};

const PAGE_BYTES: usize = 1 << 20;
const FIRST_PAGE_ROWS: usize = 16;
const MAX_PAGE_ROWS: usize = 4096;

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Keys(&'a [&'a str]),
    Rows(Option<&'a str>),
    Tombstones(Option<&'a str>),
}

#[derive(Default)]
struct Page {
    /// Those without siblings are missing.
    objects: Vec<Object>,
    bytes: usize,
    /// There may be more after it.
    is_full: bool,
}

impl Page {
    /// How many rows to ask for next. Their size is only known once the server has sent them.
    fn next_rows(&self) -> usize {
        let fitting = self.objects.len() * PAGE_BYTES / self.bytes.max(1);
        fitting.min(self.objects.len() * 16).clamp(1, MAX_PAGE_ROWS)
    }
}

/// None if the bucket is not a table that can be replicated, and so holds no objects. A hooked one
/// may be in the middle of a migration, and must not pass for empty.
async fn table(session: &Session, bucket: &Bucket) -> Attempt<Option<Arc<Table>>> {
    let described = session.catalog.table(&session.capture.ledger.lock().await.db, bucket).await;
    match described {
        Err(Failure::Table(reason)) if hook::list(session).await?.contains(bucket) => {
            Err(Failure::unavailable(reason))
        }
        Err(Failure::Table(_)) => Ok(None),
        other => other.map(Some),
    }
}

async fn page(
    session: &Session,
    bucket: &Bucket,
    wanted: Wanted<'_>,
    rows: usize,
) -> Attempt<Option<Page>> {
    let mut failed_before = false;
    loop {
        let Some(table) = table(session, bucket).await? else {
            return Ok(None);
        };
        let limit = rows as i64;
        let selection = match wanted {
            Wanted::Keys(keys) => Selection::Keys(keys[..rows.min(keys.len())].to_vec()),
            Wanted::Rows(after) => Selection::Rows { after, limit },
            Wanted::Tombstones(after) => Selection::Tombstones { after, limit },
        };
        let (mut page, mut seen_rows) = (Page::default(), 0);
        let mut reader = |_, seen: Seen| {
            seen_rows += 1;
            if page.bytes < 2 * PAGE_BYTES {
                page.bytes += seen.object.size();
                page.objects.push(seen.object);
            }
        };
        let selections = [(&*table, selection)];
        let progress = session.capture.ledger.lock().await.pass(&selections, &mut reader).await;
        match progress {
            Ok(Progress::Behind) | Err(Failure::Stale) => {}
            Ok(_) => {
                page.is_full = seen_rows == rows || seen_rows > page.objects.len();
                return Ok(Some(page));
            }
            // The definition may have changed since it was read.
            Err(failure) if failure.is_about_table() && !failed_before => failed_before = true,
            Err(failure) => return Err(failure),
        }
    }
}

fn found(object: Object) -> Found {
    match object.siblings.is_empty() {
        true => Found::Missing,
        false => Found::Object(object),
    }
}

pub async fn fetch(session: &Session, ids: &[ObjectId], max_bytes: usize) -> Attempt<Vec<Found>> {
    let (mut answers, mut bytes, mut rows) = (Vec::new(), 0, FIRST_PAGE_ROWS);
    while answers.len() < ids.len() && (bytes < max_bytes || answers.is_empty()) {
        // A transaction's keys alternate between tables, and each table is to be read once.
        let next = &ids[answers.len()..ids.len().min(answers.len() + rows)];
        let (mut slots, mut total) = (vec![None; next.len()], Page::default());
        for (first, id) in next.iter().enumerate() {
            if slots[first].is_some() {
                continue;
            }
            if total.bytes > 2 * PAGE_BYTES
                || next[..first].iter().any(|other| other.bucket == id.bucket)
            {
                break;
            }
            let places: Vec<usize> =
                (first..next.len()).filter(|&at| next[at].bucket == id.bucket).collect();
            let ids: Vec<&ObjectId> = places.iter().map(|&at| &next[at]).collect();
            for (at, object) in places.into_iter().zip(read_keys(session, &ids).await?) {
                total.bytes += object.size();
                slots[at] = Some(object);
            }
        }
        total.objects = slots.into_iter().map_while(|slot| slot).collect();
        (rows, bytes) = (total.next_rows(), bytes + total.bytes);
        answers.extend(total.objects.into_iter().map(found));
    }
    Ok(answers)
}

/// The first of `ids`, which share a bucket, and as many more as fit a page.
async fn read_keys(session: &Session, ids: &[&ObjectId]) -> Attempt<Vec<Object>> {
    let missing = |ids: &[&ObjectId]| ids.iter().map(|&id| Object::empty(id.clone())).collect();
    let keys: Vec<&str> = ids.iter().map_while(|id| as_text(&id.key)).collect();
    let mut rows = keys.len();
    while rows > 0 {
        match page(session, &ids[0].bucket, Wanted::Keys(&keys), rows).await {
            // One of the keys is not of the key column's type.
            Err(failure) if failure.is_about_row() => rows /= 2,
            page => return Ok(page?.map_or_else(|| missing(ids), |page| page.objects)),
        }
    }
    Ok(missing(&ids[..1]))
}

/// A table, and its `unscanned_since` from before the scan began.
type Scanned = (Bucket, Option<SystemTime>);

pub async fn scan(session: Arc<Session>, buckets: Option<Vec<Bucket>>) -> Attempt<Scan> {
    let position = session.local.log.head();
    for bucket in buckets.iter().flatten() {
        table(&session, bucket).await?;
    }
    let sql = format!(
        "SELECT r.schema_name, r.table_name, CASE c.relkind WHEN 'r' THEN greatest(c.reltuples, 0) ELSE (
             SELECT sum(greatest(reltuples, 0)) FROM pg_inherits JOIN pg_class ON oid = inhrelid
             WHERE inhparent = c.oid) END::int8, r.unscanned_since
         FROM {REGISTERED} WHERE c.oid IS NOT NULL OR r.hooked ORDER BY 1, 2"
    );
    let known = session.capture.ledger.lock().await.db.query(&sql, &[]).await?;
    let (buckets, sizes): (Vec<Scanned>, Vec<u64>) = known
        .iter()
        .map(|row| {
            (
                (catalog::bucket_of(row), row.get(3)),
                row.get::<_, Option<i64>>(2).unwrap_or(0) as u64,
            )
        })
        .filter(|((bucket, _), _)| buckets.as_ref().is_none_or(|wanted| wanted.contains(bucket)))
        .unzip();
    Ok(Scan {
        position,
        estimate: Some(sizes.iter().sum()).filter(|&rows| rows > 0),
        pages: pages(session, buckets),
    })
}

/// Each page is a short transaction of its own, so a scan blocks neither vacuum nor schema changes.
fn pages(session: Arc<Session>, buckets: Vec<Scanned>) -> BoxStream<'static, Result<Vec<Found>>> {
    Box::pin(async_stream::try_stream! {
        for ((bucket, since), live) in buckets.iter().flat_map(|table| [(table, true), (table, false)]) {
            let (mut after, mut rows) = (None::<String>, FIRST_PAGE_ROWS);
            loop {
                let (session, bucket, from) = (session.clone(), bucket.clone(), after.take());
                let reading = detached(async move {
                    let wanted = if live { Wanted::Rows } else { Wanted::Tombstones };
                    page(&session, &bucket, wanted(from.as_deref()), rows).await
                });
                let page = reading.await?.unwrap_or_default();
                after = page.objects.last().map(|object| object.id.key.to_text().into());
                rows = page.next_rows();
                if after.is_some() {
                    yield page.objects.into_iter().map(found).collect();
                }
                if !page.is_full {
                    break;
                }
            }
            if let Some(since) = since.filter(|_| live) {
                detached(note_scanned(session.clone(), bucket.clone(), since)).await?;
            }
        }
    })
}

/// Every row now has a version, unless more have come unseen since the scan began.
async fn note_scanned(session: Arc<Session>, bucket: Bucket, since: SystemTime) -> Attempt<()> {
    let sql = "UPDATE rabl.tables SET unscanned_since = NULL
        WHERE ARRAY[schema_name, table_name] = $1 AND unscanned_since = $2";
    let names = catalog::names(&bucket).map(Vec::from);
    session.capture.ledger.lock().await.db.query(sql, &[&names, &since]).await.map(drop)
}
