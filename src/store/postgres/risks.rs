//! What could break when a table is written at several sites, and the SQL that mends it.

use std::fmt::Write;

use super::{
    catalog::FIRES_ON_REPLICATED,
    connection::Connection,
    failure::{Attempt, Failure},
    table::{Table, quote_text},
};
use crate::config::Config;

/// What `add-hook --accept` takes.
const KINDS: [&str; 4] = ["sequences", "unique", "foreign-keys", "triggers"];

pub struct Risk {
    pub kind: &'static str,
    pub problem: String,
    pub mend: String,
}

/// Starts a query with `parts`: the table `$1` and its partitions.
const PARTS: &str = "WITH parts(part) AS (
    SELECT $1::text::regclass UNION SELECT relid FROM pg_partition_tree($1::text::regclass))";

/// Each query gives a problem and its mend.
fn schema_risks() -> [(&'static str, String); 3] {
    let unique =
        "SELECT format('two sites could each take a row that the index %s lets in only once; each would then %s the other''s',
                       i.indexrelid::regclass, CASE WHEN i.indimmediate THEN 'park' ELSE 'also hold' END),
                CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s;', i.indexrelid::regclass)
                     ELSE format('ALTER TABLE %s DROP CONSTRAINT %I;', part, c.conname) END
         FROM parts JOIN pg_index i ON i.indrelid = part
         JOIN pg_class ic ON ic.oid = i.indexrelid AND NOT ic.relispartition
         JOIN pg_index pk ON pk.indrelid = part AND pk.indisprimary
         LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid AND c.contype IN ('u', 'x')
         WHERE i.indisexclusion OR i.indisunique
             AND NOT (i.indkey::int2[])[:i.indnkeyatts - 1] @> (pk.indkey::int2[])[:pk.indnkeyatts - 1]";
    let foreign_keys =
        "SELECT format('the foreign key %I, from %s to %s, is not checked between sites: a parent deleted at one may gain a child at another',
                       conname, conrelid::regclass, confrelid::regclass),
                format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname)
         FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
         AND EXISTS (SELECT FROM parts WHERE part IN (conrelid, confrelid))";
    let triggers = format!(
        "SELECT format('the trigger %I is set to fire on replicated rows too, so it would run again at each site', tgname),
                format('ALTER TABLE %s ENABLE TRIGGER %I;', part, tgname)
         FROM parts JOIN pg_trigger ON tgrelid = part
         WHERE {FIRES_ON_REPLICATED}"
    );
    [("unique", unique.into()), ("foreign-keys", foreign_keys.into()), ("triggers", triggers)]
}

/// The sequences that fill columns of unique indexes.
const SEQUENCES: &str = "
    SELECT DISTINCT s.seqrelid::regclass::text AS name, quote_ident(a.attname) AS column, s.seqincrement AS step,
           a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) AS is_integer,
           has_sequence_privilege(s.seqrelid, 'SELECT') AS readable, quote_ident(current_user) AS role
    FROM pg_attribute a
    JOIN pg_index i ON i.indrelid = a.attrelid AND i.indisunique AND a.attnum = ANY (i.indkey)
    JOIN pg_sequence s ON s.seqrelid IN (
        SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = a.attrelid
        AND refobjsubid = a.attnum AND deptype = 'i'
        UNION SELECT refobjid FROM pg_attrdef d
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum)
    WHERE a.attrelid = $1::text::regclass";

/// Refuses a table that we could not replicate in full. A crash empties an unlogged one, and the
/// changes still queued for it would be lost.
pub async fn require_replicable(db: &Connection, table: &Table) -> Attempt<()> {
    let sql = format!(
        "{PARTS}
         SELECT format('GRANT %s ON %s TO %I;', string_agg(needed, ', '), part, current_user)
         FROM parts, unnest(CASE part WHEN $1::text::regclass
             THEN '{{SELECT,INSERT,UPDATE,DELETE,TRIGGER}}'::text[] ELSE '{{TRIGGER}}' END) needed
         WHERE NOT has_table_privilege(part, needed) GROUP BY part
         UNION ALL
         SELECT format('ALTER ROLE %I BYPASSRLS;', current_user) WHERE row_security_active($1::text)
         UNION ALL
         SELECT format('ALTER TABLE %s SET LOGGED;', part)
         FROM parts JOIN pg_class c ON c.oid = part WHERE relpersistence = 'u' AND relkind = 'r'"
    );
    let mends = db.query(&sql, &[&table.name]).await?;
    if mends.is_empty() {
        return Ok(());
    }
    let mends: Vec<&str> = mends.iter().map(|row| row.get(0)).collect();
    Err(Failure::Table(format!(
        "rabl cannot read, write and keep every row of {}; run: {}",
        table.bucket,
        mends.join(" ")
    )))
}

