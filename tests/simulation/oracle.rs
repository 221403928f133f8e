//! What the sites must hold in the end, worked out from who read what, with no version vectors.

use rabl::object::{Object, Sibling};

use crate::site::{Disk, name};

/// An error starts with the promise that was broken.
pub type Verdict = Result<(), String>;

/// A set of writes, one bit for each.
pub type Writes = u128;

#[derive(Default)]
pub struct Oracle {
    /// For each write, those that its writer had seen.
    supersedes: Vec<Writes>,
    /// Every write, but for those whose only copies were on a disk that was lost.
    promised: Writes,
}

/// A write's number rides in the last digits of its time, which even a tombstone keeps.
fn number(sibling: &Sibling) -> usize {
    (sibling.time_us % u64::from(Writes::BITS)) as usize
}

impl Oracle {
    pub fn is_full(&self) -> bool {
        self.supersedes.len() == Writes::BITS as usize
    }

    /// Records a write by a client that had read `read`, and returns the time to give it.
    pub fn write(&mut self, read: &Object, wall_us: u64) -> u64 {
        let number = self.supersedes.len();
        self.supersedes.push(self.known_from(read));
        self.promised |= 1 << number;
        wall_us - wall_us % u64::from(Writes::BITS) + number as u64
    }

    pub fn disk_was_lost(&mut self, remaining: &[Disk]) {
        self.promised &= remaining.iter().fold(0, |known, disk| known | self.known_at(disk));
    }

    pub fn check(&self, disks: &[Disk]) -> Verdict {
        let aged = |disk: &Disk| -> Vec<Object> {
            let mut objects: Vec<_> = disk.objects.values().cloned().collect();
            objects.iter_mut().for_each(|object| _ = object.expire(u64::MAX));
            objects
        };
        let first = aged(&disks[0]);
        for (site, disk) in disks.iter().enumerate() {
            if aged(disk) != first {
                return Err(format!("convergence: {} and {} differ", name(0), name(site)));
            }
            disk.objects.values().try_for_each(|object| self.check_siblings(object, disk))?;
        }
        match self.promised & !self.known_at(&disks[0]) {
            0 => Ok(()),
            lost => Err(format!(
                "lost write: number {} is gone, and no write that saw it took its place",
                lost.trailing_zeros()
            )),
        }
    }

    fn check_siblings(&self, object: &Object, disk: &Disk) -> Verdict {
        let held =
            object.siblings.iter().fold(0, |held: Writes, sibling| held | 1 << number(sibling));
        let is_stale = |sibling: &Sibling| self.supersedes[number(sibling)] & held != 0;
        if held.count_ones() as usize != object.siblings.len()
            || object.siblings.iter().any(is_stale)
        {
            return Err(format!("siblings: {} holds a repeated or superseded write", object.id));
        }
        let mut hidden = object.siblings.iter().filter(|sibling| Some(*sibling) != object.winner());
        if hidden.any(|loser| !loser.deleted && !disk.losers.contains(loser)) {
            return Err(format!("silent loser: one of {} is not in the conflict log", object.id));
        }
        Ok(())
    }

    fn known_from(&self, object: &Object) -> Writes {
        let numbers = object.siblings.iter().map(number);
        numbers.fold(0, |known, number| known | 1 << number | self.supersedes[number])
    }

    fn known_at(&self, disk: &Disk) -> Writes {
        disk.objects.values().fold(0, |known, object| known | self.known_from(object))
    }
}
