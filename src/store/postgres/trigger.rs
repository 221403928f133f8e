//! The text of a table's trigger function. No I/O.
//!
//! It runs in every writer's transaction, so it does the least it can: it queues the row's key.
//! It runs with our role's rights, and so names everything in full; setting `search_path` instead
//! would cost every write.

use super::{
    connection::TEXT_FORMS,
    queue::WAKERS,
    table::{MAX_KEY_BYTES, Table, quote_text},
};

pub const ROW_TRIGGER: &str = "rabl_hook";
pub const TRUNCATE_TRIGGER: &str = "rabl_truncate";

/// Key types whose text is short, and the same under any settings.
const SHORT_KEYS: [&str; 6] = ["int2", "int4", "int8", "uuid", "bool", "anyenum"];
/// Those whose text is the same under any settings, but may be long.
const LONG_KEYS: [&str; 4] = ["text", "bpchar", "citext", "numeric"];

pub fn function_name(table_id: i32) -> String {
    format!("rabl.hook_{table_id}()")
}

fn keys_are(table: &Table, types: &[&str]) -> bool {
    table.key.iter().all(|part| types.contains(&&*part.compared_as))
}

pub fn body(table: &Table, queue_limit: u32) -> String {
    let (id, old, new) = (table.id, table.key_of("OLD"), table.key_of("NEW"));
    let [is, at_most] = ["=", "<="].map(|operator| format!("OPERATOR(pg_catalog.{operator})"));
    let fits = |key: &str| format!("pg_catalog.octet_length({key}) {at_most} {MAX_KEY_BYTES}");
    let new_fits = match keys_are(table, &SHORT_KEYS) {
        true => String::new(),
        false => format!(" AND {}", fits(&new)),
    };
    let queue = |key: &str| {
        format!(
            "INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), {id}, {key})"
        )
    };
    let (queue_new, queue_changed, changed_fits) = (queue(&new), queue("changed"), fits("changed"));
    // A new body makes every connection plan it again, which a new key type calls for.
    let key_types: Vec<&str> = table.key.iter().map(|part| &*part.column.cast).collect();
    let key_types = format!("{key_types:?}");
    format!(
        "
-- Written by rabld for the key types {key_types}.
DECLARE
    queued pg_catalog.int8 := pg_catalog.nextval('rabl.queued');
    changed pg_catalog.text;
BEGIN
    IF NOT queued {at_most} {WAKERS} AND queued {at_most} {queue_limit}{new_fits}
        AND (TG_OP {is} 'INSERT' OR TG_OP {is} 'UPDATE' AND {old} {is} {new})
    THEN
        {queue_new};
        RETURN NULL;
    END IF;

    IF TG_OP {is} 'TRUNCATE' THEN
        -- A detached partition keeps this trigger, and loses the other.
        IF EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid {is} TG_RELID AND tgname {is} '{ROW_TRIGGER}') THEN
            RAISE feature_not_supported USING
                MESSAGE = pg_catalog.format('cannot truncate %I, because rabl replicates it', TG_TABLE_NAME),
                HINT = 'Use DELETE, which reaches the other sites.';
        END IF;
        RETURN NULL;
    END IF;

    FOREACH changed IN ARRAY CASE
        WHEN TG_OP {is} 'DELETE' THEN ARRAY[{old}]
        WHEN TG_OP {is} 'INSERT' OR {old} {is} {new} THEN ARRAY[{new}]
        ELSE ARRAY[{old}, {new}] END
    LOOP
        IF NOT {changed_fits} THEN
            RAISE program_limit_exceeded USING
                MESSAGE = 'rabl replicates primary keys of at most {MAX_KEY_BYTES} bytes';
        ELSIF queued {at_most} {queue_limit} THEN
            {queue_changed};
        ELSE
            INSERT INTO rabl.overflow VALUES (pg_catalog.clock_timestamp(), {id}, changed)
            ON CONFLICT (table_id, key) DO UPDATE SET written = excluded.written;
        END IF;
    END LOOP;

    -- A transaction that has notified cannot be prepared for a two-phase commit.
    IF queued {at_most} {WAKERS} AND pg_catalog.current_setting('max_prepared_transactions') {is} '0' THEN
        PERFORM pg_catalog.pg_notify('rabl', '');
    END IF;
    RETURN NULL;
END"
    )
}

pub fn create_function(table: &Table, queue_limit: u32) -> String {
    let settings = match keys_are(table, &[&SHORT_KEYS[..], &LONG_KEYS].concat()) {
        true => String::new(),
        false => TEXT_FORMS.map(|setting| format!(" SET {setting}")).concat(),
    };
    format!(
        "CREATE OR REPLACE FUNCTION {} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER{settings} AS {}",
        function_name(table.id),
        quote_text(&body(table, queue_limit))
    )
}

/// Partitions inherit it, even those that are made later.
pub fn create_row_trigger(table: &Table) -> String {
    format!(
        "CREATE OR REPLACE TRIGGER {ROW_TRIGGER} AFTER INSERT OR UPDATE OR DELETE ON {}
         FOR EACH ROW EXECUTE FUNCTION {}",
        table.name,
        function_name(table.id)
    )
}

/// For the table or one of its partitions, which do not inherit it.
pub fn create_truncate_trigger(table_id: i32, relation: &str) -> String {
    format!(
        "CREATE OR REPLACE TRIGGER {TRUNCATE_TRIGGER} BEFORE TRUNCATE ON {relation} EXECUTE FUNCTION {}",
        function_name(table_id)
    )
}
