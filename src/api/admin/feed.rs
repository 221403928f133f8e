//! The change feed over HTTP: JSON lines, or server-sent events for a client that accepts those.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Query, State, rejection::QueryRejection},
    http::{
        HeaderMap, HeaderName, StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    response::{AppendHeaders, IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};

use super::{ApiError, hooks::qualified};
use crate::{
    daemon::Daemon,
    feed::{FeedError, Filter, Framing, Selection, Start, TailRequest},
    object::Bucket,
    store::blocking,
};

pub const TAIL: &str = "/api/tail";
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TailQuery {
    pub since: Option<String>,
    pub snapshot: bool,
    pub follow: Option<bool>,
    pub filter: Option<String>,
    pub bucket: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub heartbeats: bool,
}

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new().route(TAIL, get(tail))
}

async fn tail(
    State(daemon): State<Arc<Daemon>>,
    headers: HeaderMap,
    query: Result<Query<TailQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(query) = query.map_err(ApiError::usage)?;
    let header = |name: &HeaderName| headers.get(name).and_then(|value| value.to_str().ok());
    let (framing, content_type) = match header(&ACCEPT) {
        Some(accepted) if accepted.contains(EVENT_STREAM) => {
            (Framing::ServerSentEvents, EVENT_STREAM)
        }
        _ if query.heartbeats => (Framing::LinesWithHeartbeats, "application/x-ndjson"),
        _ => (Framing::Lines, "application/x-ndjson"),
    };
    // A client of server-sent events repeats its first URL, and adds how far it got.
    let resumed = header(&HeaderName::from_static("last-event-id")).filter(|id| !id.is_empty());
    let start = match (resumed, query.since.as_deref(), query.snapshot) {
        (_, Some(_), true) => return Err(ApiError::usage("give `since` or `snapshot`, not both")),
        (Some(position), ..) | (None, Some(position), false) => position.parse()?,
        (None, None, true) => Start::Snapshot,
        (None, None, false) => Start::Now,
    };
    let follow = query.follow.unwrap_or(true);
    let selection = selection(&daemon, query).await?;
    let tail = daemon.feed.tail(TailRequest { start, selection, follow, framing }).await?;
    let position = tail.position.map(|position| ("rabl-position", position.to_string()));
    let body = Body::from_stream(tail.bytes);
    Ok(([(CONTENT_TYPE, content_type)], AppendHeaders(position), body).into_response())
}

async fn selection(daemon: &Daemon, query: TailQuery) -> Result<Selection, ApiError> {
    let TailQuery { bucket, kind, filter, .. } = query;
    if kind.is_some() && bucket.is_none() {
        return Err(ApiError::usage("give `bucket` with `type`, or filter on `bucket_type`"));
    }
    let bucket = bucket.map(|name| qualified(daemon, Bucket::new(kind.unwrap_or_default(), name)));
    let filter = blocking(move || filter.as_deref().map(str::parse::<Filter>).transpose()).await;
    Ok(Selection {
        bucket: bucket.transpose()?,
        filter: filter.map_err(ApiError::usage)?.map(Arc::new),
        tombstones: false,
    })
}

impl From<FeedError> for ApiError {
    fn from(error: FeedError) -> Self {
        let status = match error {
            FeedError::BadRequest(_) => StatusCode::BAD_REQUEST,
            FeedError::Gone(_) => StatusCode::GONE,
            FeedError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.with_mend())
    }
}
