//! How a link stands, judged by what the peer has applied and not by a socket being open.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Peer, State};
use crate::{
    clock::{now_us, steady_us},
    config::Direction,
    link::SILENT_AFTER_US,
    object::Site,
    store::{Tally, blocking, log::Backlog},
};

const STALLED_AFTER_US: u64 = 20_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    pub name: Site,
    pub direction: Direction,
    /// `None` if we do not send to it.
    pub producer: Option<ProducerStatus>,
    /// `None` if we do not receive from it.
    pub consumer: Option<ConsumerStatus>,
    /// It has lately shown that it hears us.
    pub reachable: bool,
    /// Its operator has stopped the link.
    pub stopped_there: bool,
    pub last_heard_seconds: Option<f64>,
    pub round_trip_seconds: Option<f64>,
    /// Its clock less ours.
    pub clock_skew_seconds: Option<f64>,
    /// Why replication is not flowing, unless an operator stopped it. Empty when healthy.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProducerState {
    Connected,
    Blocked,
    Disconnected,
    Stopped,
    Refused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProducerStatus {
    pub state: ProducerState,
    pub broker: Option<String>,
    /// Changes that the peer has not applied, and their size.
    pub backlog: u64,
    pub backlog_bytes: u64,
    /// The age of the oldest of them.
    pub lag_seconds: f64,
    pub in_flight_bytes: u64,
    /// The limit in bytes a second.
    pub bandwidth: Option<u64>,
    /// Why a sync must run before the peer has everything.
    pub sync_owed: Option<String>,
    /// How many of our objects the peer has parked.
    pub parked_there: u64,
    /// How many are parked here, because they were damaged before they could be sent.
    #[serde(default)]
    pub parked_unsent: u64,
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConsumerState {
    Consuming,
    Disconnected,
    Stopped,
    Refused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub state: ConsumerState,
    /// How many of the peer's brokers are being consumed from, of how many.
    pub brokers_up: usize,
    pub brokers: usize,
    pub parked: Tally,
    pub last_error: Option<String>,
}

impl PeerStatus {
    /// How many items are parked here for this link.
    pub fn parked(&self) -> u64 {
        let received =
            self.consumer.iter().map(|consumer| consumer.parked.messages + consumer.parked.objects);
        received.chain(self.producer.iter().map(|producer| producer.parked_unsent)).sum()
    }
}

impl Peer {
    pub async fn status(self: &Arc<Self>) -> PeerStatus {
        let backlog = self.backlog().await;
        let parked = self.local.parking.tally(&self.name);
        let (state, steady_us) = (self.state.lock(), steady_us());
        let nodes = || state.presence.nodes().values();
        let mut alive = state.presence.alive(steady_us).peekable();
        let reachable = alive.peek().is_some();
        let mut status = PeerStatus {
            name: self.name.clone(),
            direction: self.config.direction,
            producer: self
                .config
                .direction
                .sends()
                .then(|| self.producer_status(&state, backlog, steady_us)),
            consumer: self
                .config
                .direction
                .receives()
                .then(|| self.consumer_status(&state, parked, steady_us)),
            reachable,
            stopped_there: reachable && alive.all(|(_, node)| node.heartbeat.paused),
            last_heard_seconds: nodes()
                .map(|node| steady_us.saturating_sub(node.heard_us))
                .min()
                .map(seconds),
            round_trip_seconds: nodes()
                .filter_map(|node| node.round_trip_and_skew_us())
                .min()
                .map(|(trip, _)| seconds(trip)),
            clock_skew_seconds: state.skew_us().map(|skew_us| skew_us as f64 / 1e6),
            problems: Vec::new(),
        };
        if !state.ledger.paused {
            status.problems = self.problems(&state, &status, steady_us);
        }
        status
    }

    pub(super) async fn backlog(&self) -> Backlog {
        let (log, cursor) = (self.local.log.clone(), self.state.lock().sender.cursor());
        if !self.config.direction.sends() || log.extent().head.last_for_peers <= cursor {
            return Backlog::default();
        }
        blocking(move || log.backlog(cursor)).await.unwrap_or_else(|error| {
            self.state.lock().read_error = Some(error.to_string());
            Backlog::default()
        })
    }

    fn producer_status(&self, state: &State, backlog: Backlog, steady_us: u64) -> ProducerStatus {
        let route = &state.routes[0];
        ProducerStatus {
            state: match &route.open {
                _ if state.ledger.paused => ProducerState::Stopped,
                _ if !state.is_running(steady_us) => ProducerState::Refused,
                None => ProducerState::Disconnected,
                Some(_) if route.is_blocked() => ProducerState::Blocked,
                Some(_) => ProducerState::Connected,
            },
            broker: route.open.as_ref().map(|route| route.connection.broker.clone()),
            backlog: backlog.objects,
            backlog_bytes: backlog.bytes,
            lag_seconds: backlog
                .oldest_us
                .map_or(0.0, |oldest_us| seconds(now_us().saturating_sub(oldest_us))),
            in_flight_bytes: state.sender.queued_bytes() as u64,
            bandwidth: state.sender.bandwidth(),
            sync_owed: state.ledger.debt().map(|debt| debt.reason.clone()),
            parked_there: state.presence.parked().count,
            parked_unsent: self.local.parking.tally(&self.name).unsent,
            last_error: route.error.clone().or_else(|| state.last_send_error.clone()),
        }
    }

    fn consumer_status(&self, state: &State, parked: Tally, steady_us: u64) -> ConsumerStatus {
        let brokers_up = state.routes.iter().filter(|route| route.consuming).count();
        ConsumerStatus {
            state: match brokers_up {
                _ if state.ledger.paused => ConsumerState::Stopped,
                _ if !state.is_running(steady_us) => ConsumerState::Refused,
                0 => ConsumerState::Disconnected,
                _ => ConsumerState::Consuming,
            },
            brokers_up,
            brokers: self.config.brokers.len(),
            parked,
            last_error: self.consuming_error(state).or(state.last_receive_error.as_ref()).cloned(),
        }
    }

    /// What now keeps us from one of the peer's brokers.
    fn consuming_error<'a>(&self, state: &'a State) -> Option<&'a String> {
        let mut away = state.routes.iter().zip(&self.ports).filter(|(_, port)| !port.is_home);
        away.find_map(|(route, _)| route.error.as_ref().or(route.consumer_error.as_ref()))
    }

    fn problems(&self, state: &State, status: &PeerStatus, steady_us: u64) -> Vec<String> {
        let name = &self.name;
        if let Some(refusal) = state.presence.refusal(steady_us) {
            return vec![refusal];
        }
        let cause =
            |error: Option<&String>| error.cloned().unwrap_or_else(|| "still connecting".into());
        let mut problems = Vec::new();
        if let Some(producer) = &status.producer {
            let waited_us = steady_us.saturating_sub(state.progress_us);
            let expected_us = producer.bandwidth.map_or(0, |rate| 8192 * 1_000_000 / rate);
            problems.extend(match producer.state {
                ProducerState::Disconnected => Some(format!(
                    "cannot publish for {name}: {}",
                    cause(state.routes[0].error.as_ref())
                )),
                ProducerState::Blocked => Some(
                    "this site's broker has a memory or disk alarm, and holds what we publish"
                        .into(),
                ),
                _ if !status.reachable || status.stopped_there => None,
                _ if state.presence.alive(steady_us).all(|(_, node)| !node.heartbeat.receives) => {
                    Some(format!(
                        "{name} does not receive from this site; change `direction` here or there"
                    ))
                }
                _ if !state.sender.is_idle() && waited_us > STALLED_AFTER_US + expected_us => {
                    Some(format!(
                        "{name} has applied nothing for {} s; see `rablctl status` there",
                        waited_us / 1_000_000
                    ))
                }
                _ => None,
            });
            problems.extend(
                state
                    .read_error
                    .iter()
                    .map(|error| format!("cannot read changes for {name}: {error}")),
            );
            if state.fell_off && producer.sync_owed.is_some() {
                problems.push(format!(
                    "{name} fell behind by more than change_log.max_size, and awaits a sync"
                ));
            }
        }
        if status
            .consumer
            .as_ref()
            .is_some_and(|consumer| consumer.state == ConsumerState::Disconnected)
        {
            let error = self.consuming_error(state);
            problems.push(format!("cannot consume from {name}: {}", cause(error)));
        }
        if !status.reachable {
            problems.push(match status.last_heard_seconds {
                None => format!("{name} has not been heard from; check that its rabld runs and names this site as a peer"),
                Some(age) if age < seconds(SILENT_AFTER_US) => format!("{name} is heard, but does not hear this site"),
                Some(age) => format!("{name} has been silent for {age:.0} s"),
            });
        }
        problems
    }
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}
