//! Sorts a peer's objects by table, and decides what each does to its row. No I/O.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
};

use super::{
    catalog::as_text,
    ledger::Seen,
    row::{self, BadValue, Cell},
    table::{MAX_KEY_BYTES, Table},
    version::Standing,
    versions::shown,
    write::Action,
};
use crate::{
    object::{Bucket, Content, Object},
    store::{Conflict, Refused},
};

/// One table's objects, each key once.
pub struct Part {
    pub bucket: Bucket,
    pub objects: Vec<Arc<Object>>,
}

pub fn key_of(object: &Object) -> &str {
    as_text(&object.id.key).unwrap_or_default()
}

/// Keeps the order in which tables first appear, which tends to be the order that writers lock them in.
pub fn split(objects: Vec<Object>, refused: &mut Vec<Refused>) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    let mut part_of = HashMap::new();
    let mut place_of = HashMap::with_capacity(objects.len());
    for mut object in objects {
        if let Some(problem) = malformed(&object) {
            refused.push(Refused { object, reason: problem, waiting: false });
            continue;
        }
        let number = part_of.get(&object.id.bucket).copied().unwrap_or_else(|| {
            let bucket = object.id.bucket.clone();
            part_of.insert(bucket.clone(), parts.len());
            parts.push(Part { bucket, objects: Vec::new() });
            parts.len() - 1
        });
        let objects = &mut parts[number].objects;
        match place_of.entry((number, object.id.key.clone())) {
            hash_map::Entry::Occupied(place) => {
                Object::merge(Arc::make_mut(&mut objects[*place.get()]), object);
            }
            hash_map::Entry::Vacant(place) => {
                place.insert(objects.len());
                object.siblings.sort_unstable();
                objects.push(Arc::new(object));
            }
        }
    }
    parts
}

fn malformed(object: &Object) -> Option<String> {
    if as_text(&object.id.key).is_none_or(|key| key.len() > MAX_KEY_BYTES) {
        Some(format!("its key is not text of at most {MAX_KEY_BYTES} bytes"))
    } else if object.siblings.is_empty()
        || object.siblings.iter().any(|sibling| sibling.dot.is_none())
    {
        Some("it has no version that a table could have given it".into())
    } else {
        None
    }
}

impl Part {
    /// Refuses the objects for which `reason` gives one, and whether it may pass.
    pub fn refuse(
        &mut self,
        refused: &mut Vec<Refused>,
        mut reason: impl FnMut(&Object) -> Option<(String, bool)>,
    ) {
        for object in std::mem::take(&mut self.objects) {
            match reason(&object) {
                Some((reason, waiting)) => {
                    refused.push(Refused { object: Arc::unwrap_or_clone(object), reason, waiting })
                }
                None => self.objects.push(object),
            }
        }
    }
}

/// Why the object's winner could not be a row of any table.
pub fn not_a_row(table: &Table, object: &Object) -> Option<String> {
    match row::cells_of_value(&table.columns, &shown(object)?.value) {
        Err(problem @ BadValue::NotARow(_)) => Some(problem.to_string()),
        _ => None,
    }
}

/// Whether this is the first write to its key and needs no checking once stored. Such a row is
/// most likely new here too, so it is inserted without looking.
pub fn is_first_write(table: &Table, object: &Object) -> bool {
    matches!(object.clock.entries(), [only] if only.counter == 1)
        && object.siblings.len() == 1
        && shown(object).is_some_and(|row| row::is_stored_unaltered(table, row))
}

/// An object that a merge changed.
pub struct Merged {
    pub object: Object,
    pub conflicts: Vec<Conflict>,
    /// None if the row stays as it is.
    pub action: Option<Action>,
    pub versioned: bool,
    pub forgets_version: bool,
}

pub fn merge(table: &Table, seen: Seen, mut arrived: Object, now_us: u64) -> Option<Merged> {
    let mut object = seen.object;
    let before = object.siblings.clone();
    let row_before = before.last().filter(|winner| !winner.deleted);
    // A copy of our own row from before its columns changed, or from a site where they have yet
    // to, must not undo what the change did to it.
    if let Some(ours) = row_before {
        for theirs in arrived.siblings.iter_mut().filter(|theirs| theirs.dot == ours.dot) {
            if !row::has_shape_of(table, &theirs.content) {
                theirs.content = ours.content.clone();
            }
        }
    }
    if !object.merge(arrived) || object.siblings.is_empty() {
        return None;
    }
    let action = match (row_before.map(|winner| &winner.content), shown(&object)) {
        (old, new) if old == new => None,
        (_, None) => Some(Action::Delete),
        (None, _) => Some(Action::Insert),
        (Some(old), Some(new)) if changes_fixed_column(table, old, new) => Some(Action::Replace),
        _ => Some(Action::Update),
    };
    Some(Merged {
        conflicts: Conflict::between(&before, &object, now_us),
        object,
        action,
        versioned: seen.versioned,
        forgets_version: seen.standing == Standing::Vanished,
    })
}

fn changes_fixed_column(table: &Table, old: &Content, new: &Content) -> bool {
    let mut fixed = (0..table.columns.len())
        .filter(|&index| table.columns[index].fixed && !table.is_key(&table.columns[index]))
        .peekable();
    if fixed.peek().is_none() {
        return false;
    }
    match [old, new].map(|row| row::cells_of_value(&table.columns, &row.value)) {
        [Ok(old), Ok(new)] => {
            fixed.any(|index| new[index] != Cell::Absent && new[index] != old[index])
        }
        _ => false,
    }
}
