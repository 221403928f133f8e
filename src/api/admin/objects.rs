//! Reading and writing single objects in any kind of store.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE, request::Parts},
    routing::get,
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{
    Answer, ApiError,
    hooks::{check_length, qualified},
};
use crate::{
    daemon::Daemon,
    object::{Bucket, Content, Name, ObjectId},
    report::Version,
};

/// An object's name, as JSON shows it.
#[derive(Serialize, Deserialize)]
pub struct Named {
    #[serde(flatten)]
    pub bucket: Bucket,
    pub key: Name,
}

#[derive(Serialize, Deserialize)]
pub struct Reading {
    #[serde(flatten)]
    pub name: Named,
    #[serde(flatten)]
    pub latest: Version,
    /// Every version, oldest first, if there is more than one.
    pub siblings: Vec<Version>,
}

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new().route("/api/object", get(read).put(write).delete(delete)).route(
        "/api/object/limit",
        get(async |daemon: State<Arc<Daemon>>| Json(daemon.local.config.limits.max_object.0)),
    )
}

impl From<&ObjectId> for Named {
    fn from(id: &ObjectId) -> Self {
        Self { bucket: id.bucket.clone(), key: id.key.clone() }
    }
}

impl Named {
    fn id(&self) -> ObjectId {
        self.bucket.key(&self.key)
    }
}

impl FromRequestParts<Arc<Daemon>> for Named {
    type Rejection = ApiError;

    /// Names are any bytes, which the usual query parser would force into UTF-8.
    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, ApiError> {
        let [kind, bucket, key] = ["type=", "bucket=", "key="].map(|prefix| {
            let mut pairs = parts.uri.query().unwrap_or_default().split('&');
            let text = pairs.find_map(|pair| pair.strip_prefix(prefix)).unwrap_or_default();
            Name::new(percent_decode_str(&text.replace('+', " ")).collect::<Vec<_>>())
        });
        let bucket = qualified(daemon, Bucket::new(kind, bucket))?;
        check_length("key", &key).map_err(ApiError::usage)?;
        Ok(Self { bucket, key })
    }
}

async fn read(daemon: State<Arc<Daemon>>, name: Named) -> Answer<Reading> {
    let siblings = daemon.store.get(name.id()).await?;
    let latest = siblings.iter().filter(|sibling| !sibling.deleted).max();
    let latest =
        latest.ok_or_else(|| ApiError::not_found(format!("{} is not found", name.id())))?;
    let concurrent = siblings.iter().filter(|_| siblings.len() > 1);
    Ok(Json(Reading {
        name,
        latest: latest.into(),
        siblings: concurrent.map(Into::into).collect(),
    }))
}

async fn write(
    daemon: State<Arc<Daemon>>,
    name: Named,
    headers: HeaderMap,
    body: Body,
) -> Answer<Named> {
    let limit = daemon.local.config.limits.max_object;
    let value = to_bytes(body, limit.0 as usize).await.map_err(|_| {
        let problem = format!(
            "the value is cut short or larger than {limit}; send less, or raise limits.max_object"
        );
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    })?;
    let content_type =
        headers.get(CONTENT_TYPE).map_or("application/octet-stream".into(), Name::new);
    let content = Content { content_type, meta: Vec::new(), value };
    daemon.store.put(name.id(), Some(content)).await?;
    Ok(Json(name))
}

async fn delete(daemon: State<Arc<Daemon>>, name: Named) -> Answer<Named> {
    daemon.store.put(name.id(), None).await?;
    Ok(Json(name))
}
