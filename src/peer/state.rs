//! What a link's tasks share, and what follows from it.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::{
    amqp::Route,
    clock::random_id,
    config::PeerConfig,
    link::{Ledger, Presence, Receiver, SILENT_AFTER_US, Sender},
    object::Site,
    store::Local,
    wire::Commits,
};

/// Room for two siblings of the largest size, and for other parcels beside them.
const STAGED_OBJECTS: u64 = 2;
const SPARE_STAGED_BYTES: u64 = 32 << 20;

/// What is done when the peer has applied a parcel.
pub(super) struct Note {
    pub commits: Commits,
    pub done: Option<oneshot::Sender<()>>,
}

/// Our dealings with one broker.
#[derive(Default)]
pub(super) struct RouteState {
    pub open: Option<Arc<Route>>,
    pub has_opened: bool,
    /// Why it is not open.
    pub error: Option<String>,
    /// When the peer last said, on this broker, that it was taking our messages.
    pub flowing_us: Option<u64>,
    pub consuming: bool,
    /// Since when the consumer has been working on the messages in hand.
    pub busy_since_us: Option<u64>,
    pub consumer_error: Option<String>,
}

pub(super) struct State {
    pub sender: Sender<Note>,
    pub receiver: Receiver,
    pub presence: Presence,
    /// Its cursor is brought up to date when it is saved.
    pub ledger: Ledger,
    pub routes: Vec<RouteState>,
    /// The log up to here is with the sender, or in `deferred`.
    pub read_through: u64,
    /// Offsets of large changes that wait for the bulk lane.
    pub deferred: VecDeque<Deferred>,
    /// A window left by an earlier run may still be queued. Nothing is added to it until the queue
    /// is seen empty or the peer is seen taking from it, so restarts cannot fill the broker.
    pub primed: bool,
    /// The sync that is owed stands in for entries that the log's size cap took.
    pub fell_off: bool,
    /// When the last receipt of any kind came, or there was last nothing to send.
    pub receipt_us: u64,
    /// When a receipt last showed headway, or there was last nothing to send.
    pub progress_us: u64,
    pub summary: Bytes,
    /// Set while the log or the store cannot be read.
    pub read_error: Option<String>,
    /// The latest errors, kept after they have passed.
    pub last_send_error: Option<String>,
    pub last_receive_error: Option<String>,
}

impl State {
    pub fn new(
        local: &Local,
        name: &Site,
        config: &PeerConfig,
        ledger: Ledger,
        routes: usize,
    ) -> Self {
        let mut sender = Sender::new(random_id(), ledger.cursor, config.window.0 as usize);
        sender.set_bandwidth(
            ledger.bandwidth.map_or(config.bandwidth.map(|rate| rate.0), |(set, _)| set),
        );
        let max_staged_bytes =
            local.config.limits.max_object.0 * STAGED_OBJECTS + SPARE_STAGED_BYTES;
        Self {
            sender,
            receiver: Receiver::new(max_staged_bytes as usize),
            presence: Presence::new(
                name.clone(),
                local.config.store.kind().into(),
                local.log.head().epoch,
            ),
            routes: (0..routes).map(|_| RouteState::default()).collect(),
            read_through: ledger.cursor,
            ledger,
            deferred: VecDeque::new(),
            primed: false,
            fell_off: false,
            receipt_us: 0,
            progress_us: 0,
            summary: Bytes::new(),
            read_error: None,
            last_send_error: None,
            last_receive_error: None,
        }
    }

    /// Whether objects may move, in either direction, as far as this side is concerned.
    pub fn is_running(&self, now_us: u64) -> bool {
        !self.ledger.paused && self.presence.refusal(now_us).is_none()
    }

    pub fn is_usable(&self, now_us: u64) -> bool {
        self.is_running(now_us)
            && self.presence.alive(now_us).any(|(_, node)| !node.heartbeat.paused)
    }

    /// Moves the reader over offsets that hold nothing to send.
    pub fn pass(&mut self, offsets: Range<u64>) {
        self.read_through = self.read_through.max(offsets.end);
        self.sender.skip(offsets);
    }

    /// The peer's wall clock less ours, if that is more than the measurement's own error.
    pub fn skew_us(&self) -> Option<i64> {
        let (round_trip_us, skew_us) = self
            .presence
            .nodes()
            .values()
            .filter_map(|node| node.round_trip_and_skew_us())
            .min()?;
        Some(if skew_us.unsigned_abs() > round_trip_us { skew_us } else { 0 })
    }
}

impl RouteState {
    pub fn peer_is_flowing(&self, now_us: u64) -> bool {
        self.flowing_us.is_some_and(|at| now_us.saturating_sub(at) < SILENT_AFTER_US / 2)
    }

    pub fn is_blocked(&self) -> bool {
        self.open.as_ref().is_some_and(|route| route.connection.is_blocked())
    }
}

/// Sets the current and the latest error. It is logged only if new, as retries repeat it for ever.
pub(super) fn report(
    peer: &str,
    current: &mut Option<String>,
    latest: &mut Option<String>,
    error: impl ToString,
) {
    let error = error.to_string();
    if current.as_ref() != Some(&error) {
        tracing::warn!(peer, "{error}");
    }
    *latest = Some(error.clone());
    *current = Some(error);
}

/// A log entry that waits for the bulk lane.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Deferred {
    pub offsets: Range<u64>,
    /// It stands for all of its key's changes up to here.
    pub through: u64,
}
