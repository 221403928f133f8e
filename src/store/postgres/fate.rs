//! Whether a row's queued changes ended in its deletion. No I/O.
//!
//! A row also goes missing with a dropped partition, and that must not reach peers as a delete.
//!
//! Entries can be out of order: an application's trigger may delete a row before ours has queued
//! the write that fired it, and clocks step back. So updates are ignored, and a delete stands
//! unless both the times and the counts say that the key was inserted again.

use super::queue::Queued;

#[derive(Clone, Copy, Default)]
struct Tally {
    count: i64,
    last_us: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Fate {
    inserts: Tally,
    deletes: Tally,
}

impl Fate {
    pub fn add(&mut self, change: &Queued) {
        let Some(deleted) = change.deleted else { return };
        let tally = if deleted { &mut self.deletes } else { &mut self.inserts };
        tally.count += change.count;
        tally.last_us = tally.last_us.max(change.time_us);
    }

    /// The [`Queued::deleted`] of one entry that stands for them all.
    pub fn deleted(self) -> Option<bool> {
        let Self { inserts, deletes } = self;
        match (inserts.count, deletes.count) {
            (0, 0) => None,
            (_, 0) => Some(false),
            _ => Some(deletes.count > inserts.count || deletes.last_us >= inserts.last_us),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delete_stands_unless_the_key_was_inserted_again() {
        for (story, expected) in [
            ("uu", None),
            ("iu", Some(false)),
            ("id", Some(true)),
            ("diu", Some(false)),
            ("du", Some(true)),
            ("ddi", Some(true)),
        ] {
            let mut fate = Fate::default();
            for (time_us, letter) in (1..).zip(story.chars()) {
                let (key, deleted) = (String::new(), (letter != 'u').then_some(letter == 'd'));
                fate.add(&Queued { xid: 1, time_us, table: 1, key, deleted, count: 1 });
            }
            assert_eq!(fate.deleted(), expected, "{story}");
        }
    }
}
