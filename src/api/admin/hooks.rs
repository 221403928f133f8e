//! Choosing what is replicated.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use serde::{Deserialize, Serialize};

use super::{Answer, ApiError};
use crate::{
    daemon::Daemon,
    object::{Bucket, MAX_NAME_BYTES},
};

#[derive(Serialize, Deserialize)]
pub struct NewHook {
    #[serde(flatten)]
    pub bucket: Bucket,
    /// The risks that the operator agrees to run.
    #[serde(default)]
    pub accept: Vec<String>,
}

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/hooks", get(list))
        .route("/api/hooks/add", post(add))
        .route("/api/hooks/remove", post(remove))
}

/// Checks a bucket that an operator has named, and gives it the store's own name.
pub fn qualified(daemon: &Daemon, bucket: Bucket) -> Result<Bucket, ApiError> {
    check_length("bucket name", &bucket.name).map_err(ApiError::usage)?;
    if bucket.is_typed() {
        check_length("bucket type", &bucket.kind).map_err(ApiError::usage)?;
    }
    Ok(daemon.store.qualify(Bucket::new(bucket.kind, bucket.name)))
}

pub fn check_length(what: &str, name: &[u8]) -> Result<(), String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        length => Err(format!("the {what} has {length} bytes; give one of 1 to {MAX_NAME_BYTES}")),
    }
}

async fn list(daemon: State<Arc<Daemon>>) -> Answer<Vec<Bucket>> {
    Ok(Json(daemon.store.hooks().await?))
}

async fn add(daemon: State<Arc<Daemon>>, Json(hook): Json<NewHook>) -> Answer<Bucket> {
    let bucket = qualified(&daemon, hook.bucket)?;
    daemon.store.hook(&bucket, &hook.accept).await?;
    tracing::info!(%bucket, "hooked by an operator");
    Ok(Json(bucket))
}

async fn remove(daemon: State<Arc<Daemon>>, Json(bucket): Json<Bucket>) -> Answer<Bucket> {
    let bucket = qualified(&daemon, bucket)?;
    daemon.store.unhook(&bucket).await?;
    tracing::info!(%bucket, "unhooked by an operator");
    Ok(Json(bucket))
}
