//! `verify` and `sync`.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{Json, Router, extract::State, response::Response, routing::post};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    api::admin::{ApiError, choose_peers, default_timeout, hooks::qualified, json_lines},
    daemon::Daemon,
    object::{Bucket, Site},
    sync::{Progress, Purpose, Report, Terms},
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub peer: Option<Site>,
    pub bucket: Option<Bucket>,
    /// How long to wait for a link that is down.
    #[serde(with = "humantime_serde", default = "default_timeout")]
    pub timeout: Duration,
}

/// One line of the answer. Each peer's lines end with a report or a failure.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum News {
    Progress(Progress),
    Report(Report),
    Failure { peer: Site, error: String },
}

pub(super) fn routes() -> Router<Arc<Daemon>> {
    let route = |purpose| post(move |State(daemon), Json(asked)| compare(daemon, purpose, asked));
    Router::new()
        .route("/api/verify", route(Purpose::Verify))
        .route("/api/sync", route(Purpose::Sync))
}

async fn compare(
    daemon: Arc<Daemon>,
    purpose: Purpose,
    Comparison { peer, bucket, timeout }: Comparison,
) -> Result<Response, ApiError> {
    let peers = choose_peers(&daemon, peer.as_ref())?;
    let bucket = bucket.map(|bucket| qualified(&daemon, bucket)).transpose()?;
    let terms = Terms { purpose, buckets: bucket.clone().map(|bucket| vec![bucket]) };
    Ok(json_lines(async_stream::stream! {
        for peer in peers {
            let (latest, mut progress) = watch::channel(Progress::default());
            let show = |progress| _ = latest.send_replace(progress);
            let mut run = pin!(daemon.sync.run(&peer, &terms, timeout, &show));
            let outcome = loop {
                tokio::select! {
                    outcome = &mut run => break outcome,
                    _ = progress.changed() => {}
                }
                let now = *progress.borrow();
                yield Ok(News::Progress(now));
            };
            let failure = |error| News::Failure { peer: peer.name.clone(), error };
            yield Ok(match (outcome, &bucket) {
                (Ok(Report { buckets: 0, .. }), Some(bucket)) => failure(format!(
                    "{bucket} is hooked neither here nor at {}; check its name, or run `rablctl add-hook`",
                    peer.name
                )),
                (Ok(report), _) => News::Report(report),
                (Err(error), _) => failure(error.to_string()),
            });
        }
    }))
}
