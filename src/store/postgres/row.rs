//! A row as an object's value, and back. No I/O.
//!
//! The value is a JSON object with a member for each column. SQL's NULL is `null`, integers and
//! booleans are themselves, and all else is a string that holds PostgreSQL's own text for it. So
//! nothing is rounded, and a JSON column's null is the string `"null"`.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::table::{Column, Table};
use crate::object::{Content, Name};

const CONTENT_TYPE: &str = "application/json";
const SHAPE: &str = "shape";

/// One for each of a table's columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The value does not mention the column.
    Absent,
    Null,
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// The fields of PostgreSQL's text for a record, such as `(1,,"a ""b""")`.
pub fn cells_of_record(record: &str) -> impl Iterator<Item = Cell<'_>> {
    let mut rest = record.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    std::iter::from_fn(move || {
        let text = rest?;
        let Some(mut quoted) = text.strip_prefix('"') else {
            let field = text.split(',').next().unwrap_or(text);
            rest = text.get(field.len() + 1..);
            return Some(match field {
                "" => Cell::Null,
                _ => Cell::Text(field.into()),
            });
        };
        // Inside quotes, each quote and backslash is doubled.
        let mut field = String::new();
        loop {
            let special = quoted.bytes().position(|byte| matches!(byte, b'"' | b'\\'))?;
            let (plain, marks) = quoted.split_at(special);
            if !marks.starts_with("\"\"") && !marks.starts_with('\\') {
                rest = marks.get(2..);
                return Some(Cell::Text(match field.is_empty() {
                    true => plain.into(),
                    false => (field + plain).into(),
                }));
            }
            field.push_str(&quoted[..=special]);
            quoted = marks.get(2..)?;
        }
    })
}

fn shape_name(table: &Table) -> Name {
    let digit = |place: u32| b"0123456789abcdef"[(table.shape >> (28 - 4 * place)) as usize & 15];
    Name::new([0, 1, 2, 3, 4, 5, 6, 7].map(digit))
}

/// Whether a table with these very columns made `content`.
pub fn has_shape_of(table: &Table, content: &Content) -> bool {
    matches!(&content.meta[..], [(name, shape)] if **name == *SHAPE.as_bytes() && *shape == shape_name(table))
}

/// Whether the table is sure to give `content` back just as it is.
pub fn is_stored_unaltered(table: &Table, content: &Content) -> bool {
    !table.opaque && has_shape_of(table, content)
}

/// What is replicated of a row, from the text of its record.
pub fn content(table: &Table, record: &str) -> Content {
    content_of_cells(table, cells_of_record(record), record.len())
}

/// The same, from a record that has the columns `names` in their own order.
pub fn content_by_names(table: &Table, names: &[&str], record: &str) -> Content {
    let mut cells: HashMap<&str, Cell> =
        names.iter().copied().zip(cells_of_record(record)).collect();
    let cell = |column: &Column| cells.remove(&*column.name).unwrap_or(Cell::Absent);
    content_of_cells(table, table.columns.iter().map(cell), record.len())
}

fn content_of_cells<'a>(
    table: &Table,
    cells: impl Iterator<Item = Cell<'a>>,
    bytes: usize,
) -> Content {
    let mut json = Vec::with_capacity(bytes + 16 * table.columns.len());
    let string = |json: &mut Vec<u8>, text: &str| {
        serde_json::to_writer(json, text).expect("a string can be written to memory");
    };
    for (column, cell) in table.columns.iter().zip(cells) {
        json.push(if json.is_empty() { b'{' } else { b',' });
        string(&mut json, &column.name);
        json.push(b':');
        match (cell.text(), column.cast.as_str()) {
            (None, _) => json.extend(b"null"),
            (Some("t"), "boolean") => json.extend(b"true"),
            (Some(_), "boolean") => json.extend(b"false"),
            (Some(digits), "smallint" | "integer" | "bigint") => json.extend(digits.as_bytes()),
            (Some(text), _) => string(&mut json, text),
        }
    }
    json.push(b'}');
    Content {
        content_type: CONTENT_TYPE.into(),
        meta: vec![(SHAPE.into(), shape_name(table))],
        value: json.into(),
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    #[error("the value is not a row: {0}; give a JSON object with a member for each column")]
    NotARow(String),
    #[error("the table has no column {0:?} here; add it, as at the other site")]
    UnknownColumn(String),
}

pub fn cells_of_value<'a>(columns: &[Column], value: &'a [u8]) -> Result<Vec<Cell<'a>>, BadValue> {
    let not_a_row = |error: serde_json::Error| BadValue::NotARow(error.to_string());
    let Members(members) = serde_json::from_slice(value).map_err(not_a_row)?;
    let mut cells = vec![Cell::Absent; columns.len()];
    for (Text(name), member) in members {
        let index = columns
            .binary_search_by(|column| column.name.as_str().cmp(&name))
            .map_err(|_| BadValue::UnknownColumn(name.into()))?;
        let is_boolean = columns[index].cast == "boolean";
        cells[index] = match member.get() {
            "null" => Cell::Null,
            "true" if is_boolean => Cell::Text("t".into()),
            "false" if is_boolean => Cell::Text("f".into()),
            string if string.starts_with('"') => {
                Cell::Text(serde_json::from_str::<Text>(string).map_err(not_a_row)?.0)
            }
            other => Cell::Text(other.into()),
        };
    }
    Ok(cells)
}

/// Adds a line in `COPY`'s text format.
pub fn write_copy_line(out: &mut Vec<u8>, cells: &[Cell]) {
    for cell in cells {
        let mut rest = cell.text().unwrap_or_default().as_bytes();
        while let Some(at) =
            rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
        {
            out.extend(&rest[..at]);
            out.extend(rest[at].escape_ascii());
            rest = &rest[at + 1..];
        }
        out.extend(if cell.text().is_some() { rest } else { b"\\N" });
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

/// Borrows from the JSON unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Cell<'_> {
        Cell::Text(text.into())
    }

    #[test]
    fn a_record_tells_null_from_empty_and_undoes_its_quoting() {
        let cells: Vec<Cell> = cells_of_record(r#"(1,,"","a,""b""\\","""",é,)"#).collect();
        let expected =
            [text("1"), Cell::Null, text(""), text(r#"a,"b"\"#), text("\""), text("é"), Cell::Null];
        assert_eq!(cells, expected);
    }

    #[test]
    fn a_copy_line_escapes_its_separators() {
        let mut line = Vec::new();
        write_copy_line(&mut line, &[text("a\tb\n\\N"), Cell::Null, text("")]);
        assert_eq!(line, b"a\\tb\\n\\\\N\t\\N\t\n");
    }
}
