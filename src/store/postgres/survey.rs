//! Reads the state of tables' triggers from the catalog.
//!
//! A *mark* is a relation's OID, a kind and a value. That of kind `trigger` is the transaction
//! that last altered our trigger, so it shows a trigger that was off however briefly. A partition
//! whose `TRUNCATE` we cannot refuse also has one of kind `file`, which a `TRUNCATE` changes.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::{
    catalog::{self, FUNCTION, REGISTERED},
    connection::Connection,
    failure::Attempt,
    trigger::{ROW_TRIGGER, TRUNCATE_TRIGGER},
};
use crate::object::Bucket;

/// A hooked table as it was found.
#[derive(Clone)]
pub struct Inspection {
    pub bucket: Bucket,
    pub accepted: Vec<String>,
    /// Why its writes are not being replicated, and the mend.
    pub problem: Option<String>,
    /// The partitions that could be truncated.
    pub unguarded: Vec<String>,
}

/// The entries of `rabl.tables` that meet `condition`, with the state of their triggers.
fn query(condition: &str) -> String {
    let altered = |name: &str| {
        format!(
            "(SELECT xmin FROM pg_trigger
              WHERE tgrelid = part AND tgfoid = p.oid AND tgname = '{name}' AND tgenabled = 'O')"
        )
    };
    let (hook, guard) = (altered(ROW_TRIGGER), altered(TRUNCATE_TRIGGER));
    let signature = catalog::signature();
    // pg_partition_tree would wait for the partitions' locks.
    format!(
        "SELECT r.*, c.oid IS NOT NULL AS present, {signature} AS signature, p.prosrc, t.*,
                EXISTS (SELECT FROM rabl.originals WHERE table_id = r.id) AS has_originals
         FROM {REGISTERED} LEFT JOIN {FUNCTION}, LATERAL (
             WITH RECURSIVE tree(part) AS (
                 SELECT c.oid WHERE c.oid IS NOT NULL
                 UNION ALL SELECT inhrelid FROM tree, pg_inherits
                 WHERE inhparent = part AND c.relkind = 'p'),
             parts AS (SELECT part, {hook} AS hook, {guard} AS guard FROM tree ORDER BY part)
             SELECT ARRAY(SELECT part::regclass::text FROM parts WHERE hook IS NULL) AS unhooked,
                    ARRAY(SELECT part::regclass::text FROM parts WHERE guard IS NULL) AS unguarded,
                    ARRAY(SELECT concat(part, ' trigger ', hook) FROM parts UNION ALL
                          SELECT concat(part, ' file ', pg_relation_filenode(part)) FROM parts
                          WHERE guard IS NULL AND pg_relation_filenode(part) IS NOT NULL) AS marks_now) t
         WHERE {condition}"
    )
}

pub async fn hooked(db: &Connection) -> Attempt<Vec<Row>> {
    db.query(&query("r.hooked"), &[]).await
}

pub async fn one(db: &Connection, bucket: &Bucket) -> Attempt<Option<Row>> {
    let Some([schema, name]) = catalog::names(bucket) else {
        return Ok(None);
    };
    let sql = query("r.schema_name = $1 AND r.table_name = $2");
    Ok(db.query(&sql, &[&schema, &name]).await?.pop())
}

/// Whether the table's rows may have changed, unseen by its triggers, since its marks were stored.
pub async fn has_changed_unseen(db: &Connection, found: &Row) -> bool {
    let marks = |column| {
        found.get::<_, Vec<&str>>(column).into_iter().filter_map(|mark| mark.rsplit_once(' '))
    };
    let stored: HashMap<&str, &str> = marks("marks").collect();
    let mut new_parts = Vec::new();
    for (subject, value) in marks("marks_now") {
        match (stored.get(subject), subject.split_once(' ')) {
            (Some(&before), _) if before != value => return true,
            (None, Some((part, "trigger"))) => new_parts.push(part),
            // A relation's first file is named after it.
            (None, Some((part, _))) if part != value => return true,
            _ => {}
        }
    }
    let sql = "SELECT FROM unnest($1::text[]) part WHERE pg_relation_size(part::oid) > 0";
    !new_parts.is_empty()
        && !db.query(sql, &[&new_parts]).await.is_ok_and(|filled| filled.is_empty())
}
