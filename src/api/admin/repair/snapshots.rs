//! `dump` and `load`.

use std::{convert::Infallible, io, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::header::CONTENT_TYPE,
    response::IntoResponse,
    routing::{get, post},
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tokio_util::io::StreamReader;

use crate::{
    api::admin::{Answer, ApiError},
    daemon::Daemon,
    dump::{self, DumpError, Loaded},
};

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new().route("/api/dump", get(dump)).route("/api/load", post(load))
}

async fn dump(daemon: State<Arc<Daemon>>) -> Result<impl IntoResponse, ApiError> {
    let bytes = dump::dump(&daemon.local.config, daemon.store.clone()).await?;
    let body = Body::from_stream(bytes.map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

async fn load(State(daemon): State<Arc<Daemon>>, body: Body) -> Answer<Loaded> {
    let (done, outcome) = oneshot::channel();
    // A task of its own, so that the peers are told even if the client hangs up.
    daemon.tasks.clone().spawn(async move { _ = done.send(load_and_tell(&daemon, body).await) });
    match outcome.await.map_err(|_| ApiError::unavailable("the daemon is stopping"))? {
        Ok(loaded) => Ok(Json(loaded)),
        Err(DumpError::Store(error)) => Err(error.into()),
        Err(error) => Err(ApiError::refused(error)),
    }
}

async fn load_and_tell(daemon: &Daemon, body: Body) -> Result<Loaded, DumpError> {
    let mut upload = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let loaded = dump::load(&daemon.local.config, &*daemon.store, &mut upload).await;
    // Loaded objects fire no hook, so only a sync takes them further.
    for peer in daemon.peers.values() {
        peer.owe("a dump was loaded").await?;
    }
    // A client that is still sending would see a broken connection in place of the reason.
    tokio::io::copy(&mut upload, &mut tokio::io::sink()).await.ok();
    loaded
}
