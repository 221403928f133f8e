//! Key listings, bucket listings and index queries. All are sent as they are read.

use async_stream::try_stream;
use axum::{
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    Api, render,
    reply::{self, Failure, JSON, Reply},
    route::Params,
    tokens,
};
use crate::{
    object::{Bucket, MAX_NAME_BYTES, Name},
    store::{
        StoreError,
        embedded::{BadTerm, Hit, Over, Pages, Query, Term},
    },
};

/// How the pages of a listing are put together.
enum Framing {
    /// One JSON object.
    Whole,
    /// A JSON object for each page, and an empty one last.
    Objects,
    /// A part for each page, between these boundaries.
    Multipart(String),
}

struct Listing {
    /// The JSON field that holds the items.
    field: &'static str,
    framing: Framing,
    with_terms: bool,
    /// The most results to send, and the subject of the continuation that follows that many.
    paging: Option<(usize, u64)>,
}

impl Api {
    pub(super) async fn list_keys(&self, bucket: Bucket, params: &Params<'_>) -> Reply {
        if params.flag("props")? {
            return Err(Failure::bad("a bucket's properties are at /buckets/BUCKET/props"));
        }
        let listing = Listing::of_names("keys", params)?;
        let query = Query { bucket, over: Over::Keys(None), after: None, limit: usize::MAX };
        listing.send(self.store.query(query)).await
    }

    pub(super) async fn list_buckets(&self, kind: &[u8], params: &Params<'_>) -> Reply {
        let listing = Listing::of_names("buckets", params)?;
        let hits =
            |names: Vec<Name>| names.into_iter().map(|key| Hit { term: None, key }).collect();
        listing.send(self.store.list_buckets(kind).map_ok(hits).boxed()).await
    }

    /// `path` is a field, then one term or the two ends of a range.
    pub(super) async fn query(&self, bucket: Bucket, path: &[Name], params: &Params<'_>) -> Reply {
        let field = Name::new(path[0].to_ascii_lowercase());
        let (from, to) = (&path[1], &path[path.len() - 1]);
        let over = match &*field {
            b"$bucket" => Over::Keys(None),
            b"$key" => Over::Keys(Some((from.clone(), to.clone()))),
            _ => Over::Field {
                from: term(&field, from)?,
                to: term(&field, to)?,
                field: field.clone(),
            },
        };
        if from.len().max(to.len()) > MAX_NAME_BYTES {
            return Err(too_long());
        }
        let limit = params.get("max_results").map(|limit| {
            let limit = limit.parse().ok().filter(|&limit: &usize| limit > 0);
            limit.ok_or_else(|| Failure::bad("max_results must be a number above zero"))
        });
        let (limit, subject) = (limit.transpose()?, bucket.key(&field).digest());
        let after = params.get("continuation");
        let after = after.map(|token| tokens::parse_continuation(subject, &field, token));
        // Riak gives terms only for a range of a field.
        let with_terms =
            params.flag("return_terms")? && path.len() == 3 && !field.starts_with(b"$");
        let listing = Listing {
            field: if with_terms { "results" } else { "keys" },
            framing: match params.flag("stream")? {
                true => Framing::Multipart(render::new_boundary()),
                false => Framing::Whole,
            },
            with_terms,
            paging: limit.map(|limit| (limit, subject)),
        };
        let query =
            Query { bucket, over, after: after.transpose()?, limit: limit.unwrap_or(usize::MAX) };
        listing.send(self.store.query(query)).await
    }
}

fn term(field: &Name, text: &Name) -> Result<Term, Failure> {
    Term::parse(field, text).map_err(|problem| match problem {
        BadTerm::UnknownType => {
            Failure::bad(format!("Invalid query: {{unknown_field_type,<<\"{field}\">>}}"))
        }
        BadTerm::NotAnInteger => Failure::bad(format!(
            "Invalid query: {{field_parsing_failed,{{<<\"{field}\">>,<<\"{text}\">>}}}}"
        )),
        BadTerm::TooLong => too_long(),
    })
}

fn too_long() -> Failure {
    Failure::bad(format!("an index's name and terms may have {MAX_NAME_BYTES} bytes each"))
}

impl Listing {
    fn of_names(field: &'static str, params: &Params) -> Result<Self, Failure> {
        let framing = match params.get(field) {
            Some("true") => Framing::Whole,
            Some("stream") => Framing::Objects,
            _ => {
                return Err(Failure::bad(format!(
                    "to list them, add ?{field}=true or ?{field}=stream"
                )));
            }
        };
        Ok(Self { field, framing, with_terms: false, paging: None })
    }

    async fn send(self, mut pages: Pages<Hit>) -> Reply {
        // Once the status is sent, a failure can only cut the body short.
        let first = pages.try_next().await?;
        let pages = stream::iter(first.map(Ok)).chain(pages).boxed();
        let mut response = reply::with_body(StatusCode::OK, JSON, ());
        if let Framing::Multipart(boundary) = &self.framing {
            let content_type = format!("multipart/mixed;boundary={boundary}");
            render::set(response.headers_mut(), CONTENT_TYPE, content_type);
        }
        Ok(response.map(|_| Body::from_stream(self.chunks(pages))))
    }

    fn chunks(self, mut pages: Pages<Hit>) -> impl Stream<Item = Result<String, StoreError>> {
        try_stream! {
            let (mut count, mut last) = (0, None);
            while let Some(mut page) = pages.try_next().await? {
                yield self.page(&page, count == 0);
                count += page.len();
                last = page.pop();
            }
            let full = self.paging.filter(|(limit, _)| count == *limit).zip(last);
            let continuation = full.map(|((_, subject), last)| tokens::continuation(subject, &last));
            yield self.ending(count == 0, continuation);
        }
    }

    fn page(&self, hits: &[Hit], is_first: bool) -> String {
        let item = |hit: &Hit| match hit.term.as_ref().filter(|_| self.with_terms) {
            Some(Term::Int(number)) => json!({ number.to_string(): hit.key }),
            Some(Term::Bin(bytes)) => json!({ bytes.to_text(): hit.key }),
            None => json!(hit.key),
        };
        let items: Vec<String> = hits.iter().map(|hit| item(hit).to_string()).collect();
        let (field, items) = (self.field, items.join(","));
        match &self.framing {
            Framing::Whole if is_first => format!("{{\"{field}\":[{items}"),
            Framing::Whole => format!(",{items}"),
            Framing::Objects => format!("{{\"{field}\":[{items}]}}"),
            Framing::Multipart(boundary) => part(boundary, &format!("{{\"{field}\":[{items}]}}")),
        }
    }

    fn ending(&self, is_empty: bool, continuation: Option<String>) -> String {
        let continuation = continuation.map(|token| format!("\"continuation\":\"{token}\""));
        match (&self.framing, continuation) {
            (Framing::Whole, Some(continuation)) => format!("],{continuation}}}"),
            (Framing::Whole, None) if !is_empty => "]}".into(),
            (Framing::Whole | Framing::Objects, _) => format!("{{\"{}\":[]}}", self.field),
            (Framing::Multipart(boundary), continuation) => {
                let last = continuation.map(|field| part(boundary, &format!("{{{field}}}")));
                format!("{}\r\n--{boundary}--\r\n", last.unwrap_or_default())
            }
        }
    }
}

fn part(boundary: &str, json: &str) -> String {
    format!("\r\n--{boundary}\r\nContent-Type: {JSON}\r\n\r\n{json}")
}
