//! A table's definition, and the text of the statements that follow from it. No I/O.
//!
//! A key is the text of the primary key's column, or a JSON array of the texts of its columns.
//! Only SQL makes keys and takes them apart, so the triggers and the daemon cannot disagree.

use xxhash_rust::xxh3::xxh3_64;

use crate::{object::Bucket, store::Settings};

/// Our index on keys cannot hold much more.
pub const MAX_KEY_BYTES: usize = 2000;

/// The text of the key column `%s`, by the type that it is compared as. Values that are equal must
/// give the same text, as 1.0 and 1.00 would not. A cast is cheaper, where it means the same.
pub const SPELLINGS: [(&[&str], &str); 4] = [
    (&["int2", "int4", "int8", "uuid", "text"], "%s::pg_catalog.text"),
    (&["numeric"], "pg_catalog.concat(pg_catalog.trim_scale(%s))"),
    (&["citext"], "pg_catalog.lower(pg_catalog.concat(%s))"),
    (&["bpchar"], "pg_catalog.rtrim(pg_catalog.concat(%s))"),
];
pub const USUAL_SPELLING: &str = "pg_catalog.concat(%s)";
pub const BYTEWISE: &str = r#" COLLATE pg_catalog."C""#;
/// The key that the texts `%s` of several columns make.
pub const COMPOSITE: &str = "pg_catalog.array_to_json(ARRAY[%s])::pg_catalog.text";

#[derive(Debug)]
pub struct Table {
    /// Its number in `rabl.tables`.
    pub id: i32,
    pub bucket: Bucket,
    /// Quoted and qualified.
    pub name: String,
    pub partitioned: bool,
    pub oid: u32,
    /// That of its primary key's index, which is made anew when a key column changes type.
    pub index_oid: u32,
    /// What the catalog said when this was read. It differs once the definition does.
    pub signature: String,
    /// Sorted by name, so that sites may order them differently. Generated ones are left out.
    pub columns: Vec<Column>,
    pub key: Vec<KeyColumn>,
    /// A hash of the columns' names and types. Tables that share it store a row alike.
    pub shape: u32,
    /// It may alter a row as it stores it: by a trigger, or by the precision of a domain or composite column.
    pub opaque: bool,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The type to cast text to. It has no length, because a cast would cut a value to fit.
    pub cast: String,
    /// The type with its length or precision.
    pub declared: String,
    /// `GENERATED ALWAYS AS IDENTITY`, which `UPDATE` cannot set.
    pub fixed: bool,
}

#[derive(Debug)]
pub struct KeyColumn {
    pub column: Column,
    /// Its `attnum`, which outlasts its name.
    pub number: i16,
    /// The type that its index compares it as, such as `text` for a `varchar`.
    pub compared_as: String,
}

pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn shape_of(columns: &[Column]) -> u32 {
    let described =
        list(columns, |column| format!("{} {}", quote_name(&column.name), column.declared));
    xxh3_64(described.as_bytes()) as u32
}

pub fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

impl Column {
    fn quoted(&self) -> String {
        quote_name(&self.name)
    }
}

impl KeyColumn {
    fn text_of(&self, value: &str) -> String {
        let spelling = SPELLINGS.iter().find(|(types, _)| types.contains(&&*self.compared_as));
        spelling.map_or(USUAL_SPELLING, |(_, spelling)| spelling).replace("%s", value) + BYTEWISE
    }
}

impl Table {
    /// The table without the tables that inherit from it, but with its partitions.
    pub fn own_rows(&self) -> String {
        let only = if self.partitioned { "" } else { "ONLY " };
        format!("{only}{}", self.name)
    }

    /// What must be the same at every site.
    pub fn settings(&self) -> Settings {
        let column = |column: &Column| (format!("column {}", column.name), column.declared.clone());
        let key = ("primary key".into(), self.key_columns(""));
        self.columns.iter().map(column).chain([key]).collect()
    }

    pub fn is_key(&self, column: &Column) -> bool {
        self.key.iter().any(|part| part.column.name == column.name)
    }

    fn key_from(&self, value: impl Fn(usize, &Column) -> String) -> String {
        let parts = list(self.key.iter().enumerate(), |(index, part)| {
            part.text_of(&value(index, &part.column))
        });
        match self.key.len() {
            1 => parts,
            _ => COMPOSITE.replace("%s", &parts),
        }
    }

    /// The key of the row called `row`.
    pub fn key_of(&self, row: &str) -> String {
        self.key_from(|_, column| format!("{row}.{}", column.quoted()))
    }

    fn key_part(&self, key: &str, index: usize) -> String {
        let cast = &self.key[index].column.cast;
        match self.key.len() {
            1 => format!("{key}::{cast}"),
            _ => format!("({key}::json ->> {index})::{cast}"),
        }
    }

    fn key_parts(&self, key: &str) -> String {
        list(0..self.key.len(), |index| self.key_part(key, index))
    }

    fn key_columns(&self, prefix: &str) -> String {
        list(&self.key, |part| format!("{prefix}{}", part.column.quoted()))
    }

    /// Finds the row `t` that has `key`. Another spelling of its key finds nothing.
    fn has_key(&self, key: &str) -> String {
        let (columns, parts) = (self.key_columns("t."), self.key_parts(key));
        format!("({columns}) = ({parts}) AND {} = {key}", self.key_of("t"))
    }

    fn row_text(&self) -> String {
        let columns = list(&self.columns, |column| format!("t.{}", column.quoted()));
        format!("ROW({columns})::text")
    }

    fn select(&self, what: &str, key: &str, locking: &str) -> String {
        let (rows, found) = (self.own_rows(), self.has_key(key));
        format!("(SELECT {what} FROM {rows} t WHERE {found} {locking})")
    }

