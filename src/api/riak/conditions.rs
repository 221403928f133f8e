//! Conditional requests, as RFC 9110 orders them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::http::{
    HeaderMap, HeaderName,
    header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE},
};

use super::tokens;
use crate::object::Sibling;

#[derive(Default, PartialEq)]
pub struct Conditions {
    if_match: Option<Vec<String>>,
    if_none_match: Option<Vec<String>>,
    if_modified_since: Option<SystemTime>,
    if_unmodified_since: Option<SystemTime>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Proceed,
    /// The client already has this version. For a write, that is a failure too.
    NotModified,
    Failed,
}

impl Conditions {
    pub fn of_read(headers: &HeaderMap) -> Self {
        Self { if_modified_since: date(headers, IF_MODIFIED_SINCE), ..Self::of_write(headers) }
    }

    pub fn of_write(headers: &HeaderMap) -> Self {
        Self {
            if_match: tags(headers, IF_MATCH),
            if_none_match: tags(headers, IF_NONE_MATCH),
            if_modified_since: None,
            if_unmodified_since: date(headers, IF_UNMODIFIED_SINCE),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `shown` is empty where the key has no value.
    pub fn judge(&self, shown: &[Sibling]) -> Verdict {
        let matches = |tags: &[String]| {
            let etag = tokens::etag(shown);
            !shown.is_empty() && tags.iter().any(|tag| tag == "*" || *tag == etag)
        };
        let changed_since = |time| last_modified(shown) > time;
        let failed = match &self.if_match {
            Some(tags) => !matches(tags),
            None => self.if_unmodified_since.is_some_and(changed_since),
        };
        let not_modified = match &self.if_none_match {
            Some(tags) => matches(tags),
            None => self.if_modified_since.is_some_and(|time| !changed_since(time)),
        };
        match (failed, not_modified) {
            (true, _) => Verdict::Failed,
            (false, true) => Verdict::NotModified,
            (false, false) => Verdict::Proceed,
        }
    }
}

/// In whole seconds, as HTTP has it.
pub fn last_modified(siblings: &[Sibling]) -> SystemTime {
    // The format ends with the year 9999, and a peer's clock may say anything.
    const LAST_SECOND: u64 = 253_402_300_799;
    let time_us = siblings.last().map_or(0, |sibling| sibling.time_us);
    UNIX_EPOCH + Duration::from_secs(LAST_SECOND.min(time_us / 1_000_000))
}

fn tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let mut tags = None;
    for header in headers.get_all(name) {
        let list = String::from_utf8_lossy(header.as_bytes());
        let bare = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
        tags.get_or_insert_with(Vec::new).extend(list.split(',').map(bare));
    }
    tags
}

/// HTTP has a date that does not parse ignored.
fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}
