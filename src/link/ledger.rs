//! What a link remembers across restarts. It is stored as one record, so the cursor never passes
//! an entry without the debt that the entry caused.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::object::{Bucket, History, KeyFilter, Position, Site};

const MAX_WITNESSED_NODES: usize = 1024;
const MAX_WITNESSED_EPOCHS: usize = 16;
const MAX_OWED_BUCKETS: usize = 256;

/// A sync that must run before the peer can be said to have everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Debt {
    /// Rises with each cause, so that a sync does not repay what arose after it began.
    pub generation: u64,
    /// `None` is every bucket.
    pub buckets: Option<BTreeSet<Bucket>>,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub cursor: u64,
    pub paused: bool,
    /// The limit that an operator set while running, and the configured one that it replaced.
    pub bandwidth: Option<(Option<u64>, Option<u64>)>,
    filter: KeyFilter,
    debt: Option<Debt>,
    generation: u64,
    repaid: u64,
    /// The furthest that each of the peer's logs is known to have come, in each epoch.
    witnessed: BTreeMap<Site, Vec<Position>>,
}

impl Ledger {
    /// For a peer that is new to a log whose head is `head`.
    pub fn new(head: u64, filter: &KeyFilter) -> Self {
        let mut ledger = Self { cursor: head, filter: filter.clone(), ..Self::default() };
        if head > 0 {
            ledger.owe(None, "the peer is new");
        }
        ledger
    }

    /// A changed filter may let through what the cursor has already passed.
    pub fn set_filter(&mut self, filter: &KeyFilter) {
        if self.filter != *filter {
            self.filter = filter.clone();
            self.owe(None, "the peer's filter changed");
        }
    }

    pub fn debt(&self) -> Option<&Debt> {
        self.debt.as_ref()
    }

    pub fn has_repaid(&self, debt: &Debt) -> bool {
        self.repaid >= debt.generation
    }

    pub fn owe(&mut self, bucket: Option<Bucket>, reason: &str) {
        self.generation += 1;
        let earlier = self.debt.take();
        let reason = match &earlier {
            Some(debt) if debt.buckets.is_none() && bucket.is_some() => debt.reason.clone(),
            _ => reason.to_owned(),
        };
        let owed = earlier.map_or(Some(BTreeSet::new()), |debt| debt.buckets);
        let buckets = owed.zip(bucket).map(|(mut owed, bucket)| {
            owed.insert(bucket);
            owed
        });
        let buckets = buckets.filter(|buckets| buckets.len() <= MAX_OWED_BUCKETS);
        self.debt = Some(Debt { generation: self.generation, buckets, reason });
    }

    pub fn repay(&mut self, debt: &Debt) {
        self.repaid = self.repaid.max(debt.generation);
        self.debt.take_if(|owed| owed.generation <= debt.generation);
    }

    /// Notes a position that one of the peer's daemons has named, and says whether it is news.
    pub fn witness(&mut self, node: &Site, position: Position) -> bool {
        if self.witnessed.len() >= MAX_WITNESSED_NODES && !self.witnessed.contains_key(node) {
            return false;
        }
        let positions = self.witnessed.entry(node.clone()).or_default();
        match positions
            .iter_mut()
            .find(|known| (known.log, known.epoch) == (position.log, position.epoch))
        {
            Some(known) if known.offset >= position.offset => return false,
            Some(known) => known.offset = position.offset,
            None => {
                positions.truncate(MAX_WITNESSED_EPOCHS);
                positions.push(position);
            }
        }
        true
    }

    /// Holds what a daemon was seen to have against the history it now tells. If it has lost any
    /// of that, it lacks writes that we counted as delivered, and perhaps some of its own.
    pub fn check(&mut self, node: &Site, history: &History) {
        let Some(positions) = self.witnessed.get_mut(node) else {
            return;
        };
        let lost = positions.iter().any(|position| !history.contains(*position));
        let current = history.position(0);
        positions.retain(|position| (position.log, position.epoch) == (current.log, current.epoch));
        if lost {
            self.owe(None, "the peer was emptied or restored from a backup");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Epoch;

    #[test]
    fn a_restart_owes_nothing_and_a_restore_owes_one_sync() {
        let node = Site::from("main");
        let first = History { log: 1, epochs: vec![Epoch { id: 1, start: 0 }] };
        for (resumed_at, owed) in [(400, false), (200, true)] {
            let mut ledger = Ledger::default();
            ledger.witness(&node, first.position(400));
            let second = History {
                log: 1,
                epochs: vec![first.epochs[0], Epoch { id: 2, start: resumed_at }],
            };
            ledger.witness(&node, second.position(500));
            ledger.check(&node, &second);
            ledger.check(&node, &second);
            assert_eq!(ledger.debt().map(|debt| debt.generation), owed.then_some(1));
        }
    }

    #[test]
    fn a_sync_does_not_repay_what_arose_while_it_ran() {
        let mut ledger = Ledger::default();
        ledger.owe(Some(Bucket::untyped("a")), "hooked");
        let begun = ledger.debt().unwrap().clone();
        ledger.owe(Some(Bucket::untyped("b")), "hooked");
        ledger.repay(&begun);
        assert!(ledger.has_repaid(&begun));
        assert!(ledger.debt().unwrap().buckets.as_ref().unwrap().contains(&Bucket::untyped("b")));
    }
}
