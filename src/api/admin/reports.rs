//! Routes that only tell.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::StreamExt;
use serde_json::json;

use super::{Answer, ApiError, hooks::qualified, json_lines};
use crate::{
    object::Bucket,
    report::{Count, Reporter},
};

type Reports = State<Arc<Reporter>>;

pub(super) fn routes() -> Router<Arc<Reporter>> {
    Router::new()
        .route("/api/status", get(async |reporter: Reports| Json(reporter.status().await)))
        .route("/api/status/all", get(status_everywhere))
        .route("/api/history", get(async |reporter: Reports| Json(reporter.history())))
        .route("/api/count", post(count))
        .route("/api/count/all", post(count_everywhere))
        .route(
            "/api/doctor",
            post(async |State(reporter): Reports| Json(reporter.diagnose().await)),
        )
        .route("/api/stats", get(async |reporter: Reports| Json(reporter.stats().await)))
        .route(
            "/api/config",
            get(async |reporter: Reports| Json(reporter.daemon.local.config.clone())),
        )
}

pub(super) fn open_routes() -> Router<Arc<Reporter>> {
    Router::new().route("/health", get(health)).route("/metrics", get(metrics))
}

/// Anyone may ask, so it names what is unwell and leaves the reasons to `status`.
async fn health(reporter: Reports) -> impl IntoResponse {
    let status = reporter.status().await;
    let peers = status.peers.iter().filter(|link| !link.status.problems.is_empty());
    let peers: Vec<_> = peers.map(|link| &link.status.name).collect();
    let code = if status.healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (
        code,
        Json(
            json!({ "healthy": status.healthy, "store_healthy": status.store_healthy, "unhealthy_peers": peers }),
        ),
    )
}

async fn metrics(reporter: Reports) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], reporter.metrics().await)
}

async fn status_everywhere(State(reporter): Reports) -> Response {
    json_lines(reporter.status_everywhere().map(Ok))
}

async fn count(reporter: Reports, Json(bucket): Json<Bucket>) -> Answer<Count> {
    Ok(Json(reporter.count(&qualified(&reporter.daemon, bucket)?).await?))
}

async fn count_everywhere(
    State(reporter): Reports,
    Json(bucket): Json<Bucket>,
) -> Result<Response, ApiError> {
    let bucket = qualified(&reporter.daemon, bucket)?;
    Ok(json_lines(reporter.count_everywhere(bucket).map(Ok)))
}