/// Refuses a table with risks that are neither mended nor accepted, and names them all.
pub async fn require_mended(
    db: &Connection,
    table: &Table,
    config: &Config,
    accepted: &[String],
) -> Attempt<()> {
    if let Some(unknown) = accepted.iter().find(|kind| !KINDS.contains(&kind.as_str())) {
        return Err(Failure::Table(format!(
            "{unknown:?} is not a risk that can be accepted; use {}",
            KINDS.join(", ")
        )));
    }
    let risks = find(db, table, config, accepted).await?;
    if risks.is_empty() {
        return Ok(());
    }
    let mut refusal = format!("{} is not safe to write at several sites:\n", table.bucket);
    for Risk { kind, problem, mend } in &risks {
        let _ = write!(refusal, "\n- {kind}: {problem}\n    {mend}\n");
    }
    let mut kinds: Vec<&str> = risks.iter().map(|risk| risk.kind).collect();
    kinds.dedup();
    let _ = write!(
        refusal,
        "\nRun that SQL at this site, or accept what you leave as it is with --accept {}",
        kinds.join(",")
    );
    Err(Failure::Table(refusal))
}

/// The risks that have not been accepted. A site that only sends or only receives runs none.
pub async fn find(
    db: &Connection,
    table: &Table,
    config: &Config,
    accepted: &[String],
) -> Attempt<Vec<Risk>> {
    let directions = || config.peers.values().map(|peer| peer.direction);
    if !(directions().any(|way| way.sends()) && directions().any(|way| way.receives())) {
        return Ok(Vec::new());
    }
    let is_open = |kind: &str| !accepted.iter().any(|accepted| accepted == kind);
    let mut risks = Vec::new();
    if is_open("sequences") {
        risks = colliding_sequences(db, table, config).await?;
    }
    for (kind, sql) in schema_risks().into_iter().filter(|(kind, _)| is_open(kind)) {
        let found = db.query(&format!("{PARTS} {sql}"), &[&table.name]).await?;
        risks.extend(found.iter().map(|row| Risk { kind, problem: row.get(0), mend: row.get(1) }));
    }
    Ok(risks)
}

/// Sites share out a sequence's values in the order of their names, so they need not confer.
async fn colliding_sequences(
    db: &Connection,
    table: &Table,
    config: &Config,
) -> Attempt<Vec<Risk>> {
    let sites = config.peers.len() as i128 + 1;
    let share = config.peers.keys().filter(|peer| **peer < config.cluster_name).count() as i128 + 1;
    let (rows, mut risks) = (table.own_rows(), Vec::new());
    for sequence in db.query(SEQUENCES, &[&table.name]).await? {
        let [name, column, role] =
            ["name", "column", "role"].map(|field| sequence.get::<_, &str>(field));
        let mut risk = |problem: String, mend: String| {
            risks.push(Risk { kind: "sequences", problem, mend });
        };
        if !sequence.get::<_, bool>("readable") {
            risk(
                format!(
                    "rabl's role cannot read the sequence {name}, to see whether two sites could draw the same {column}"
                ),
                format!("GRANT SELECT ON SEQUENCE {name} TO {role};"),
            );
            continue;
        }
        let step = i128::from(sequence.get::<_, i64>("step"));
        let state = db.query_one(&format!("SELECT last_value, is_called FROM {name}"), &[]).await?;
        let next = i128::from(state.get::<_, i64>(0)) + if state.get(1) { step } else { 0 };
        let is_shared = step.abs() >= sites && (next - share) % step == 0;

        let (furthest, extreme) = if step > 0 { ("greatest", "max") } else { ("least", "min") };
        let used = match sequence.get("is_integer") {
            true => format!("(SELECT {extreme}({column}) FROM {rows})"),
            false => "0".into(),
        };
        let stride = if is_shared { step } else { sites * step.signum() };
        // Division rounds toward zero, so a falling sequence needs more room.
        let offset = if step > 0 { share } else { share + 2 * stride };
        let mend = format!(
            "ALTER SEQUENCE {name} INCREMENT BY {stride}; SELECT setval({}, {furthest}({used}, last_value) / {stride} * {stride} + {offset}) FROM {name};",
            quote_text(name)
        );
        if !is_shared {
            risk(
                format!(
                    "two sites could draw the same {column} from the sequence {name}; if another site already has rows, let them arrive before you mend it"
                ),
                mend,
            );
        } else if sequence.get("is_integer") {
            // In one statement, so that every row it sees was drawn before the sequence is read.
            let beyond = if step > 0 { ">" } else { "<" };
            let sql = format!(
                "SELECT EXISTS (SELECT FROM {rows} WHERE {column} % {step} = {} AND {column} {beyond}
                     (SELECT last_value - CASE WHEN is_called THEN 0 ELSE {step} END FROM {name}))",
                next % step
            );
            if db.query_one(&sql, &[]).await?.get(0) {
                risk(
                    format!(
                        "the sequence {name} has yet to draw values of {column} that rows already have"
                    ),
                    mend,
                );
            }
        }
    }
    Ok(risks)
}
