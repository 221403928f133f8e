//! Reads tables' definitions from the database's catalog, and notices when they change.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_postgres::Row;

use super::{
    connection::Connection,
    failure::{Attempt, Failure},
    table::{Column, KeyColumn, Table, quote_name, shape_of},
};
use crate::object::Bucket;

/// Joins each entry `r` of `rabl.tables` to the table `c` that has its name, if any.
pub const REGISTERED: &str = "rabl.tables r
    LEFT JOIN pg_namespace n ON n.nspname = r.schema_name::name
    LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = r.table_name::name";

/// Whether an entry of `pg_trigger` is an application's trigger that fires on replicated rows.
pub const FIRES_ON_REPLICATED: &str = "tgenabled IN ('A', 'R') AND NOT tgisinternal";

/// Whether a `BEFORE ... FOR EACH ROW` trigger can alter what is applied to the table `c`.
fn alters_applied() -> String {
    format!(
        "EXISTS (SELECT FROM pg_trigger WHERE {FIRES_ON_REPLICATED} AND tgtype & 3 = 3
             AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))"
    )
}

/// Text that changes whenever the definition of the table `c` does.
pub fn signature() -> String {
    format!(
        "concat(c.oid,
             ARRAY(SELECT (attname, atttypid, atttypmod, attgenerated, attidentity) FROM pg_attribute
                   WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
             (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisprimary), {})",
        alters_applied()
    )
}

/// The trigger function `p` of the entry `r`.
pub const FUNCTION: &str = "pg_proc p
    ON p.proname = ('hook_' || r.id)::name AND p.pronamespace = 'rabl'::regnamespace";

/// A type of our own may be in another schema at each site, or be seen through another path.
const COLUMNS: &str = "
    SELECT a.attname::text AS name, format_type(a.atttypid, -1) AS cast,
           regexp_replace(format_type(a.atttypid, a.atttypmod), '^.*\\.', '') AS declared,
           a.attidentity = 'a' AS fixed, a.attgenerated <> '' AS generated,
           EXISTS (SELECT FROM pg_type own JOIN pg_type base ON base.oid IN (own.oid, own.typelem)
                   WHERE own.oid = a.atttypid AND base.typtype IN ('d', 'c')) AS opaque,
           a.attnum, i.indexrelid, k.place, t.typname::text AS compared_as, i.indimmediate AS immediate,
           pg_opclass_is_visible(o.oid) AS comparable,
           (t.typname IN ('numeric', 'citext') OR EXISTS (
               SELECT FROM pg_amproc WHERE amprocfamily = o.opcfamily
               AND amproclefttype = o.opcintype AND amprocnum = 4))
           AND t.typname <> 'interval' AND NOT EXISTS (
               SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
           AS one_spelling
    FROM pg_attribute a
    LEFT JOIN pg_index i ON i.indrelid = a.attrelid AND i.indisprimary
    LEFT JOIN unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY k(attnum, class, place)
        ON k.attnum = a.attnum AND k.place <= i.indnkeyatts
    LEFT JOIN pg_opclass o ON o.oid = k.class
    LEFT JOIN pg_type t ON t.oid = o.opcintype
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped";

#[derive(Default)]
pub struct Catalog {
    tables: Mutex<HashMap<Bucket, Arc<Table>>>,
}

/// Whether a table's changes are to be replicated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hooked {
    Yes,
    No,
    /// The triggers are on a table that has since been renamed, and this one took its name.
    Elsewhere,
}

pub struct Confirmed {
    pub hooked: Hooked,
    pub may_insert: bool,
}

pub fn bucket_of(row: &Row) -> Bucket {
    let [schema, name] = ["schema_name", "table_name"].map(|column| row.get::<_, &str>(column));
    Bucket { kind: schema.into(), name: name.into() }
}

/// A bucket's schema and table, unless PostgreSQL could have no such names.
pub fn names(bucket: &Bucket) -> Option<[&str; 2]> {
    Some([as_text(&bucket.kind)?, as_text(&bucket.name)?])
}

pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

impl Catalog {
    /// The definition as last read, which [`Self::confirm`] must check before a commit.
    pub async fn table(&self, db: &Connection, bucket: &Bucket) -> Attempt<Arc<Table>> {
        if let Some(table) = self.tables.lock().get(bucket) {
            return Ok(table.clone());
        }
        let table = Arc::new(describe(db, bucket).await?);
        self.tables.lock().insert(bucket.clone(), table.clone());
        Ok(table)
    }

    pub async fn numbered(&self, db: &Connection, id: i32) -> Attempt<Arc<Table>> {
        if let Some(table) = self.tables.lock().values().find(|table| table.id == id) {
            return Ok(table.clone());
        }
        let sql = "SELECT schema_name, table_name FROM rabl.tables WHERE id = $1";
        let bucket = bucket_of(&db.query_one(sql, &[&id]).await?);
        self.table(db, &bucket).await
    }

    /// The definition as it is now.
    pub async fn reread(&self, db: &Connection, bucket: &Bucket) -> Attempt<Arc<Table>> {
        self.forget(bucket);
        self.table(db, bucket).await
    }

    pub fn forget(&self, bucket: &Bucket) {
        self.tables.lock().remove(bucket);
    }

