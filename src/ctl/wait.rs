//! Waiting for the peers, with a progress bar.

use std::{convert::Infallible, time::Duration};

use indicatif::ProgressBar;
use reqwest::Method;

use super::{Client, Failure, Result, number, overview::outlook, progress_bar, whole_span, word};
use crate::{
    api::admin::links::{Wait, Waited},
    object::Site,
    report::{Forecast, Link, Outlook, Status},
    sync::Progress,
};

/// How much longer than its own time-out the daemon gets to answer.
const MARGIN: Duration = Duration::from_secs(10);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn run(client: &Client, wait: Wait) -> Result {
    let request = client.request(Method::POST, "/api/wait").json(&wait);
    let waited: Waited = tokio::select! {
        waited = client.call(request.timeout(wait.timeout.saturating_add(MARGIN))) => waited?,
        never = show_progress(client, wait.peer.as_ref()) => match never {},
    };
    if client.json || waited.applied {
        client.print(&waited, |waited| match &waited.peers[..] {
            [] => "This site sends to no peer, so there is nothing to wait for.".into(),
            peers => format!("applied at {}", peers.join(", ")),
        })?;
    }
    if waited.applied { Ok(()) } else { Err(Failure::No(waited.problems.join("\n"))) }
}

async fn show_progress(client: &Client, peer: Option<&Site>) -> Infallible {
    let (bar, mut logged_at_start) = (progress_bar(0), None);
    // The bar is a courtesy: if the daemon goes, the wait itself says so.
    while !bar.is_hidden()
        && let Ok(status) = client.get::<Status>("/api/status").await
    {
        let written_since = status
            .changes_logged
            .saturating_sub(*logged_at_start.get_or_insert(status.changes_logged));
        let links =
            status.peers.iter().filter(|link| peer.is_none_or(|peer| *peer == link.status.name));
        let backlogs =
            links.filter_map(|link| Some((link.status.producer.as_ref()?.backlog, link)));
        if let Some((backlog, slowest)) = backlogs.max_by_key(|(backlog, _)| *backlog) {
            draw(&bar, slowest, backlog.saturating_sub(written_since), written_since > 0);
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
    std::future::pending().await
}

fn draw(bar: &ProgressBar, link: &Link, left: u64, writes_go_on: bool) {
    // What only a sync can bring is in no backlog, so the sync's own progress stands in.
    if let Some(Progress { stage, done, total: Some(total) }) = link.sync.filter(|_| left == 0) {
        bar.set_length(total);
        bar.set_position(done);
        return bar.set_message(format!("{}: syncing, {}", link.status.name, word(stage)));
    }
    let (rate, forecast) = (link.recent.sent_per_second, link.forecast);
    let prospect = match forecast {
        // Later writes are not waited for, so the link's own ETA would be too long.
        _ if writes_go_on && rate > 0.0 => format!("done in {}", whole_span(left as f64 / rate)),
        Some(forecast) if forecast.outlook == Outlook::CatchingUp => {
            format!("done in {}", whole_span(forecast.eta_seconds.unwrap_or_default()))
        }
        Some(forecast) => outlook(&Forecast { percent_complete: None, ..forecast }),
        None => String::new(),
    };
    let total = bar.length().unwrap_or(0).max(left);
    bar.set_length(total);
    bar.set_position(total - left);
    bar.set_message(format!("{}: {} left, {prospect}", link.status.name, number(left)));
}
