//! Checks the server and our role, and brings the schema `rabl` up to date.

use tokio_postgres::error::SqlState;

use super::{
    connection::Connection,
    failure::{Attempt, Failure},
    table::quote_name,
    trigger,
};

/// Each makes the next format from the last.
const FORMATS: [&str; 3] =
    [include_str!("schema/1.sql"), include_str!("schema/2.sql"), include_str!("schema/3.sql")];
const OLDEST_SERVER: i32 = 150_000;
/// "rabl", as the first half of our advisory locks.
const LOCK_SPACE: i32 = 0x7261_626c;

pub async fn check_server(db: &Connection) -> Attempt<()> {
    let sql = "SELECT current_setting('server_version_num')::int, pg_is_in_recovery()";
    let server = db.query_one(sql, &[]).await?;
    if server.get::<_, i32>(0) < OLDEST_SERVER {
        return Err(Failure::unavailable(
            "this PostgreSQL is too old; rabl needs release 15 or later",
        ));
    }
    if server.get(1) {
        return Err(Failure::unavailable(
            "this PostgreSQL is a standby; point store.url at the primary",
        ));
    }
    let sql = "SELECT current_user::text, current_database()::text,
        has_parameter_privilege('session_replication_role', 'SET'),
        to_regnamespace('rabl') IS NOT NULL OR has_database_privilege(current_database(), 'CREATE')";
    let role = db.query_one(sql, &[]).await?;
    let [user, database] = [0, 1].map(|column| quote_name(role.get(column)));
    let grants = [
        (2, format!("GRANT SET ON PARAMETER session_replication_role TO {user};")),
        (3, format!("GRANT CREATE ON DATABASE {database} TO {user};")),
    ];
    let lacking = grants.into_iter().filter(|(column, _)| !role.get::<_, bool>(column));
    match lacking.map(|(_, grant)| grant).collect::<Vec<_>>().join(" ") {
        grants if grants.is_empty() => Ok(()),
        grants => Err(Failure::unavailable(format!(
            "the role {user} lacks privileges; as an administrator, run: {grants}"
        ))),
    }
}

pub async fn claim(db: &Connection, number: i32) -> Attempt<()> {
    match db.query("SELECT pg_advisory_lock($1, $2)", &[&LOCK_SPACE, &number]).await {
        Err(failure) if failure.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            Err(Failure::unavailable(
                "another rabld is using this database; stop it, or correct store.url",
            ))
        }
        claimed => claimed.map(drop),
    }
}

pub async fn install(db: &Connection) -> Attempt<()> {
    let sql = "SELECT to_regnamespace('rabl') IS NOT NULL, to_regclass('rabl.format') IS NOT NULL";
    let found = db.query_one(sql, &[]).await?;
    let schema = if found.get(0) { "" } else { "CREATE SCHEMA rabl;" };
    let format: i32 = match found.get(1) {
        true => db.query_one("SELECT version FROM rabl.format", &[]).await?.get(0),
        false => 0,
    };
    let Some(steps) = FORMATS.get(format as usize..) else {
        return Err(Failure::unavailable(format!(
            "the schema rabl has format {format} and this rabld reads format {}; run the release that wrote it, or a later one",
            FORMATS.len()
        )));
    };
    match db.run(&[schema, &steps.concat(), &trigger::create_helpers()].concat()).await {
        Err(failure) if failure.is_contention() && !steps.is_empty() => Err(Failure::unavailable(
            "an open transaction keeps the schema rabl from being upgraded; end it, or wait until it ends",
        )),
        installed => installed,
    }
}
