//! Merging two copies of an object.
//!
//! `merge` is commutative, associative and idempotent, so sites converge whatever the order of
//! arrival and however often a copy arrives. It keeps every concurrent sibling and reads no bucket
//! property: dropping a loser here would make the result depend on that order.
//!
//! A sibling without a dot follows Riak's rule instead: it goes only when the other copy's whole
//! clock descends from its own. That rule is not associative, and only Riak's objects meet it.

use std::collections::HashSet;

use super::{Clock, Dot, Object, Sibling};

impl Object {
    /// Folds in another copy of the same key, and says whether this one changed.
    pub fn merge(&mut self, other: Self) -> bool {
        if self.siblings.is_empty() && self.clock.entries().is_empty() {
            let changed = *self != other;
            *self = other;
            self.siblings.sort_unstable();
            return changed;
        }
        let mut siblings: Vec<Sibling> =
            survivors(self, &other).chain(survivors(&other, self)).cloned().collect();
        // Copies of one write differ if one has expired. The tombstone sorts first, and stays.
        siblings.sort_unstable_by(|a, b| (&a.dot, b.deleted, b).cmp(&(&b.dot, a.deleted, a)));
        siblings.dedup_by(|a, b| if a.dot.is_some() { a.dot == b.dot } else { a == b });
        siblings.sort_unstable();
        let mut clock: Clock = other.clock;
        clock.join(&self.clock);

        let changed = clock != self.clock || siblings != self.siblings;
        (self.clock, self.siblings) = (clock, siblings);
        changed
    }

    /// The writes that a one-winner view hides now, and did not hide when it held `before`.
    /// One that says the same as the winner loses nothing, and is left out.
    pub fn new_losers<'a>(&'a self, before: &'a [Sibling]) -> impl Iterator<Item = &'a Sibling> {
        let (winner, old_winner) = (self.winner(), before.iter().max());
        let same = |a: &Sibling, b: &Sibling| a.deleted == b.deleted && a.content == b.content;
        self.siblings.iter().filter(move |sibling| {
            let was_hidden =
                before.contains(sibling) && old_winner.is_some_and(|old| !same(old, sibling));
            !was_hidden && winner.is_some_and(|winner| !same(winner, sibling))
        })
    }
}

/// The siblings of `copy` that `other` has not overwritten.
fn survivors<'a>(copy: &'a Object, other: &'a Object) -> impl Iterator<Item = &'a Sibling> {
    let held: HashSet<&Dot> =
        other.siblings.iter().filter_map(|sibling| sibling.dot.as_ref()).collect();
    let outdated = other.clock.descends(&copy.clock) && !copy.clock.descends(&other.clock);
    copy.siblings.iter().filter(move |sibling| match &sibling.dot {
        Some(dot) => held.contains(dot) || !other.clock.covers(dot),
        None => !outdated,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::object::{Object, histories::*};

    fn merged(a: &Object, b: &Object) -> Object {
        let mut result = a.clone();
        assert_eq!(
            result.merge(b.clone()),
            result != *a,
            "merge reports whether it changed anything"
        );
        result
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn merge_is_commutative([a, b, _] in replicas()) {
            prop_assert_eq!(merged(&a, &b), merged(&b, &a));
        }

        #[test]
        fn merge_is_associative([a, b, c] in replicas()) {
            prop_assert_eq!(merged(&merged(&a, &b), &c), merged(&a, &merged(&b, &c)));
        }

        #[test]
        fn merge_is_idempotent([a, b, _] in replicas()) {
            prop_assert_eq!(&merged(&a, &a), &a);
            let both = merged(&a, &b);
            prop_assert_eq!(merged(&both, &b), both);
        }

        #[test]
        fn expiry_leaves_the_digest_alone([a, _, _] in replicas()) {
            let mut expired = a.clone();
            expired.expire(u64::MAX);
            prop_assert_eq!(expired.digest(), a.digest());
            prop_assert_eq!(merged(&a, &expired), expired);
        }
    }

    #[test]
    fn concurrent_writes_both_stay_and_the_earlier_loses_once() {
        let (london, paris) =
            (written(&blank(), "london", "tea", 1), written(&blank(), "paris", "wine", 2));
        let both = merged(&london, &paris);
        assert_eq!(values(&both.siblings), ["tea", "wine"]);
        assert_eq!(values(both.winner()), ["wine"]);
        assert_eq!(values(both.new_losers(&london.siblings)), ["tea"]);
        assert_eq!(values(both.new_losers(&paris.siblings)), ["tea"]);
        assert_eq!(both.new_losers(&both.siblings).count(), 0);
    }

    #[test]
    fn a_later_write_supersedes_what_it_saw_even_with_an_earlier_time() {
        let first = written(&blank(), "london", "old", 9);
        let second = written(&first, "paris", "new", 1);
        assert_eq!(values(&merged(&first, &second).siblings), ["new"]);
    }

    #[test]
    fn siblings_without_dots_go_only_to_a_descendant() {
        let undotted = |mut object: Object| {
            object.siblings.iter_mut().for_each(|sibling| sibling.dot = None);
            object
        };
        let first = undotted(written(&blank(), "london", "old", 1));
        let second = undotted(written(&first, "london", "new", 2));
        let rival = undotted(written(&blank(), "paris", "rival", 3));
        assert_eq!(merged(&first, &first), first);
        assert_eq!(values(&merged(&first, &second).siblings), ["new"]);
        assert_eq!(values(&merged(&second, &rival).siblings), ["new", "rival"]);
    }
}
