//! What a URL names.

use std::borrow::Cow;

use axum::{http::StatusCode, response::Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use smallvec::SmallVec;

use super::reply::{self, Failure};
use crate::{
    object::{Bucket, Name, ObjectId},
    store::embedded::check_bucket,
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// One node has no quorums, and every write is on disk before its answer, so these change nothing.
pub const QUORUMS: [&str; 7] = ["r", "w", "dw", "rw", "pr", "pw", "node_confirms"];
const INERT: [&str; 7] = [
    "basic_quorum",
    "notfound_ok",
    "sloppy_quorum",
    "n_val",
    "sync_on_write",
    "timeout",
    "deletedvclock",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Root,
    Ping,
    /// Of a bucket type.
    Buckets(Name),
    TypeProps(Name),
    Keys(Bucket),
    Props(Bucket),
    Object(ObjectId),
    /// A field, then one term or the two ends of a range.
    Index(Bucket, Vec<Name>),
}

impl Route {
    pub fn parse(path: &str) -> Result<Self, Failure> {
        let trimmed = path.strip_suffix('/').unwrap_or(path);
        let segments: SmallVec<[&str; 8]> = trimmed.split('/').skip(1).take(9).collect();
        let (kind, rest) = match &segments[..] {
            [] => return Ok(Self::Root),
            ["ping"] => return Ok(Self::Ping),
            ["types", kind, rest @ ..] if !kind.is_empty() => (decode(kind), rest),
            rest => (Cow::from(&b"default"[..]), rest),
        };
        let bucket = |name: &str| {
            let bucket = Bucket::new(&kind, decode(name));
            check_bucket(&bucket).map(|()| bucket)
        };
        Ok(match rest {
            ["buckets", name, "keys", key] => Self::Object(bucket(name)?.key(decode(key))),
            ["buckets", name, "keys"] => Self::Keys(bucket(name)?),
            ["buckets", name, "props"] => Self::Props(bucket(name)?),
            ["buckets", name, "index", query @ ..] if (2..=3).contains(&query.len()) => {
                let query = query.iter().map(|segment| Name::new(decode(segment)));
                Self::Index(bucket(name)?, query.collect())
            }
            ["buckets"] => Self::Buckets(bucket("any")?.kind),
            ["props"] if segments.len() > 1 => Self::TypeProps(bucket("any")?.kind),
            ["buckets", _, "counters" | "datatypes", ..]
            | ["mapred" | "search" | "solr" | "riak" | "stats", ..] => {
                return Err(Failure::new(
                    StatusCode::NOT_IMPLEMENTED,
                    "this store serves Riak's objects, listings, indexes and properties, under /buckets and /types, and nothing else",
                ));
            }
            _ => {
                return Err(Failure::new(
                    StatusCode::NOT_FOUND,
                    "no such path; objects are at /buckets/BUCKET/keys/KEY, with any `/` in a name written as %2F",
                ));
            }
        })
    }

    pub fn methods(&self) -> &'static str {
        match self {
            Self::Object(_) => "GET, HEAD, PUT, POST, DELETE",
            Self::Keys(_) => "GET, HEAD, POST",
            Self::Props(_) => "GET, HEAD, PUT, DELETE",
            _ => "GET, HEAD",
        }
    }

    /// The query parameters that mean something here.
    pub fn parameters(&self) -> &'static [&'static str] {
        match self {
            Self::Object(_) => &["returnbody", "vtag"],
            Self::Keys(_) => &["returnbody", "keys", "props"],
            Self::Props(_) | Self::TypeProps(_) => &["keys", "props"],
            Self::Buckets(_) => &["buckets"],
            Self::Index(..) => {
                &["return_terms", "max_results", "continuation", "stream", "pagination_sort"]
            }
            Self::Root | Self::Ping => &[],
        }
    }
}

/// As in Riak, a `+` in a path is a space.
fn decode(segment: &str) -> Cow<'_, [u8]> {
    if segment.contains('+') {
        percent_decode_str(&segment.replace('+', " ")).collect()
    } else {
        percent_decode_str(segment).into()
    }
}

pub fn encode(name: &[u8]) -> impl std::fmt::Display {
    percent_encode(name, RESERVED)
}

pub fn path_of(ObjectId { bucket, key }: &ObjectId) -> String {
    let path = format!("/buckets/{}/keys/{}", encode(&bucket.name), encode(key));
    if bucket.is_typed() { format!("/types/{}{path}", encode(&bucket.kind)) } else { path }
}

/// Clients read this to learn which of Riak's URL schemes and features the server has.
pub fn resources() -> Response {
    let resources = serde_json::json!({
        "riak_kv_wm_bucket_type": "/types",
        "riak_kv_wm_buckets": "/buckets",
        "riak_kv_wm_index": "/buckets",
        "riak_kv_wm_keylist": "/buckets",
        "riak_kv_wm_object": "/buckets",
        "riak_kv_wm_ping": "/ping",
        "riak_kv_wm_props": "/buckets",
    });
    reply::json(StatusCode::OK, &resources)
}

pub struct Params<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Params<'a> {
    /// Refuses a parameter that would otherwise be ignored.
    pub fn parse(query: Option<&'a str>, known: &[&str]) -> Result<Self, Failure> {
        let pairs: Vec<_> = url::form_urlencoded::parse(query.unwrap_or("").as_bytes()).collect();
        for (name, value) in &pairs {
            if QUORUMS.contains(&&**name) {
                if !is_quorum(value) {
                    return Err(Failure::bad(format!(
                        "{name} must be a number, `one`, `quorum`, `all` or `default`"
                    )));
                }
            } else if !known.contains(&&**name)
                && !INERT.contains(&&**name)
                && (&**name, &**value) != ("asis", "false")
            {
                return Err(Failure::bad(format!(
                    "the parameter {name:?} is not supported here; leave it out"
                )));
            }
        }
        Ok(Self(pairs))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let pair = self.0.iter().find(|(given, _)| given == name);
        pair.map(|(_, value)| &**value)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        match self.get(name) {
            None => Ok(false),
            Some(value) => (value.to_ascii_lowercase().parse())
                .map_err(|_| Failure::bad(format!("{name} must be `true` or `false`"))),
        }
    }
}

pub fn is_quorum(text: &str) -> bool {
    matches!(text, "one" | "quorum" | "all" | "default") || text.parse::<u32>().is_ok()
}
