//! Watches that hooked tables' triggers stay in order, and mends what a schema change calls for.

use std::time::{Duration, SystemTime};

use tokio_postgres::Row;

use super::{
    catalog,
    connection::Connection,
    failure::Attempt,
    outbox::Outbox,
    session::Session,
    survey::{self, Inspection},
    trigger::{self, ROW_TRIGGER},
    versions::Versions,
};
use crate::{
    clock::now_us,
    store::log::{Entry, Event, Keep},
};

const INSPECT_EVERY: Duration = Duration::from_secs(1);

pub async fn for_ever(session: &Session) -> Attempt<()> {
    loop {
        tokio::time::sleep(INSPECT_EVERY).await;
        all(session).await?;
    }
}

pub async fn all(session: &Session) -> Attempt<()> {
    let db = session.plain.lock().await;
    let mut hooks = Vec::new();
    for found in survey::hooked(&db).await? {
        let mut hook = Inspection {
            bucket: catalog::bucket_of(&found),
            accepted: found.get("accepted_risks"),
            problem: None,
            unguarded: found.get("unguarded"),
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
            let unscanned = follow_marks(session, &db, &found).await?;
            match follow_schema(session, &db, &found, unscanned, &mut hook).await {
                Err(failure) if failure.is_about_table() => {
                    hook.problem = Some(failure.to_string())
                }
                Err(failure) if failure.is_contention() => {}
                other => other?,
            }
        }
        hooks.push(hook);
    }
    hooks.sort_by(|a, b| a.bucket.cmp(&b.bucket));
    *session.hooks.lock() = hooks;
    Ok(())
}

/// Calls for a sync if rows have changed unseen, and says whether the table awaits a scan.
async fn follow_marks(session: &Session, db: &Connection, found: &Row) -> Attempt<bool> {
    let mut unseen = false;
    if found.get::<_, Vec<&str>>("marks") != found.get::<_, Vec<&str>>("marks_now") {
        unseen = survey::has_changed_unseen(db, found).await;
        let ledger = &mut *session.capture.ledger.lock().await;
        ledger.db.run("BEGIN").await?;
        let committed = commit_marks(&ledger.db, &mut ledger.outbox, found, unseen).await;
        ledger.db.conclude(committed).await?;
    }
    Ok(unseen || found.get::<_, Option<SystemTime>>("unscanned_since").is_some())
}

/// Ends the open transaction by storing a table's marks, with a gap if it holds `unseen` changes.
pub async fn commit_marks(
    db: &Connection,
    outbox: &mut Outbox,
    found: &Row,
    unseen: bool,
) -> Attempt<()> {
    let sql = "UPDATE rabl.tables
        SET marks = $2, unscanned_since = CASE WHEN $3 THEN clock_timestamp() ELSE unscanned_since END
        WHERE id = $1";
    let (id, marks): (i32, Vec<&str>) = (found.get("id"), found.get("marks_now"));
    db.query(sql, &[&id, &marks, &unseen]).await?;
    let gap = Entry { time_us: now_us(), event: Event::Gap(Some(catalog::bucket_of(found))) };
    outbox.commit(db, Versions::default(), Vec::from_iter(unseen.then_some(gap)), Keep::Keys).await
}

async fn follow_schema(
    session: &Session,
    db: &Connection,
    found: &Row,
    unscanned: bool,
    hook: &mut Inspection,
) -> Attempt<()> {
    let mut table = session.catalog.table(db, &hook.bucket).await?;
    if table.signature != found.get::<_, &str>("signature") {
        table = session.catalog.reread(db, &hook.bucket).await?;
    }
    if trigger::body(&table, session.queue_limit, unscanned) != found.get::<_, &str>("prosrc") {
        db.run(&trigger::create_function(&table, session.queue_limit, unscanned)).await?;
    }
    if !unscanned && found.get("has_originals") {
        db.query("DELETE FROM rabl.originals WHERE table_id = $1", &[&table.id]).await?;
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
