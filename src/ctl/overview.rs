//! A site's status, in words and tables.

use super::{number, printable, size, span, survey::silence, table, whole_span, word};
use crate::{
    feed::TargetStatus,
    report::{Forecast, Link, Outlook, SiteAnswer, Status},
};

pub(super) fn describe(status: &Status) -> String {
    let mut lines = vec![printable(&format!(
        "{}: {}; {} store, node {}, up {}",
        status.cluster_name,
        if status.healthy { "healthy" } else { "UNHEALTHY" },
        status.store,
        status.node_name,
        whole_span(status.uptime_seconds as f64),
    ))];
    if status.peers.is_empty() {
        lines.push("This site has no peers.".into());
    } else {
        let header = [
            "PEER", "PRODUCER", "CONSUMER", "BACKLOG", "LAG", "OUT/S", "IN/S", "LATENCY", "OUTLOOK",
        ];
        lines.push(table(header, status.peers.iter().map(row)));
    }
    if !status.targets.is_empty() {
        let header = ["TARGET", "STATE", "BACKLOG", "LAG", "DELIVERED", "DESTINATION"];
        lines.push(table(header, status.targets.iter().map(target_row)));
    }
    let problems = status.problems.iter().map(|problem| format!("problem: {problem}"));
    let mut notes: Vec<_> = problems.chain(status.peers.iter().flat_map(notes)).collect();
    notes.extend(status.targets.iter().filter_map(|target| {
        Some(format!("{}: last error: {}", target.name, target.last_error.as_ref()?))
    }));
    if status.parked > 0 {
        notes.push(format!("parked here: {}; see `rablctl parked list`", number(status.parked)));
    }
    if status.conflicts_held > 0 {
        notes.push(format!(
            "conflicts: {}; see `rablctl conflicts list`",
            number(status.conflicts_held)
        ));
    }
    lines.extend(notes.iter().map(|note| printable(note)));
    lines.join("\n")
}

pub(super) fn site(site: &SiteAnswer<Status>) -> String {
    site.answer.as_ref().map_or_else(|| silence(site), describe) + "\n"
}

/// How a link's catching up is going.
pub(super) fn outlook(forecast: &Forecast) -> String {
    let percent =
        forecast.percent_complete.map(|percent| format!("{}% complete, ", percent.floor()));
    let percent = percent.unwrap_or_default();
    let eta = |seconds: Option<f64>| whole_span(seconds.unwrap_or_default());
    match forecast.outlook {
        Outlook::CaughtUp => "caught up".into(),
        Outlook::KeepingUp => "keeping up".into(),
        Outlook::Syncing => "syncing".into(),
        Outlook::Measuring => format!("{percent}measuring"),
        Outlook::NotCatchingUp => format!("{percent}not catching up"),
        Outlook::CatchingUp => {
            format!(
                "{percent}99% in {}, 100% in {}",
                eta(forecast.eta_99_seconds),
                eta(forecast.eta_seconds)
            )
        }
    }
}

fn row(link: &Link) -> [String; 9] {
    let (producer, consumer) = (link.status.producer.as_ref(), link.status.consumer.as_ref());
    let rate = |per_second: f64| number(per_second.ceil() as u64);
    [
        Some(link.status.name.to_string()),
        producer.map(|producer| word(producer.state)),
        consumer.map(|consumer| word(consumer.state)),
        producer.map(|producer| match producer.backlog {
            0 => "0".into(),
            backlog => format!("{} ({})", number(backlog), size(producer.backlog_bytes)),
        }),
        producer.map(|producer| span(producer.lag_seconds)),
        producer.map(|_| rate(link.recent.sent_per_second)),
        consumer.map(|_| rate(link.recent.received_per_second)),
        link.recent.latency_p50_seconds.map(span),
        link.forecast.as_ref().map(outlook),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

fn target_row(target: &TargetStatus) -> [String; 6] {
    [
        target.name.to_string(),
        target.state.to_string(),
        number(target.backlog),
        span(target.lag_seconds),
        number(target.delivered),
        target.destination.clone(),
    ]
}

/// What is worth knowing of a link, short of a problem.
fn notes(link: &Link) -> Vec<String> {
    let status = &link.status;
    let mut notes = Vec::new();
    notes.extend(status.stopped_there.then(|| "the link is stopped there".to_owned()));
    if let Some(producer) = &status.producer {
        notes.extend(producer.bandwidth.map(|rate| format!("limited to {}/s", size(rate))));
        notes.extend(producer.sync_owed.as_ref().map(|reason| format!("a sync is due: {reason}")));
        let parked = Some(producer.parked_there).filter(|count| *count > 0);
        notes.extend(
            parked.map(|count| format!("has parked {} of this site's objects", number(count))),
        );
    }
    notes.extend(link.sync.map(|progress| {
        let total =
            progress.total.map(|total| format!(" {} of {}", number(progress.done), number(total)));
        format!(
            "contents are being compared: {}{}",
            word(progress.stage),
            total.unwrap_or_default()
        )
    }));
    let skew = status.clock_skew_seconds.filter(|skew| skew.abs() >= 1.0);
    notes.extend(skew.map(|skew| {
        let side = if skew < 0.0 { "behind" } else { "ahead" };
        format!("its clock is {} {side}", whole_span(skew.abs().round()))
    }));
    let sending = status.producer.as_ref().and_then(|producer| producer.last_error.as_ref());
    let receiving = status.consumer.as_ref().and_then(|consumer| consumer.last_error.as_ref());
    for (side, error) in
        [("producer", sending), ("consumer", receiving), ("sync", link.sync_error.as_ref())]
    {
        let unsaid =
            error.filter(|error| !status.problems.iter().any(|problem| problem.contains(*error)));
        notes.extend(unsaid.map(|error| format!("the {side}'s last error: {error}")));
    }
    notes.iter().map(|note| format!("{}: {note}", status.name)).collect()
}
