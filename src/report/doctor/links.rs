//! Judging each link by its status, and by whether a question went there and back.

use super::{Profile, failure};
use crate::{
    feed::{TargetState, TargetStatus},
    finding::Finding,
    peer::{ConsumerState, ProducerState},
    report::{Link, Outlook, SiteAnswer, Status},
};

const MAX_SKEW_SECONDS: f64 = 1.0;

pub(super) fn check(status: &Status, answers: &[SiteAnswer<Profile>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if status.peers.is_empty() {
        let mend = "add [peers.NAME] with that site's brokers, and restart rabld";
        findings.push(Finding::warning("link", "this site has no peers", mend));
    }
    for link in &status.peers {
        let answer = answers.iter().find(|answer| answer.site == link.status.name);
        findings.extend(check_flow(link));
        findings.push(check_round_trip(link, answer.and_then(|answer| answer.error.as_deref())));
        findings.extend(check_clock(link));
    }
    findings.extend(status.targets.iter().map(check_target));
    if status.parked > 0 {
        let detail = format!("{} items could not be applied or sent", status.parked);
        findings.push(Finding::warning(
            "parked",
            detail,
            "see `rablctl parked list`, then retry or discard them",
        ));
    }
    findings
}

fn check_target(target: &TargetStatus) -> Finding {
    let detail = format!("{} is {}", target.name, target.state);
    match (target.state, &target.last_error) {
        (TargetState::Connected, _) => Finding::ok("target", detail),
        (TargetState::Stopped, _) => {
            Finding::warning("target", detail, format!("run `rablctl start {}`", target.name))
        }
        (_, error) => {
            let cause = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            Finding::warning("target", detail + &cause, format!("check {}", target.destination))
        }
    }
}

fn check_flow(link: &Link) -> Vec<Finding> {
    let (status, name) = (&link.status, &link.status.name);
    let problem = |problem: &String| {
        let check = if problem.contains("ACCESS_REFUSED") { "permissions" } else { "link" };
        failure(
            check,
            problem,
            &format!("check both sites' brokers, the network, and rabld at {name}"),
        )
    };
    let mut findings: Vec<_> = status.problems.iter().map(problem).collect();
    let publishes =
        status.producer.as_ref().is_some_and(|producer| producer.state == ProducerState::Connected);
    let consumes =
        status.consumer.as_ref().is_some_and(|consumer| consumer.state == ConsumerState::Consuming);
    let allowed = [(publishes, "publish for"), (consumes, "consume from")];
    let allowed: Vec<_> =
        allowed.iter().filter(|(works, _)| *works).map(|(_, verb)| *verb).collect();
    if !allowed.is_empty() && findings.is_empty() {
        findings.push(Finding::ok(
            "permissions",
            format!("this site may {} {name}", allowed.join(" and ")),
        ));
    }
    if link.is_stopped() {
        let place = if link.is_stopped_here() { "here" } else { "there" };
        let detail = format!("the link with {name} is stopped {place}");
        findings.push(Finding::warning("link", detail, format!("run `rablctl start` {place}")));
    } else if status.problems.is_empty()
        && link.forecast.is_some_and(|forecast| forecast.outlook == Outlook::NotCatchingUp)
    {
        let mend = "raise the link's bandwidth or window, or write less";
        findings.push(Finding::warning("link", format!("{name} is not catching up"), mend));
    }
    if let Some(producer) = status.producer.as_ref().filter(|producer| producer.parked_there > 0) {
        let detail = format!("{name} has parked {} of this site's objects", producer.parked_there);
        findings.push(Finding::warning("parked", detail, "see `rablctl parked list` there"));
    }
    findings
}

fn check_round_trip(link: &Link, error: Option<&str>) -> Finding {
    let name = &link.status.name;
    let Some(error) = error else {
        let trip = link
            .status
            .round_trip_seconds
            .map(|trip| format!("; a heartbeat takes {:.1} ms", trip * 1e3));
        return Finding::ok(
            "round trip",
            format!("{name} answers through the brokers{}", trip.unwrap_or_default()),
        );
    };
    let detail =
        format!("no round trip to {name}, so its hooks and filters are not checked: {error}");
    let mend = "bring the link up, or run `rablctl doctor` there";
    if link.is_stopped() {
        Finding::warning("round trip", detail, mend)
    } else {
        Finding::failure("round trip", detail, mend)
    }
}

fn check_clock(link: &Link) -> Option<Finding> {
    let (name, skew) = (&link.status.name, link.status.clock_skew_seconds?);
    // The estimate can be wrong by half the round trip.
    let allowed = MAX_SKEW_SECONDS + link.status.round_trip_seconds.unwrap_or(0.0) / 2.0;
    let side = if skew < 0.0 { "behind" } else { "ahead of" };
    let detail = format!("{name}'s clock is {:.3} s {side} this site's", skew.abs());
    Some(if skew.abs() <= allowed {
        Finding::ok("clock", detail)
    } else {
        let mend = "run NTP at both sites: nothing is lost, but the faster clock wins conflicts";
        Finding::warning("clock", detail, mend)
    })
}
