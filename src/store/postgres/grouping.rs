//! Which changed rows must travel together. No I/O.
//!
//! The queue holds keys, and a row is read once, as its last writer left it. So transactions that
//! wrote the same row cannot be told apart, and travel as one.

use std::collections::HashMap;

use super::queue::Queued;

#[derive(Debug, PartialEq, Eq)]
pub struct Changed<'a> {
    pub table: i32,
    pub key: &'a str,
    /// Of its last change.
    pub time_us: u64,
    /// One of its changes was a delete.
    pub deleted: bool,
    /// It belongs with the row before it.
    pub joined: bool,
}

/// Each changed row once, group by group, in the order in which the groups ended.
pub fn group(changes: &[Queued]) -> Vec<Changed<'_>> {
    // A forest over the changes, in which those of one transaction or one row share a root.
    let mut parents: Vec<usize> = (0..changes.len()).collect();
    let mut by_xid = HashMap::with_capacity(changes.len());
    let mut latest = HashMap::with_capacity(changes.len());
    for (index, change) in changes.iter().enumerate() {
        let same_xid = *by_xid.entry(change.xid).or_insert(index);
        let (same_row, deleted) =
            latest.entry((change.table, &*change.key)).or_insert((index, false));
        *deleted |= change.deleted;
        for other in [same_xid, *same_row] {
            let (ours, theirs) = (root(&mut parents, index), root(&mut parents, other));
            parents[ours] = theirs;
        }
        if change.time_us > changes[*same_row].time_us {
            *same_row = index;
        }
    }

    let mut ends = vec![0; changes.len()];
    let mut rows: Vec<(usize, usize, bool)> = Vec::with_capacity(latest.len());
    for (index, deleted) in latest.into_values() {
        let group = root(&mut parents, index);
        ends[group] = changes[index].time_us.max(ends[group]);
        rows.push((group, index, deleted));
    }
    rows.sort_unstable_by_key(|&(group, index, _)| {
        (ends[group], group, changes[index].time_us, index)
    });

    let mut previous = None;
    let changed = |(group, index, deleted): (usize, usize, bool)| Changed {
        table: changes[index].table,
        key: &changes[index].key,
        time_us: changes[index].time_us,
        deleted,
        joined: previous.replace(group) == Some(group),
    };
    rows.into_iter().map(changed).collect()
}

fn root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_that_share_a_row_travel_as_one() {
        let writes = [(7, "a"), (8, "x"), (7, "b"), (8, "y"), (9, "b"), (9, "c"), (10, "z")];
        let changes: Vec<Queued> = (1..)
            .zip(writes)
            .map(|(time_us, (xid, key))| Queued {
                xid,
                time_us,
                table: 1,
                key: key.into(),
                deleted: false,
            })
            .collect();
        let told = |row: &Changed| {
            let separator = if row.joined { "+" } else { " " };
            format!("{separator}{}{}", row.key, row.time_us)
        };
        let story: String = group(&changes).iter().map(told).collect();
        assert_eq!(story, " x2+y4 a1+b5+c6 z7");
    }
}
