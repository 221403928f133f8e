//! Writes one row as an application would, for `rablctl put`, `delete` and `conflicts restore`.

use std::pin::pin;

use futures_util::{TryStreamExt, future::OptionFuture};

use super::{
    catalog::as_text,
    connection::Connection,
    failure::{Attempt, Failure},
    row,
    session::Session,
    table::{MAX_KEY_BYTES, Table},
    write::{self, Action, RowWrite},
};
use crate::object::{Content, ObjectId};

pub async fn put(session: &Session, id: &ObjectId, content: Option<&Content>) -> Attempt<()> {
    let db = session.plain.lock().await;
    let table = session.catalog.reread(&db, &id.bucket).await?;
    let key = spell_key(&db, &table, id).await?;
    let cells = content.map(|content| row::cells_of_value(&table.columns, &content.value));
    let cells = cells.transpose().map_err(|problem| Failure::Row(problem.to_string()))?;
    let row = RowWrite {
        action: if cells.is_some() { Action::Update } else { Action::Delete },
        key: &key,
        cells: cells.unwrap_or_default(),
        sure: false,
    };
    // Deleting a row that is not there locks nothing, so a peer's copy could go in beneath it.
    let _no_apply = OptionFuture::from(content.is_none().then(|| session.applier.lock())).await;
    db.run("BEGIN").await?;
    let written = write_row(&db, &table, &row).await;
    db.conclude(written).await?;
    session.capture.catch_up().await
}

/// The key as the triggers spell it, which an operator need not know.
pub async fn spell_key(db: &Connection, table: &Table, id: &ObjectId) -> Attempt<String> {
    let columns: Vec<&str> = table.key.iter().map(|part| &*part.column.name).collect();
    let misfit = |cause: &dyn std::fmt::Display| {
        let form = match &columns[..] {
            [column] => format!("the value of {column:?}"),
            _ => format!("a JSON array of the values of {columns:?}"),
        };
        Failure::Row(format!("{} is not a key of {} ({cause}); give {form}", id.key, id.bucket))
    };
    let key = as_text(&id.key).ok_or_else(|| misfit(&"it is not text"))?;
    if key.len() > MAX_KEY_BYTES {
        return Err(misfit(&format!("it is longer than {MAX_KEY_BYTES} bytes")));
    }
    match db.query_one(&table.spell_keys(), &[&vec![key]]).await {
        Err(failure) if failure.is_about_row() => Err(misfit(&failure)),
        spelt => Ok(spelt?.get(0)),
    }
}

async fn write_row(db: &Connection, table: &Table, row: &RowWrite<'_>) -> Attempt<()> {
    let (columns, arrays) = write::arrays(table, &[row]);
    // The second update is for a row that someone else inserts after the first.
    let statements = match row.action {
        Action::Delete => vec![table.delete()],
        _ => [Table::update, Table::insert, Table::update]
            .map(|sql| sql(table, &columns, false))
            .into(),
    };
    for sql in statements {
        let returned = db.stream_replanned(&sql, &arrays).await?;
        if let Some(returned) = pin!(returned).try_next().await? {
            let key: &str = returned.get(0);
            if key != row.key {
                return Err(Failure::Row(format!(
                    "the value has the key {key}, not {}; leave the key's columns out of it",
                    row.key
                )));
            }
            break;
        }
    }
    // No trigger does this for a table that is not hooked, or for deleting a row that is not there.
    let sql =
        "INSERT INTO rabl.changes VALUES (pg_current_xact_id(), clock_timestamp(), $1, $2, $3)";
    db.query(sql, &[&table.id, &row.key, &(row.action == Action::Delete)]).await?;
    db.run("COMMIT").await
}
