//! The text of a table's trigger function, and of the functions that it calls. No I/O.
//!
//! It runs in every writer's transaction, so it does the least it can: it queues the row's key,
//! and whether that was deleted. It runs with our role's rights, and so names everything in full;
//! setting `search_path` instead would cost every write. Each expression is set up anew in each
//! transaction, so the common cases meet few and small ones.

use super::{
    connection::TEXT_FORMS,
    queue::WAKERS,
    table::{
        BYTEWISE, COMPOSITE, MAX_KEY_BYTES, SPELLINGS, Table, USUAL_SPELLING, list, quote_text,
    },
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

fn text_forms() -> String {
    TEXT_FORMS.map(|setting| format!(" SET {setting}")).concat()
}

/// - `key_is` says whether a table's key is as a trigger was written for. It claims to be
///   immutable, so it runs only when a plan is made, and any change to the table drops that plan.
/// - `key_of` finds a row's key slowly, whatever the key has become.
/// - `keep_original` keeps a row that is about to lose its first contents.
///
/// The writer's snapshot may be older than a rename, so `column_name` does not use it.
pub fn create_helpers() -> String {
    let plpgsql = format!("LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp{}", text_forms());
    let spellings = SPELLINGS.map(|(types, spelling)| {
        format!("WHEN typname IN ({}) THEN '{spelling}' ", list(types, |name| quote_text(name)))
    });
    let spelling = format!("CASE {}ELSE '{USUAL_SPELLING}' END", spellings.concat());
    format!(
        "
CREATE OR REPLACE FUNCTION rabl.column_name(relation oid, number int) RETURNS text LANGUAGE sql
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, number)).object_names[3];

CREATE OR REPLACE FUNCTION rabl.key_is(relation regclass, index_oid oid, numbers int[], names text[])
RETURNS boolean IMMUTABLE {plpgsql} AS $$ BEGIN
    RETURN pg_describe_object('pg_class'::regclass, index_oid, 0) IS NOT NULL
        AND names = ARRAY(SELECT rabl.column_name(relation, number) FROM unnest(numbers) number);
END $$;

CREATE OR REPLACE FUNCTION rabl.key_of(relation oid, changed anyelement, without_key text)
RETURNS text {plpgsql} AS $$ DECLARE key text; BEGIN
    EXECUTE 'SELECT ' || (
        SELECT CASE count(*) WHEN 0 THEN without_key WHEN 1 THEN min(part)
            ELSE format('{COMPOSITE}', string_agg(part, ', ' ORDER BY place)) END
        FROM pg_index, unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY k(number, class, place)
        JOIN pg_opclass o ON o.oid = class JOIN pg_type t ON t.oid = opcintype,
        format({spelling} || '{BYTEWISE}', format('($1).%I', rabl.column_name(relation, number))) part
        WHERE indrelid = relation AND indisprimary)
    INTO key USING changed;
    RETURN key;
END $$;

CREATE OR REPLACE FUNCTION rabl.keep_original(id int, old_key text, relation oid, original anyelement)
RETURNS void {plpgsql} AS $$ BEGIN
    INSERT INTO rabl.originals SELECT id, old_key, ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum), concat(original)
    ON CONFLICT DO NOTHING;
END $$"
    )
}

/// While the table is `unscanned`, a row that has no version is kept before it is changed.
pub fn body(table: &Table, queue_limit: u32, unscanned: bool) -> String {
    let (id, old, new) = (table.id, table.key_of("OLD"), table.key_of("NEW"));
    let [is, above, at_most] = ["=", ">", "<="].map(|name| format!("OPERATOR(pg_catalog.{name})"));
    let fits = |key: &str| format!("pg_catalog.octet_length({key}) {at_most} {MAX_KEY_BYTES}");
    let queue = |key: &str, deleted: &str| {
        format!(
            "INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), {id}, {key}, {deleted})"
        )
    };
    let shortcut = |operation: &str, key: &str, deleted: &str, mut condition: String| {
        if !keys_are(table, &SHORT_KEYS) {
            condition += &format!(" AND {}", fits(key));
        }
        let queue = queue(key, deleted);
        format!(
            "\n        IF TG_OP {is} '{operation}'{condition} THEN {queue}; RETURN NULL; END IF;"
        )
    };
    let (mut shortcuts, mut keep_original) =
        (shortcut("INSERT", &new, "false", String::new()), String::new());
    if unscanned {
        keep_original = format!(
            "
    IF NOT TG_OP {is} 'INSERT' AND NOT EXISTS (
        SELECT FROM rabl.versions WHERE table_id {is} {id} AND key {is} keys[1])
    THEN
        PERFORM rabl.keep_original({id}, keys[1], TG_RELID, OLD);
    END IF;"
        );
    } else {
        shortcuts += &shortcut("UPDATE", &new, "false", format!(" AND {old} {is} {new}"));
        shortcuts += &shortcut("DELETE", &old, "true", String::new());
    }
    let key_is_unchanged = format!(
        "rabl.key_is('{}', '{}', ARRAY[{}], ARRAY[{}])",
        table.oid,
        table.index_oid,
        list(&table.key, |part| part.number.to_string()),
        list(&table.key, |part| quote_text(&part.column.name))
    );
    let last_key = quote_text(&table.key_of("($1)"));
    let (queue_changed, changed_fits) = (queue("changed", "gone"), fits("changed"));
    format!(
        "
DECLARE
    queued pg_catalog.int8 := pg_catalog.nextval('rabl.queued');
    keys pg_catalog.text[];
    changed pg_catalog.text;
    gone boolean;
BEGIN
    IF {key_is_unchanged} AND queued {above} {WAKERS} AND queued {at_most} {queue_limit} THEN{shortcuts}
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

    IF {key_is_unchanged} THEN
        keys := ARRAY[{old}, {new}];
    ELSE
        keys := ARRAY[rabl.key_of(TG_RELID, OLD, {last_key}), rabl.key_of(TG_RELID, NEW, {last_key})];
    END IF;{keep_original}

    FOREACH changed IN ARRAY CASE
        WHEN TG_OP {is} 'DELETE' THEN keys[:1]
        WHEN TG_OP {is} 'INSERT' OR keys[1] {is} keys[2] THEN keys[2:]
        ELSE keys END
    LOOP
        gone := TG_OP {is} 'DELETE' OR TG_OP {is} 'UPDATE' AND (changed {is} keys[2]) IS FALSE;
        IF NOT {changed_fits} THEN
            RAISE program_limit_exceeded USING
                MESSAGE = 'rabl replicates primary keys of at most {MAX_KEY_BYTES} bytes';
        ELSIF queued {at_most} {queue_limit} THEN
            {queue_changed};
        ELSE
            INSERT INTO rabl.overflow AS o VALUES (pg_catalog.clock_timestamp(), {id}, changed, gone)
            ON CONFLICT (table_id, key) DO UPDATE
            SET written = excluded.written, deleted = o.deleted OR excluded.deleted;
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

pub fn create_function(table: &Table, queue_limit: u32, unscanned: bool) -> String {
    let settings = match keys_are(table, &[&SHORT_KEYS[..], &LONG_KEYS].concat()) {
        true => String::new(),
        false => text_forms(),
    };
    format!(
        "CREATE OR REPLACE FUNCTION {} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER{settings} AS {}",
        function_name(table.id),
        quote_text(&body(table, queue_limit, unscanned))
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