    /// Fails as stale unless `table` still describes the table, which the caller has locked.
    ///
    /// To a snapshot from before a rewrite, as by `ALTER COLUMN TYPE`, a table looks empty. That
    /// must not pass for missing rows, so the files that the snapshot knows must be the current ones.
    pub async fn confirm(&self, db: &Connection, table: &Table) -> Attempt<Confirmed> {
        let signature = signature();
        let sql = format!(
            "SELECT {signature}, r.hooked,
                    p.oid IS NOT NULL AND NOT EXISTS (
                        SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = p.oid),
                    has_table_privilege(c.oid, 'INSERT') AND NOT row_security_active(c.oid)
             FROM {REGISTERED} LEFT JOIN {FUNCTION}
             WHERE r.id = $1 AND c.oid = to_regclass($2) AND CASE c.relkind
                 WHEN 'r' THEN c.relfilenode = pg_relation_filenode(c.oid)
                 ELSE NOT EXISTS (
                     SELECT FROM pg_partition_tree(c.oid) part WHERE pg_relation_filenode(part.relid)
                     <> (SELECT relfilenode FROM pg_class WHERE oid = part.relid)) END"
        );
        match db.query(&sql, &[&table.id, &table.name]).await?.first() {
            Some(row) if row.get::<_, &str>(0) == table.signature => {
                let hooked = match (row.get(1), row.get(2)) {
                    (_, true) => Hooked::Elsewhere,
                    (true, false) => Hooked::Yes,
                    (false, false) => Hooked::No,
                };
                Ok(Confirmed { hooked, may_insert: row.get(3) })
            }
            _ => {
                self.forget(&table.bucket);
                Err(Failure::Stale)
            }
        }
    }
}

async fn describe(db: &Connection, bucket: &Bucket) -> Attempt<Table> {
    let unfit = |problem: &str| Failure::Table(format!("the table {bucket} {problem}"));
    let missing = || unfit("does not exist; create it, or name its schema with --type");
    let [schema, name] = names(bucket).ok_or_else(missing)?;
    if schema == "rabl" || schema.starts_with("pg_") {
        return Err(unfit("belongs to rabl or to PostgreSQL, and is not replicated"));
    }
    let sql = format!(
        "SELECT c.oid, c.relkind::text, c.relispartition, {} AS signature, {} AS alters_applied
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE n.nspname = $1::text AND c.relname = $2::text",
        signature(),
        alters_applied()
    );
    let found = db.query(&sql, &[&schema, &name]).await?;
    let found = found.first().ok_or_else(missing)?;
    let (oid, kind): (u32, &str) = (found.get(0), found.get(1));
    if !["r", "p"].contains(&kind) {
        return Err(unfit("is a view or the like; name the table that holds its rows"));
    }
    if found.get(2) {
        return Err(unfit("is a partition; name the partitioned table instead"));
    }

    let quoted = format!("{}.{}", quote_name(schema), quote_name(name));
    let mut described = db.query(COLUMNS, &[&oid]).await?;
    described.sort_by_key(|row| row.get::<_, Option<i64>>("place"));
    let (mut columns, mut key) = (Vec::new(), Vec::new());
    for row in &described {
        let column = Column {
            name: row.get("name"),
            cast: row.get("cast"),
            declared: row.get("declared"),
            fixed: row.get("fixed"),
        };
        if let Some(compared_as) = row.get("compared_as") {
            if let Some(problem) = key_problem(row, &column) {
                return Err(unfit(&problem));
            }
            key.push(KeyColumn { column: column.clone(), number: row.get("attnum"), compared_as });
        }
        if !row.get::<_, bool>("generated") {
            columns.push(column);
        }
    }
    if key.is_empty() {
        return Err(unfit(&format!(
            "has no primary key, so its rows cannot be matched between sites; add one with ALTER TABLE {quoted} ADD PRIMARY KEY (...)"
        )));
    }
    columns.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Table {
        id: register(db, schema, name).await?,
        bucket: bucket.clone(),
        name: quoted,
        partitioned: kind == "p",
        oid,
        index_oid: described[0].get("indexrelid"),
        shape: shape_of(&columns),
        opaque: described.iter().any(|row| row.get("opaque")) || found.get("alters_applied"),
        signature: found.get("signature"),
        columns,
        key,
    })
}

fn key_problem(row: &Row, Column { name, declared, .. }: &Column) -> Option<String> {
    if !row.get::<_, bool>("immediate") {
        Some("has a deferrable primary key, which PostgreSQL does not enforce on replicated rows; make it NOT DEFERRABLE".into())
    } else if !row.get::<_, bool>("one_spelling") {
        Some(format!(
            "has the key column {name:?}, whose type ({declared}) or collation lets equal values be written differently; use another primary key"
        ))
    } else if !row.get::<_, bool>("comparable") {
        Some(format!(
            "has the key column {name:?}, whose type ({declared}) is not on this role's search_path; add its schema with ALTER ROLE ... SET search_path, and restart rabld"
        ))
    } else {
        None
    }
}

async fn register(db: &Connection, schema: &str, name: &str) -> Attempt<i32> {
    let select = "SELECT id FROM rabl.tables WHERE schema_name = $1 AND table_name = $2";
    let insert =
        "INSERT INTO rabl.tables (schema_name, table_name) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    loop {
        if let Some(row) = db.query(select, &[&schema, &name]).await?.first() {
            return Ok(row.get(0));
        }
        db.query(insert, &[&schema, &name]).await?;
    }
}
