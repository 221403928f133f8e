//! Writes rows to a user's table, a set at a time, and finds the ones that it will not take.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
};

use futures_util::TryStreamExt;

use super::{
    connection::Connection,
    deadlock,
    failure::{Attempt, Failure},
    row::{self, Cell},
    table::{Column, Table},
    version::Fingerprint,
};

/// In this order, so that a unique value is freed before it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Delete,
    /// A delete and an insert, for what an update cannot do.
    Replace,
    Update,
    Insert,
}

pub struct RowWrite<'a> {
    pub action: Action,
    pub key: &'a str,
    pub cells: Vec<Cell<'a>>,
    /// It will be stored just as it is, so it need not be read back.
    pub sure: bool,
}

/// What each row that was read back now holds, by key.
pub type Stored = HashMap<String, Fingerprint>;

/// Writes all the rows, or fails.
pub async fn write_all(db: &Connection, table: &Table, rows: &[&RowWrite<'_>]) -> Attempt<Stored> {
    let mut alike: BTreeMap<(Action, Vec<bool>), Vec<&RowWrite>> = BTreeMap::new();
    for row in rows {
        let given = row.cells.iter().map(|cell| *cell != Cell::Absent).collect();
        alike.entry((row.action, given)).or_default().push(row);
    }
    let mut stored = Stored::new();
    for ((action, _), rows) in alike {
        let (columns, arrays) = arrays(table, &rows);
        if action <= Action::Replace {
            deadlock::avoid(db).await?;
            let deleted = db.stream_replanned(&table.delete(), &arrays[..1]).await?;
            pin!(deleted).try_next().await?;
        }
        let read_back = !rows.iter().all(|row| row.sure);
        let sql = match action {
            Action::Delete => continue,
            Action::Update => table.update(&columns, read_back),
            Action::Insert | Action::Replace => table.insert(&columns, read_back),
        };
        let mut awaited: HashMap<&str, &RowWrite> =
            rows.iter().map(|&row| (row.key, row)).collect();
        deadlock::avoid(db).await?;
        let mut returned = pin!(db.stream_replanned(&sql, &arrays).await?);
        while let Some(returned) = returned.try_next().await? {
            let (key, record): (&str, Option<&str>) = (returned.get(0), returned.get(1));
            let sent = awaited.remove(key).ok_or_else(|| {
                Failure::Row(format!("its columns make the key {key:?} here; the primary key must be the same at every site"))
            })?;
            if let Some(record) = record {
                check_unaltered(table, sent, record)?;
                stored.insert(key.into(), Fingerprint::of(table, &row::content(table, record)));
            }
        }
        if !awaited.is_empty() {
            // Most likely a local writer has just inserted one of these keys.
            return Err(Failure::Stale);
        }
    }
    Ok(stored)
}

/// The columns that all of `rows` give, and an array of the keys and of each column's values.
pub fn arrays<'t, 'r>(
    table: &'t Table,
    rows: &[&'r RowWrite],
) -> (Vec<&'t Column>, Vec<Vec<Option<&'r str>>>) {
    let mut columns = Vec::new();
    let mut arrays = vec![rows.iter().map(|row| Some(row.key)).collect()];
    for (index, cell) in rows[0].cells.iter().enumerate() {
        if *cell != Cell::Absent {
            columns.push(&table.columns[index]);
            arrays.push(rows.iter().map(|row| row.cells[index].text()).collect());
        }
    }
    (columns, arrays)
}

/// A column of another type or precision would round the value, and the sites would differ.
fn check_unaltered(table: &Table, sent: &RowWrite, record: &str) -> Attempt<()> {
    let pairs = sent.cells.iter().zip(row::cells_of_record(record));
    for (column, (sent, stored)) in table.columns.iter().zip(pairs) {
        if *sent != Cell::Absent && *sent != stored {
            let [sent, stored] = [sent, &stored].map(|cell| cell.text().unwrap_or("NULL"));
            return Err(Failure::Row(format!(
                "the column {:?} is {} here, and would turn {sent:.60} into {stored:.60}; give it the same type at every site",
                column.name, column.declared
            )));
        }
    }
    Ok(())
}

/// Writes the rows that will go in, and returns the keys of the others with their reasons.
/// Unless `patient`, a row that has to wait for a lock is among those.
pub async fn write_each(
    db: &Connection,
    table: &Table,
    mut rows: Vec<&RowWrite<'_>>,
    patient: bool,
) -> Attempt<(Stored, Vec<(String, String)>)> {
    rows.sort_by_key(|row| row.action);
    let (mut stored, mut failed) = (Stored::new(), Vec::new());
    let mut parts = vec![&rows[..]];
    while let Some(part) = parts.pop() {
        match write_or_undo(db, table, part, patient).await? {
            Ok(written) => stored.extend(written),
            Err(failure) if part.len() == 1 || failure.is_about_table() => {
                failed.extend(part.iter().map(|&row| (row, explain(&failure))));
            }
            Err(_) => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
        }
    }

    // Rows that swapped unique values each fail alone, and can only move together.
    let is_whole_update =
        |row: &RowWrite| row.action == Action::Update && !row.cells.contains(&Cell::Absent);
    let replacements: Vec<RowWrite> = failed
        .iter()
        .map(|(row, _)| RowWrite {
            action: if is_whole_update(row) { Action::Replace } else { row.action },
            key: row.key,
            cells: row.cells.clone(),
            sure: row.sure,
        })
        .collect();
    if failed.len() > 1
        && let Ok(written) =
            write_or_undo(db, table, &Vec::from_iter(&replacements), patient).await?
    {
        stored.extend(written);
        failed.clear();
    }
    let failed = failed.into_iter().map(|(row, reason)| (row.key.into(), reason));
    Ok((stored, failed.collect()))
}

/// The inner error is the rows' fault, and leaves the transaction usable.
async fn write_or_undo(
    db: &Connection,
    table: &Table,
    rows: &[&RowWrite<'_>],
    patient: bool,
) -> Attempt<Attempt<Stored>> {
    db.run("SAVEPOINT part").await?;
    let written = match write_all(db, table, rows).await {
        Ok(written) => Ok(written),
        Err(failure)
            if failure.is_about_row()
                || failure.is_about_table()
                || (!patient && (failure.is_contention() || matches!(failure, Failure::Stale))) =>
        {
            db.run("ROLLBACK TO part").await?;
            Err(failure)
        }
        Err(failure) => return Err(failure),
    };
    db.run("RELEASE part").await?;
    Ok(written)
}

pub const HELD_LOCALLY: &str = "an open transaction here holds this row; it goes in when that ends";

fn explain(failure: &Failure) -> String {
    match failure {
        Failure::Stale => "a row with another key here has the same primary key; that must be the same at every site".into(),
        _ if failure.is_contention() => HELD_LOCALLY.into(),
        _ => failure.to_string(),
    }
}
