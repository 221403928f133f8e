//! The admin API. `/health` and `/metrics` are open to anyone who can reach it; all else needs the token.

mod error;
pub mod feed;
pub mod hooks;
pub mod links;
pub mod objects;
pub mod parked;
pub mod repair;
mod reports;
mod token;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    http::header::CONTENT_TYPE,
    middleware,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

pub use error::{Answer, ApiError, ErrorBody};
pub use token::token_file;

use super::{dashboard, listener::Listener};
use crate::{daemon::Daemon, object::Site, peer::Peer, report::Reporter};

/// Binds the admin address, and returns the future that serves it until the daemon stops.
pub async fn serve(
    daemon: Arc<Daemon>,
) -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let config = &daemon.local.config;
    let token = token::publish(config)?;
    let listener = Listener::bind(config.admin.listen, config.admin.tls.as_ref()).await?;
    let reporter = Reporter::start(daemon.clone());
    let router = Router::new()
        .merge(links::routes())
        .merge(hooks::routes())
        .merge(objects::routes())
        .merge(parked::routes())
        .merge(repair::routes())
        .merge(feed::routes())
        .with_state(daemon.clone())
        .merge(reports::routes())
        .merge(dashboard::routes())
        .fallback(async || {
            ApiError::not_found("there is no such route; docs/commands.md lists them")
        })
        .layer(middleware::from_fn_with_state(token, token::guard))
        .merge(reports::open_routes())
        .with_state(reporter);
    tracing::info!(address = %listener.address(), "serving the admin API");
    Ok(listener.serve(router, daemon.tasks.stop.clone()))
}

/// The peer of that name, or all of them.
pub fn choose_peers(daemon: &Daemon, name: Option<&Site>) -> Result<Vec<Arc<Peer>>, ApiError> {
    match name {
        Some(name) => Ok(vec![peer_named(daemon, name)?]),
        None => Ok(daemon.peers.values().cloned().collect()),
    }
}

pub fn peer_named(daemon: &Daemon, name: &str) -> Result<Arc<Peer>, ApiError> {
    daemon.peers.get(name).cloned().ok_or_else(|| {
        let known: Vec<_> = daemon.peers.keys().map(Site::as_str).collect();
        ApiError::usage(match &known[..] {
            [] => format!(
                "there is no peer {name:?}; add [peers.NAME] to the config file and restart rabld"
            ),
            known => {
                format!("there is no peer {name:?}; this site's peers are {}", known.join(", "))
            }
        })
    })
}

/// For a request that waits for a link.
fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

/// Answers with one JSON value a line, as they come. An error's line is `{"error": "..."}`.
pub fn json_lines<T: Serialize>(
    items: impl Stream<Item = Result<T, ApiError>> + Send + 'static,
) -> Response {
    let lines = items.map(|item| {
        let line = match item {
            Ok(value) => serde_json::to_string(&value),
            Err(error) => serde_json::to_string(&error.body),
        };
        Ok::<_, Infallible>(line.expect("our answers always serialise") + "\n")
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
