//! Listings and index queries, read a page at a time.

use std::{iter, ops::Bound, sync::Arc};

use fjall::Snapshot;
use futures_util::{StreamExt, TryFutureExt};
use lsm_tree::Guard;

use super::{
    Embedded,
    index::{self, Term, Validity},
    keys,
    pages::{self, Pages},
    record,
    steps::{self, Range, Step},
    tables::Tables,
    view,
};
use crate::{
    clock::now_us,
    object::{Bucket, Name},
    store::{Found, Result, decode},
};

/// An index query. Both ends of its range are included.
pub struct Query {
    pub bucket: Bucket,
    pub over: Over,
    /// The last result of the page before.
    pub after: Option<Hit>,
    pub limit: usize,
}

pub enum Over {
    /// The keys themselves: all, or a range.
    Keys(Option<(Name, Name)>),
    Field {
        field: Name,
        from: Term,
        to: Term,
    },
}

/// Results come in the order of their terms, and then of their keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hit {
    /// `None` where the key is the term.
    pub term: Option<Term>,
    pub key: Name,
}

/// From `start`, or from just past `after` if that is later, to just before `end`.
fn range(start: Vec<u8>, after: Option<Vec<u8>>, end: Vec<u8>) -> Range {
    let past = after.map(|key| [&key[..], &[0]].concat());
    let start = start.max(past.unwrap_or_default()).min(end.clone());
    (Bound::Included(start.into()), Bound::Excluded(end.into()))
}

impl Embedded {
    pub fn query(&self, query: Query) -> Pages<Hit> {
        let Query { bucket, over, after, limit } = query;
        let allow_mult = self.buckets.policy(&bucket).allow_mult;
        let size = |hit: &Hit| match &hit.term {
            Some(Term::Bin(term)) => hit.key.len() + term.len(),
            _ => hit.key.len(),
        };
        match over {
            Over::Keys(bounds) => {
                let prefix = keys::of_bucket(&bucket);
                let key = |key: &[u8]| [&prefix, key].concat();
                let (start, end) = match bounds {
                    Some((from, to)) => (key(&from), [key(&to), vec![0]].concat()),
                    None => (prefix.clone(), keys::past(prefix.clone())),
                };
                let range = range(start, after.map(|hit| key(&hit.key)), end);
                let hits = self.at_one_moment(move |tables, snapshot| {
                    live_keys(tables, snapshot, range, allow_mult)
                });
                let hits = hits.map(|key| key.map(|key| Hit { term: None, key }));
                self.in_pages(hits.take(limit), size)
            }
            Over::Field { field, from, to } => {
                let prefix = |term: &Term| term.prefix(&bucket, &field);
                let after = after.and_then(|hit| Some([&prefix(&hit.term?), &*hit.key].concat()));
                let range = range(prefix(&from), after, keys::past(prefix(&to)));
                let now_us = now_us();
                let entries = self
                    .at_one_moment(|tables, snapshot| steps::over(&tables.index, snapshot, range));
                let hits = entries.map(move |step| {
                    let (entry, validity) = step.into_inner()?;
                    let (term, key) = index::parse_entry(&entry);
                    let holds = decode::<Validity>(&validity)?.holds(allow_mult, now_us);
                    let term = Some(term);
                    Ok(holds.then_some(Hit { term, key }))
                });
                self.in_pages(hits.filter_map(Result::transpose).take(limit), size)
            }
        }
    }

    /// The buckets of one type that hold a value.
    pub fn list_buckets(&self, kind: &[u8]) -> Pages<Name> {
        let (tables, buckets) = (self.tables.clone(), self.buckets.clone());
        let of_kind = steps::with_prefix(&keys::of_kind(kind));
        let used =
            self.at_one_moment(|tables, snapshot| steps::over(&tables.sizes, snapshot, of_kind));
        let names = used.map(move |step| {
            let prefix = step.key()?;
            let bucket = keys::to_object(&prefix).bucket;
            let (range, policy) = (steps::with_prefix(&prefix), buckets.policy(&bucket));
            let all = steps::over(&tables.objects, &tables.disk.db.snapshot(), range);
            let mut live =
                all.filter_map(|step| key_if_live(&tables, step, policy.allow_mult).transpose());
            Ok(live.next().transpose()?.map(|_| bucket.name))
        });
        self.in_pages(names.filter_map(Result::transpose), |name| name.len())
    }

    fn in_pages<T: Send + 'static>(
        &self,
        items: impl Iterator<Item = Result<T>> + Send + 'static,
        size: fn(&T) -> usize,
    ) -> Pages<T> {
        let tables = self.tables.clone();
        async move { pages::of_one_moment(&tables, items, size).await }.try_flatten_stream().boxed()
    }

    /// Opens an iterator between two commits. That blocks, so it is put off until the first step.
    fn at_one_moment<I: Iterator, F: FnOnce(Arc<Tables>, &Snapshot) -> I>(
        &self,
        open: F,
    ) -> impl Iterator<Item = I::Item> + use<I, F> {
        let (tables, log) = (self.tables.clone(), self.log.clone());
        iter::once_with(move || open(tables, &log.snapshot().0)).flatten()
    }
}

fn live_keys(
    tables: Arc<Tables>,
    snapshot: &Snapshot,
    range: Range,
    allow_mult: bool,
) -> impl Iterator<Item = Result<Name>> + use<> {
    // A step gives its key or its record's length, not both, so two iterators go side by side.
    let steps = || steps::over(&tables.objects, snapshot, range.clone());
    let keys = steps().zip(steps()).map(move |(step, twin)| {
        if record::is_surely_live(twin.size()? as usize) {
            return Ok(Some(keys::to_object(&step.key()?).key));
        }
        key_if_live(&tables, step, allow_mult)
    });
    keys.filter_map(Result::transpose)
}

fn key_if_live(tables: &Tables, step: Step, allow_mult: bool) -> Result<Option<Name>> {
    Ok(match tables.load_next(step)? {
        Found::Object(mut object) => {
            object.expire(now_us());
            let is_live = !view::shown(&object, allow_mult).is_empty();
            is_live.then_some(object.id.key)
        }
        Found::Damaged(id) => Some(id.key),
        Found::Missing => None,
    })
}