    fn version_of(&self, key: &str) -> String {
        let id = self.id;
        format!("(SELECT version FROM rabl.versions v WHERE v.table_id = {id} AND v.key = {key})")
    }

    fn read_keys_and(&self, more: &str) -> String {
        let row = self.select(&self.row_text(), "k.key", "");
        let version = self.version_of("k.key");
        format!("SELECT k.key, {row}, {version}{more} FROM unnest($1::text[]) k(key)")
    }

    /// The key, row and version for each of the keys `$1`, in order.
    pub fn read_keys(&self) -> String {
        self.read_keys_and("")
    }

    /// The same, and any original that the trigger kept: its columns' names and then its record.
    pub fn read_changed(&self) -> String {
        let kept = format!("rabl.originals o WHERE o.table_id = {}", self.id);
        self.read_keys_and(&format!(
            ", CASE WHEN EXISTS (SELECT FROM {kept})
               THEN (SELECT o.columns || o.record FROM {kept} AND o.key = k.key) END"
        ))
    }

    /// Like [`Self::read_keys`], for the first `$1` rows, or for those after the key `$2`.
    pub fn read_rows(&self, resuming: bool) -> String {
        let (key, row, rows) = (self.key_of("t"), self.row_text(), self.own_rows());
        let (version, order) = (self.version_of(&key), self.key_columns("t."));
        let after = match resuming {
            true => format!("WHERE ({order}) > ({})", self.key_parts("$2::text")),
            false => String::new(),
        };
        format!("SELECT {key}, {row}, {version} FROM {rows} t {after} ORDER BY {order} LIMIT $1")
    }

    /// The same for the first `$1` tombstones, or for those after the key `$2`.
    pub fn read_tombstones(&self, resuming: bool) -> String {
        let after = if resuming { "AND key > $2" } else { "" };
        format!(
            "SELECT key, NULL::text, version FROM rabl.versions
             WHERE table_id = {} AND deleted {after} ORDER BY key LIMIT $1",
            self.id
        )
    }

    /// Each of the keys `$1` as the triggers would spell it.
    pub fn spell_keys(&self) -> String {
        let key = self.key_from(|index, _| self.key_part("k.key", index));
        format!("SELECT {key} FROM unnest($1::text[]) k(key)")
    }

    /// Locks what it can of the keys `$1` without waiting, and gives for each: true if it is
    /// locked, false if another transaction holds it, and null if there is no such row.
    pub fn try_lock(&self) -> String {
        let locked = self.select("true", "k.key", "FOR NO KEY UPDATE SKIP LOCKED");
        let held = self.select("false", "k.key", "");
        format!("SELECT coalesce({locked}, {held}) FROM unnest($1::text[]) k(key)")
    }

    /// Waits for the row with the key `$1`.
    pub fn await_lock(&self) -> String {
        self.select("true", "$1::text", "FOR NO KEY UPDATE")
    }

    pub fn copy(&self) -> String {
        let columns = list(&self.columns, Column::quoted);
        format!("COPY {} ({columns}) FROM STDIN", self.name)
    }

    /// The keys `$1` as `k.key`, beside an array for each of `columns`, and each one's value.
    fn given(&self, columns: &[&Column]) -> (String, Vec<String>) {
        let arrays = list(0..=columns.len(), |n| format!("unnest(${}::text[])", n + 1));
        let names: String = (0..columns.len()).map(|n| format!(", c{n}")).collect();
        let values = columns.iter().enumerate();
        (
            format!("ROWS FROM ({arrays}) k(key{names})"),
            values.map(|(n, column)| format!("k.c{n}::{}", column.cast)).collect(),
        )
    }

    fn written(&self, read_back: bool) -> String {
        let row = if read_back { &self.row_text() } else { "NULL::text" };
        format!("{}, {row}", self.key_of("t"))
    }

    /// This and the two below take the arrays of [`Self::given`], and return keys, with the rows as
    /// stored if `read_back`. A key column that is not among `columns` comes from the key.
    pub fn insert(&self, columns: &[&Column], read_back: bool) -> String {
        let (source, mut values) = self.given(columns);
        let mut targets = columns.to_vec();
        for (index, part) in self.key.iter().enumerate() {
            let is_part = |column: &Column| column.name == part.column.name;
            if self.columns.iter().any(is_part) && !columns.iter().copied().any(is_part) {
                targets.push(&part.column);
                values.push(self.key_part("k.key", index));
            }
        }
        format!(
            "INSERT INTO {} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {source}
             ON CONFLICT ({}) DO NOTHING RETURNING {}",
            self.name,
            list(targets, Column::quoted),
            values.join(", "),
            self.key_columns(""),
            self.written(read_back)
        )
    }

    pub fn update(&self, columns: &[&Column], read_back: bool) -> String {
        let (source, values) = self.given(columns);
        let (rows, found) = (self.own_rows(), self.has_key("k.key"));
        let settable = columns.iter().zip(values).filter(|(column, _)| !column.fixed);
        let changes = list(settable, |(column, value)| format!("{} = {value}", column.quoted()));
        let written = self.written(read_back);
        match changes.is_empty() {
            true => format!("SELECT {written} FROM {rows} t, {source} WHERE {found}"),
            false => format!(
                "UPDATE {rows} t SET {changes} FROM {source} WHERE {found} RETURNING {written}"
            ),
        }
    }

    pub fn delete(&self) -> String {
        let (source, _) = self.given(&[]);
        let (rows, found) = (self.own_rows(), self.has_key("k.key"));
        format!("DELETE FROM {rows} t USING {source} WHERE {found}")
    }
}
