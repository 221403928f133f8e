//! Installs and removes a table's triggers, and watches that they stay in order.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use tokio_postgres::Row;

use super::{
    catalog::{self, FUNCTION, Hooked, REGISTERED, SIGNATURE},
    connection::Connection,
    failure::{Attempt, Failure},
    risks,
    session::Session,
    table::Table,
    trigger::{self, ROW_TRIGGER, TRUNCATE_TRIGGER},
};
use crate::{
    clock::now_us,
    object::Bucket,
    store::{
        StoreError,
        log::{Entry, Event, Keep},
    },
};

/// A change of triggers queues for the table's lock only briefly, because writers queue behind it.
const LOCK_PAUSE: Duration = Duration::from_millis(300);
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

/// A hooked table as it was found.
#[derive(Clone)]
pub struct Inspection {
    pub bucket: Bucket,
    pub accepted: Vec<String>,
    /// Why its writes are not being replicated, and the mend.
    pub problem: Option<String>,
    /// The partitions that could be truncated unnoticed.
    pub unguarded: Vec<String>,
    /// The table and its partitions.
    parts: Vec<String>,
}

/// The entries of `rabl.tables` that meet `condition`, with the state of their triggers.
fn survey(condition: &str) -> String {
    let lacking = |name: &str| {
        format!(
            "ARRAY(SELECT part::regclass::text FROM parts WHERE NOT EXISTS (
                 SELECT FROM pg_trigger WHERE tgrelid = part AND tgfoid = p.oid
                 AND tgname = '{name}' AND tgenabled = 'O'))"
        )
    };
    // pg_partition_tree would wait for the partitions' locks.
    format!(
        "SELECT r.*, c.oid IS NOT NULL AS present, {SIGNATURE} AS signature, p.prosrc, t.*
         FROM {REGISTERED} LEFT JOIN {FUNCTION}, LATERAL (
             WITH RECURSIVE parts(part) AS (
                 SELECT c.oid WHERE c.oid IS NOT NULL
                 UNION ALL SELECT inhrelid FROM parts, pg_inherits
                 WHERE inhparent = part AND c.relkind = 'p')
             SELECT ARRAY(SELECT part::regclass::text FROM parts) AS parts,
                    {} AS unhooked, {} AS unguarded) t
         WHERE {condition}",
        lacking(ROW_TRIGGER),
        lacking(TRUNCATE_TRIGGER)
    )
}

async fn survey_one(db: &mut Connection, bucket: &Bucket) -> Attempt<Option<Row>> {
    let Some([schema, name]) = catalog::names(bucket) else {
        return Ok(None);
    };
    let sql = survey("r.schema_name = $1 AND r.table_name = $2");
    Ok(db.query(&sql, &[&schema, &name]).await?.pop())
}

/// From the database, since the sync that a new hook calls for may ask before the next inspection.
pub async fn list(session: &Session) -> Attempt<Vec<Bucket>> {
    let sql = "SELECT schema_name, table_name FROM rabl.tables WHERE hooked";
    let rows = session.ledger.lock().await.db.query(sql, &[]).await?;
    let mut buckets: Vec<Bucket> = rows.iter().map(catalog::bucket_of).collect();
    buckets.sort();
    Ok(buckets)
}

