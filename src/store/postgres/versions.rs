//! Writes to `rabl.versions`, a set at a time.

use super::{
    connection::{CHUNK_ROWS, Connection, both},
    failure::Attempt,
    table::Table,
    version::{self, Fingerprint},
};
use crate::object::{Content, Object};

/// Below this, the extra round trip of a `COPY` costs more than it saves.
const FEWEST_TO_COPY: usize = 32;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

struct Pending {
    table: i32,
    deleted: bool,
    key: String,
    version: Vec<u8>,
}

#[derive(Default)]
pub struct Versions {
    first: Vec<Pending>,
    later: Vec<Pending>,
}

/// What the table shows of an object.
pub fn shown(object: &Object) -> Option<&Content> {
    let winner = object.siblings.last()?;
    (!winner.deleted).then_some(&winner.content)
}

impl Versions {
    /// Notes the version of an object whose winner is in the table just as the object has it.
    pub fn set(&mut self, table: &Table, object: &Object, replaces: bool) {
        let row = shown(object).map(|content| Fingerprint::of(table, content));
        self.set_stored_as(table, object, row, replaces);
    }

    pub fn set_stored_as(
        &mut self,
        table: &Table,
        object: &Object,
        row: Option<Fingerprint>,
        replaces: bool,
    ) {
        let list = if replaces { &mut self.later } else { &mut self.first };
        list.push(Pending {
            table: table.id,
            deleted: row.is_none(),
            key: object.id.key.to_text().into(),
            version: version::store(object, row),
        });
    }

    /// Takes one round trip, so it can be the first of [`both`].
    pub async fn write(self, db: &Connection) -> Attempt<()> {
        let insert = "INSERT INTO rabl.versions (table_id, deleted, key, version)
            SELECT * FROM unnest($1::int[], $2::bool[], $3::text[], $4::bytea[])";
        let copy =
            "COPY rabl.versions (table_id, deleted, key, version) FROM STDIN (FORMAT binary)";
        let first = async {
            match self.first.len() >= FEWEST_TO_COPY {
                true => db.copy_in(copy, copy_data(&self.first).map(Ok)).await,
                false => send(db, insert, &self.first).await,
            }
        };
        let upsert = format!(
            "{insert} ON CONFLICT (table_id, key)
             DO UPDATE SET deleted = excluded.deleted, version = excluded.version"
        );
        both(first, send(db, &upsert, &self.later)).await.map(drop)
    }
}

async fn send(db: &Connection, sql: &str, rows: &[Pending]) -> Attempt<()> {
    if !rows.is_empty() {
        let tables: Vec<i32> = rows.iter().map(|row| row.table).collect();
        let deleted: Vec<bool> = rows.iter().map(|row| row.deleted).collect();
        let keys: Vec<&str> = rows.iter().map(|row| &*row.key).collect();
        let versions: Vec<&[u8]> = rows.iter().map(|row| &*row.version).collect();
        db.query(sql, &[&tables, &deleted, &keys, &versions]).await?;
    }
    Ok(())
}

fn copy_data(rows: &[Pending]) -> impl Iterator<Item = Vec<u8>> {
    let [header, trailer] = [COPY_HEADER, COPY_TRAILER].map(|bytes| [bytes.to_vec()].into_iter());
    header.chain(rows.chunks(CHUNK_ROWS).map(copy_rows)).chain(trailer)
}

fn copy_rows(rows: &[Pending]) -> Vec<u8> {
    let mut data = Vec::with_capacity(rows.len() * 128);
    for row in rows {
        let fields: [&[u8]; 4] =
            [&row.table.to_be_bytes(), &[row.deleted.into()], row.key.as_bytes(), &row.version];
        data.extend((fields.len() as u16).to_be_bytes());
        for field in fields {
            data.extend((field.len() as u32).to_be_bytes());
            data.extend(field);
        }
    }
    data
}
