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
    daemon.tasks.clone().spawn(async move { _ = done.send(upload(&daemon, body).await) });
    match outcome.await.map_err(|_| ApiError::unavailable("the daemon is stopping"))? {
        Ok(loaded) => Ok(Json(loaded)),
        Err(DumpError::Store(error)) => Err(error.into()),
        Err(error) => Err(ApiError::refused(error)),
    }
}

async fn upload(daemon: &Daemon, body: Body) -> Result<Loaded, DumpError> {
    let mut dump = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let loaded = daemon.load(&mut dump).await;
    // A client that is still sending would see a broken connection in place of the reason.
    tokio::io::copy(&mut dump, &mut tokio::io::sink()).await.ok();
    loaded
}