/// Looks at every hooked table, and mends what a schema change calls for.
pub async fn inspect(session: &Session) -> Attempt<()> {
    let mut db = session.plain.lock().await;
    let mut hooks = Vec::new();
    for found in db.query(&survey("r.hooked"), &[]).await? {
        let mut hook = Inspection {
            bucket: catalog::bucket_of(&found),
            accepted: found.get("accepted_risks"),
            problem: None,
            unguarded: found.get("unguarded"),
            parts: found.get("parts"),
        };
        let bucket = &hook.bucket;
        if !found.get::<_, bool>("present") {
            hook.problem = Some(format!(
                "the hooked table {bucket} was dropped or renamed; run `rablctl remove-hook` for it"
            ));
        } else if let Some(part) = found.get::<_, Vec<&str>>("unhooked").first() {
            hook.problem = Some(format!(
                "writes to {bucket} are not replicated, because the trigger {ROW_TRIGGER} on {part} is missing or disabled; run `rablctl add-hook` for it"
            ));
        } else {
            let last = session.hooks.lock().iter().find(|last| last.bucket == *bucket).cloned();
            if has_gained_rows(&mut db, last.as_ref(), &hook).await {
                log_gap(session, bucket).await?;
            }
            match follow_schema(session, &mut db, &found, &mut hook).await {
                Err(failure) if failure.is_about_table() => {
                    hook.problem = Some(failure.to_string())
                }
                Err(failure) if failure.is_contention() => {}
                other => other?,
            }
            if hook.problem.is_none() && last.is_some_and(|last| last.problem.is_some()) {
                log_gap(session, &hook.bucket).await?;
            }
        }
        hooks.push(hook);
    }
    hooks.sort_by(|a, b| a.bucket.cmp(&b.bucket));
    *session.hooks.lock() = hooks;
    Ok(())
}

/// Whether a partition that holds rows has come since the last inspection.
async fn has_gained_rows(
    db: &mut Connection,
    last: Option<&Inspection>,
    hook: &Inspection,
) -> bool {
    let new: Vec<&String> = match last {
        Some(last) => {
            let known: HashSet<&String> = last.parts.iter().collect();
            hook.parts.iter().filter(|part| !known.contains(part)).collect()
        }
        None => hook.unguarded.iter().collect(),
    };
    let sql = "SELECT FROM unnest($1::text[]) part WHERE pg_relation_size(part) > 0";
    !new.is_empty() && !db.query(sql, &[&new]).await.is_ok_and(|filled| filled.is_empty())
}

async fn log_gap(session: &Session, bucket: &Bucket) -> Attempt<()> {
    let ledger = &mut *session.ledger.lock().await;
    ledger.db.run("BEGIN").await?;
    let logged = ledger.outbox.commit(&mut ledger.db, vec![gap(bucket)], Keep::Keys).await;
    ledger.db.conclude(logged).await
}

fn gap(bucket: &Bucket) -> Entry {
    Entry { time_us: now_us(), event: Event::Gap(Some(bucket.clone())) }
}

async fn follow_schema(
    session: &Session,
    db: &mut Connection,
    found: &Row,
    hook: &mut Inspection,
) -> Attempt<()> {
    let mut table = session.catalog.table(db, &hook.bucket).await?;
    if table.signature != found.get::<_, &str>("signature") {
        table = session.catalog.reread(db, &hook.bucket).await?;
    }
    if trigger::body(&table, session.queue_limit) != found.get::<_, &str>("prosrc") {
        db.run(&trigger::create_function(&table, session.queue_limit)).await?;
    }
    let sql = "SELECT part FROM unnest($1::text[]) part WHERE has_table_privilege(part, 'TRIGGER')";
    if !hook.unguarded.is_empty() {
        for row in db.query(sql, &[&hook.unguarded]).await? {
            let part: &str = row.get(0);
            let create = trigger::create_truncate_trigger(table.id, part);
            db.run(&format!("SET LOCAL lock_timeout = '20ms'; {create}")).await?;
            hook.unguarded.retain(|other| other != part);
        }
    }
    Ok(())
}

pub async fn add(session: &Session, bucket: &Bucket, accepted: &[String]) -> Attempt<()> {
    let mut db = session.plain.lock().await;
    let table = session.catalog.reread(&mut db, bucket).await?;
    let found = survey_one(&mut db, bucket).await?.ok_or(Failure::Stale)?;
    let mut accepted = [accepted, &found.get::<_, Vec<String>>("accepted_risks")].concat();
    accepted.sort();
    accepted.dedup();
    risks::require_privileges(&mut db, &table).await?;
    risks::require_mended(&mut db, &table, &session.local.config, &accepted).await?;
    let elsewhere = session.catalog.confirm(&mut db, &table).await? == Hooked::Elsewhere;
    drop(db);
    if elsewhere {
        remove(session, bucket).await?;
    }

    let started = Instant::now();
    while let Err(failure) = install(session, &table, &accepted).await {
        pause_or_fail(failure, started, bucket).await?;
    }
    inspect(session).await
}

