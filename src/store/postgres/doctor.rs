//! This store's checks for `rablctl doctor`.

use super::{
    connection::Connection, failure::Attempt, inspect, risks, session::Session, survey::Inspection,
};
use crate::finding::Finding;

const SERVER: &str = "
    SELECT current_setting('server_version'), current_setting('fsync')::bool,
           current_setting('autovacuum')::bool,
           (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())
               OR coalesce(inet_client_addr() <<= ANY ('{127.0.0.0/8, ::1}'), true)";

pub async fn diagnose(session: &Session) -> Attempt<Vec<Finding>> {
    inspect::all(session).await?;
    let db = session.plain.lock().await;
    let server = db.query_one(SERVER, &[]).await?;
    let mut findings =
        vec![Finding::ok("postgres", format!("PostgreSQL {}", server.get::<_, &str>(0)))];
    let warnings = [
        ("fsync is off, so a crash can lose rows that peers count as applied", "set fsync = on"),
        ("autovacuum is off, so rabl's tables will grow", "set autovacuum = on"),
        ("the connection crosses a network without TLS", "add sslmode=verify-full to store.url"),
    ];
    for (column, (detail, mend)) in (1..).zip(warnings) {
        if server.get::<_, Option<bool>>(column) == Some(false) {
            findings.push(Finding::warning("postgres", detail, mend));
        }
    }
    let hooks = session.hooks.lock().clone();
    for hook in hooks {
        let check = format!("table {}", hook.bucket);
        match diagnose_table(session, &db, &hook, &check).await {
            Ok(found) if found.is_empty() => {
                findings.push(Finding::ok(check, "its triggers are in place"))
            }
            Ok(found) => findings.extend(found),
            Err(failure) if failure.is_about_table() => {
                findings.push(failed(&check, &failure.to_string()))
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(findings)
}

async fn diagnose_table(
    session: &Session,
    db: &Connection,
    hook: &Inspection,
    check: &str,
) -> Attempt<Vec<Finding>> {
    if let Some(problem) = &hook.problem {
        return Ok(vec![failed(check, problem)]);
    }
    if let Some(part) = hook.unguarded.first() {
        return Ok(vec![Finding::warning(
            check,
            format!("a TRUNCATE of {part} would not be refused, and a sync would then undo it"),
            format!("grant TRIGGER on {part} to rabl's role"),
        )]);
    }
    let table = session.catalog.reread(db, &hook.bucket).await?;
    risks::require_replicable(db, &table).await?;
    let risks = risks::find(db, &table, &session.local.config, &hook.accepted).await?;
    let warning = |risk: risks::Risk| Finding::warning(check, risk.problem, risk.mend);
    Ok(risks.into_iter().map(warning).collect())
}

/// Our messages give the cause, a semicolon, and the mend.
pub fn failed(check: &str, message: &str) -> Finding {
    let (detail, mend) = message.split_once("; ").unwrap_or((message, "see PostgreSQL's log"));
    Finding::failure(check, detail, mend)
}
