//! Routes that only tell.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use serde_json::json;

use crate::report::Reporter;

type Reports = State<Arc<Reporter>>;

pub(super) fn routes() -> Router<Arc<Reporter>> {
    Router::new()
        .route("/api/status", get(async |reporter: Reports| Json(reporter.status().await)))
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
    let peers = status.peers.iter().filter(|peer| !peer.problems.is_empty());
    let peers: Vec<_> = peers.map(|peer| &peer.name).collect();
    let code = if status.healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({ "healthy": status.healthy, "unhealthy_peers": peers })))
}

async fn metrics(reporter: Reports) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], reporter.daemon.metrics.render())
}