async fn install(session: &Session, table: &Table, accepted: &[String]) -> Attempt<()> {
    let _no_apply = session.applier.lock().await;
    let ledger = &mut *session.ledger.lock().await;
    let db = &mut ledger.db;
    let installed = async {
        let found = survey_one(db, &table.bucket).await?.ok_or(Failure::Stale)?;
        let was_hooked = found.get("hooked") && found.get::<_, Vec<&str>>("unhooked").is_empty();
        db.run("BEGIN").await?;
        if !was_hooked {
            db.run(&trigger::create_function(table, session.queue_limit)).await?;
            db.run(&trigger::create_row_trigger(table)).await?;
            for part in found.get::<_, Vec<&str>>("unguarded") {
                db.run(&trigger::create_truncate_trigger(table.id, part)).await?;
            }
        }
        let sql = format!(
            "UPDATE rabl.tables SET hooked = true, accepted_risks = $2 WHERE id = $1
             RETURNING EXISTS (SELECT FROM {}) OR EXISTS (SELECT FROM rabl.versions WHERE table_id = $1)",
            table.own_rows()
        );
        let has_rows: bool = db.query_one(&sql, &[&table.id, &accepted]).await?.get(0);
        // The sync that follows versions the existing rows, and takes no lock for it.
        let gap = (has_rows && !was_hooked).then(|| gap(&table.bucket));
        ledger.outbox.commit(db, Vec::from_iter(gap), Keep::Keys).await
    }
    .await;
    db.conclude(installed).await
}

pub async fn remove(session: &Session, bucket: &Bucket) -> Attempt<()> {
    let Some(found) = survey_one(&mut *session.plain.lock().await, bucket).await? else {
        return Ok(());
    };
    let id: i32 = found.get("id");
    // Dropping the function takes its triggers with it, which needs no ownership of the table.
    let mut sql = format!("DROP FUNCTION IF EXISTS {} CASCADE;", trigger::function_name(id));
    if !found.get::<_, Vec<&str>>("unhooked").is_empty() {
        // What is queued may be about a table that has since given its name to this one.
        sql += &format!(
            "DELETE FROM rabl.changes WHERE table_id = {id}; DELETE FROM rabl.overflow WHERE table_id = {id}"
        );
    }
    if !found.get::<_, bool>("present") {
        sql += &format!("; DELETE FROM rabl.versions WHERE table_id = {id}");
    }
    let started = Instant::now();
    loop {
        let dropped = {
            let _no_apply = session.applier.lock().await;
            let mut ledger = session.ledger.lock().await;
            ledger.author.change_actor();
            ledger.db.run(&sql).await
        };
        match dropped {
            Ok(()) => break,
            Err(failure) => pause_or_fail(failure, started, bucket).await?,
        }
    }
    session.catch_up().await?;
    let sql = format!(
        "UPDATE rabl.tables SET hooked = false, accepted_risks = '{{}}' WHERE id = {id};
         DELETE FROM rabl.overflow WHERE table_id = {id}"
    );
    session.ledger.lock().await.db.run(&sql).await?;
    inspect(session).await
}

async fn pause_or_fail(failure: Failure, started: Instant, bucket: &Bucket) -> Attempt<()> {
    if !failure.is_contention() {
        return Err(failure);
    }
    if started.elapsed() > LOCK_PATIENCE {
        let reason = format!("an open transaction is using {bucket}; try again when it has ended");
        return Err(StoreError::Unavailable(reason).into());
    }
    tokio::time::sleep(LOCK_PAUSE).await;
    Ok(())
}
