//! Installs and removes a table's triggers.

use std::time::{Duration, Instant};

use super::{
    catalog::{self, Hooked},
    deadlock,
    failure::{Attempt, Failure},
    inspect, risks,
    session::Session,
    survey,
    table::Table,
    trigger,
};
use crate::object::Bucket;

/// A change of triggers queues for the table's lock only briefly, because writers queue behind it.
const LOCK_PAUSE: Duration = Duration::from_millis(300);
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

/// From the database, since the sync that a new hook calls for may ask before the next inspection.
pub async fn list(session: &Session) -> Attempt<Vec<Bucket>> {
    let sql = "SELECT schema_name, table_name FROM rabl.tables WHERE hooked";
    let rows = session.capture.ledger.lock().await.db.query(sql, &[]).await?;
    let mut buckets: Vec<Bucket> = rows.iter().map(catalog::bucket_of).collect();
    buckets.sort();
    Ok(buckets)
}

pub async fn add(session: &Session, bucket: &Bucket, accepted: &[String]) -> Attempt<()> {
    let db = session.plain.lock().await;
    let table = session.catalog.reread(&db, bucket).await?;
    let found = survey::one(&db, bucket).await?.ok_or(Failure::Stale)?;
    let mut accepted = [accepted, &found.get::<_, Vec<String>>("accepted_risks")].concat();
    accepted.sort();
    accepted.dedup();
    risks::require_replicable(&db, &table).await?;
    risks::require_mended(&db, &table, &session.local.config, &accepted).await?;
    let elsewhere = session.catalog.confirm(&db, &table).await?.hooked == Hooked::Elsewhere;
    drop(db);
    if elsewhere {
        remove(session, bucket).await?;
    }

    let started = Instant::now();
    while let Err(failure) = install(session, &table, &accepted).await {
        pause_or_fail(failure, started, bucket).await?;
    }
    inspect::all(session).await
}

async fn install(session: &Session, table: &Table, accepted: &[String]) -> Attempt<()> {
    let _no_apply = session.applier.lock().await;
    let ledger = &mut *session.capture.ledger.lock().await;
    let db = &ledger.db;
    let installed = async {
        let found = survey::one(db, &table.bucket).await?.ok_or(Failure::Stale)?;
        let was_hooked = found.get("hooked") && found.get::<_, Vec<&str>>("unhooked").is_empty();
        deadlock::avoid(db).await?;
        db.run("BEGIN").await?;
        let sql = "UPDATE rabl.tables SET hooked = true, accepted_risks = $2 WHERE id = $1";
        db.query(sql, &[&table.id, &accepted]).await?;
        if was_hooked {
            return db.run("COMMIT").await;
        }
        db.run(&trigger::create_function(table, session.queue_limit, true)).await?;
        db.run(&trigger::create_row_trigger(table)).await?;
        for part in found.get::<_, Vec<&str>>("unguarded") {
            db.run(&trigger::create_truncate_trigger(table.id, part)).await?;
        }
        let sql = format!(
            "SELECT EXISTS (SELECT FROM {}) OR EXISTS (SELECT FROM rabl.versions WHERE table_id = $1)",
            table.own_rows()
        );
        let has_rows = db.query_one(&sql, &[&table.id]).await?.get(0);
        let found = survey::one(db, &table.bucket).await?.ok_or(Failure::Stale)?;
        // The sync that follows versions the existing rows, and takes no lock for it.
        inspect::commit_marks(db, &mut ledger.outbox, &found, has_rows).await
    }
    .await;
    db.conclude(installed).await
}

pub async fn remove(session: &Session, bucket: &Bucket) -> Attempt<()> {
    let Some(found) = survey::one(&*session.plain.lock().await, bucket).await? else {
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
            let _no_inspection = session.plain.lock().await;
            let _no_apply = session.applier.lock().await;
            let mut ledger = session.capture.ledger.lock().await;
            ledger.author.change_actor();
            deadlock::avoid(&ledger.db).await?;
            ledger.db.run(&sql).await
        };
        match dropped {
            Ok(()) => break,
            Err(failure) => pause_or_fail(failure, started, bucket).await?,
        }
    }
    session.capture.catch_up().await?;
    let sql = format!(
        "UPDATE rabl.tables SET hooked = false, accepted_risks = '{{}}', unscanned_since = NULL WHERE id = {id};
         DELETE FROM rabl.originals WHERE table_id = {id};
         DELETE FROM rabl.overflow WHERE table_id = {id}"
    );
    session.capture.ledger.lock().await.db.run(&sql).await?;
    inspect::all(session).await
}

async fn pause_or_fail(failure: Failure, started: Instant, bucket: &Bucket) -> Attempt<()> {
    if !failure.is_contention() {
        return Err(failure);
    }
    if started.elapsed() > LOCK_PATIENCE {
        let reason = format!("an open transaction is using {bucket}; try again when it has ended");
        return Err(Failure::unavailable(reason));
    }
    tokio::time::sleep(LOCK_PAUSE).await;
    Ok(())
}
