//! An object as a response: one value, a list of siblings, or all of them as multipart.

use std::fmt::Write;

use axum::{
    body::Body,
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{
            ACCEPT, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, LAST_MODIFIED,
            LINK, VARY, X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    conditions::last_modified,
    reply::{self, Failure},
    route, tokens,
};
use crate::{
    clock::random_id,
    object::Sibling,
    store::embedded::{INDEX_HEADER_PREFIX, Value, View},
};

pub static VCLOCK: HeaderName = HeaderName::from_static("x-riak-vclock");
static DELETED: HeaderName = HeaderName::from_static("x-riak-deleted");
const MULTIPART: &str = "multipart/mixed";
const UNTYPED: &str = "application/octet-stream";

/// Whether a header is kept with a value. No other metadata is ever sent as a header.
pub fn is_stored(name: &str) -> bool {
    name.starts_with("x-riak-meta-")
        || name.starts_with(INDEX_HEADER_PREFIX)
        || matches!(name, "content-encoding" | "link")
}

/// Leaves out a value that no header can hold, which only a write by other means can have stored.
pub fn set(headers: &mut HeaderMap, name: HeaderName, value: impl AsRef<[u8]>) {
    if let Ok(value) = HeaderValue::from_bytes(value.as_ref()) {
        headers.insert(name, value);
    }
}

pub fn quoted_etag(siblings: &[Sibling]) -> String {
    format!("\"{}\"", tokens::etag(siblings))
}

/// A deleted key still has a version, for the next write to supersede.
pub fn absent(view: &View) -> Response {
    let mut response = Response::from(Failure::not_found());
    if !view.object.siblings.is_empty() {
        set(response.headers_mut(), VCLOCK.clone(), tokens::vclock(&view.object));
        set(response.headers_mut(), DELETED.clone(), "true");
    }
    response
}

pub fn present(view: &View, shown: &[Sibling], request: &HeaderMap) -> Response {
    let mut headers = HeaderMap::with_capacity(12);
    let (status, parts) = match shown {
        [sibling] => {
            describe(view, sibling, &mut headers);
            (StatusCode::OK, vec![view.value(sibling)])
        }
        _ => {
            headers.insert(VARY, HeaderValue::from_static("Accept"));
            let (content_type, parts) = if prefers_multipart(request) {
                multipart(view, shown)
            } else {
                let vtags: String = shown.chunks(1).map(|one| tokens::etag(one) + "\n").collect();
                (reply::TEXT.into(), vec![text(format!("Siblings:\n{vtags}"))])
            };
            set(&mut headers, CONTENT_TYPE, content_type);
            set(&mut headers, LAST_MODIFIED, httpdate::fmt_http_date(last_modified(shown)));
            (StatusCode::MULTIPLE_CHOICES, parts)
        }
    };
    set(&mut headers, VCLOCK.clone(), tokens::vclock(&view.object));
    set(&mut headers, ETAG, quoted_etag(shown));
    // Opened in a browser, stored HTML runs no script, loads nothing and has no origin.
    let inert = HeaderValue::from_static("sandbox; default-src 'none'");
    headers.insert(CONTENT_SECURITY_POLICY, inert);
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let (bytes, body) = concatenate(parts);
    headers.insert(CONTENT_LENGTH, bytes.into());
    let mut response = reply::empty(status).map(|_| body);
    *response.headers_mut() = headers;
    response
}

fn content_type(sibling: &Sibling) -> &[u8] {
    match &*sibling.content.content_type {
        [] => UNTYPED.as_bytes(),
        given => given,
    }
}

fn describe(view: &View, sibling: &Sibling, headers: &mut HeaderMap) {
    set(headers, CONTENT_TYPE, content_type(sibling));
    for (name, value) in view.meta(sibling) {
        if let Ok(name) = HeaderName::from_bytes(name)
            && is_stored(name.as_str())
        {
            set(headers, name, value);
        }
    }
    let up = format!("</buckets/{}>; rel=\"up\"", route::encode(&view.object.id.bucket.name));
    // A client may have written back the link that it was given.
    match headers.get(LINK).map(HeaderValue::as_bytes) {
        None => set(headers, LINK, up),
        Some(links) if String::from_utf8_lossy(links).contains(&up) => {}
        Some(links) => {
            let links = [links, b", ", up.as_bytes()].concat();
            set(headers, LINK, links);
        }
    }
    let modified = last_modified(std::slice::from_ref(sibling));
    set(headers, LAST_MODIFIED, httpdate::fmt_http_date(modified));
    if sibling.deleted {
        set(headers, DELETED.clone(), "true");
    }
}

fn multipart(view: &View, siblings: &[Sibling]) -> (String, Vec<Value>) {
    let boundary = new_boundary();
    let mut parts = Vec::new();
    for sibling in siblings {
        let mut headers = HeaderMap::new();
        describe(view, sibling, &mut headers);
        set(&mut headers, ETAG, tokens::etag(std::slice::from_ref(sibling)));
        let mut head = format!("\r\n--{boundary}\r\n").into_bytes();
        for (name, value) in &headers {
            head.extend([title_case(name).as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        parts.extend([text(head), view.value(sibling)]);
    }
    parts.push(text(format!("\r\n--{boundary}--\r\n")));
    (format!("{MULTIPART}; boundary={boundary}"), parts)
}

/// Unguessable, so that no stored value can hold it.
pub fn new_boundary() -> String {
    format!("{:016x}{:016x}", random_id(), random_id())
}

/// Riak's clients parse a part's headers themselves, and some mind the case.
fn title_case(name: &HeaderName) -> String {
    let mut titled = String::new();
    for word in name.as_str().split_inclusive('-') {
        let (first, rest) = word.split_at(1);
        write!(titled, "{}{rest}", first.to_ascii_uppercase()).expect("a string takes any text");
    }
    titled
}

fn text(text: impl Into<Bytes>) -> Value {
    Value::Whole(text.into())
}

fn concatenate(parts: Vec<Value>) -> (usize, Body) {
    if let [Value::Whole(bytes)] = &parts[..] {
        return (bytes.len(), bytes.clone().into());
    }
    let streams = parts.into_iter().map(|part| match part {
        Value::Whole(bytes) => (bytes.len(), stream::iter([Ok(bytes)]).boxed()),
        Value::Pieces { bytes, pieces } => (bytes, pieces),
    });
    let (sizes, streams): (Vec<usize>, Vec<_>) = streams.unzip();
    (sizes.iter().sum(), Body::from_stream(stream::iter(streams).flatten()))
}

pub fn check_acceptable(shown: &[Sibling], request: &HeaderMap) -> Result<(), Failure> {
    let offered = match shown {
        [sibling] => &[content_type(sibling)][..],
        _ => &[reply::TEXT.as_bytes(), MULTIPART.as_bytes()],
    };
    if offered.iter().any(|offer| quality(request, offer) > 0.0) {
        return Ok(());
    }
    let offered = offered.join(&b" or "[..]);
    Err(Failure::new(
        StatusCode::NOT_ACCEPTABLE,
        format!("this key comes as {}; add that to Accept", String::from_utf8_lossy(&offered)),
    ))
}

fn prefers_multipart(request: &HeaderMap) -> bool {
    let named = |media: &str| ranges(request).any(|(range, _)| range.eq_ignore_ascii_case(media));
    let rank = |media: &str| (quality(request, media.as_bytes()), named(media));
    rank(MULTIPART) > rank(reply::TEXT)
}

/// The media ranges of a request's Accept header, each with its weight.
fn ranges(request: &HeaderMap) -> impl Iterator<Item = (&str, f32)> {
    let lists = request.get_all(ACCEPT).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).filter_map(|item| {
        let mut fields = item.split(';').map(str::trim);
        let range = fields.next().filter(|range| !range.is_empty())?;
        let weight = fields.find_map(|field| field.strip_prefix("q=")?.parse().ok());
        Some((range, weight.unwrap_or(1.0)))
    })
}

/// The weight of the most specific range that matches.
fn quality(request: &HeaderMap, content_type: &[u8]) -> f32 {
    if ranges(request).next().is_none() {
        return 1.0;
    }
    let content_type = String::from_utf8_lossy(content_type);
    let media = content_type.split(';').next().unwrap_or("").trim();
    let family = media.split('/').next().unwrap_or("");
    let matching = ranges(request).filter_map(|(range, weight)| match range.strip_suffix("/*") {
        Some("*") => Some((0, weight)),
        Some(wanted) => wanted.eq_ignore_ascii_case(family).then_some((1, weight)),
        None => range.eq_ignore_ascii_case(media).then_some((2, weight)),
    });
    let closest = matching.max_by_key(|(closeness, _)| *closeness);
    closest.map_or(0.0, |(_, weight)| weight)
}
