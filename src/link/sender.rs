//! The sending half of a link: what goes next, what goes again, and how far the cursor has come.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use rangemap::RangeSet;

use super::throttle::Throttle;
use crate::wire::{Body, OVERHEAD_BYTES, Piece, Receipt, Transmission};

/// Bounds the queue in messages, as the window does in bytes.
const MAX_PARCELS: usize = 1024;
/// A message costs far more than an object, so a busy link lets writes pile up. The pause grows
/// with the last parcel, as spare CPU shrinks, and with the parcels under way on a long link.
const PAUSE_PER_OBJECT_US: u64 = 100;
const PAUSE_PER_PARCEL_US: u64 = 25;
const LONGEST_PAUSE_US: u64 = 4_000;
const PROBE_AFTER_US: u64 = 1_000_000;
const LONGEST_RESEND_PAUSE_US: u64 = 3_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    /// Large objects and repairs. They get part of the window, so that live changes pass them.
    Bulk,
}

/// A packed parcel. `note` comes back when the peer has applied it.
#[derive(Debug)]
pub struct Load<N> {
    pub lane: Lane,
    /// The log offsets it accounts for, from a cursor before to a cursor after. Empty for a repair.
    pub offsets: Range<u64>,
    pub pieces: Vec<Bytes>,
    pub objects: u64,
    pub note: N,
}

/// A message for the link's queue.
#[derive(Debug)]
pub struct Outgoing {
    pub body: Body,
    pub payload: Bytes,
    /// How many objects it completes.
    pub objects: u64,
}

#[derive(Debug)]
struct Outstanding<N> {
    load: Load<N>,
    /// The sequence numbers of the pieces sent so far. They go in order.
    sent: Vec<u64>,
    /// How many pieces the peer last said it held.
    staged: usize,
    losses: u32,
    not_before_us: u64,
}

#[derive(Debug)]
pub struct Sender<N> {
    session: u64,
    window_bytes: usize,
    throttle: Throttle,
    parcels: BTreeMap<u64, Outstanding<N>>,
    next_parcel: u64,
    last_sequence: u64,
    /// The lane and size of each transmission that may still be in the broker's queue.
    queued: BTreeMap<u64, (Lane, usize)>,
    queued_bytes: [usize; 2],
    held_bytes: [usize; 2],
    done: RangeSet<u64>,
    next_cut_us: u64,
    /// When we last had a receipt, sent a probe, or began to expect a receipt.
    last_news_us: u64,
}

impl<N> Sender<N> {
    pub fn new(session: u64, cursor: u64, window_bytes: usize) -> Self {
        let mut sender = Self {
            session,
            window_bytes,
            throttle: Throttle::default(),
            parcels: BTreeMap::new(),
            next_parcel: 0,
            last_sequence: 0,
            queued: BTreeMap::new(),
            queued_bytes: [0; 2],
            held_bytes: [0; 2],
            done: RangeSet::new(),
            next_cut_us: 0,
            last_news_us: 0,
        };
        sender.skip(0..cursor);
        sender
    }

    /// The peer has applied everything in the log up to here.
    pub fn cursor(&self) -> u64 {
        self.done.get(&0).map_or(0, |prefix| prefix.end)
    }

    /// Bytes that may be in the broker's queue.
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes.iter().sum()
    }

    pub fn is_idle(&self) -> bool {
        self.parcels.is_empty()
    }

    pub fn bandwidth(&self) -> Option<u64> {
        self.throttle.bytes_per_second()
    }

    pub fn set_bandwidth(&mut self, bytes_per_second: Option<u64>) {
        self.throttle = Throttle::new(bytes_per_second);
    }

    /// Counts bytes that go by another way against the limit, and says when they are paid for.
    pub fn charge(&mut self, bytes: usize, now_us: u64) -> u64 {
        self.throttle.spend(bytes, now_us);
        self.throttle.ready_at()
    }

    /// How large to cut pieces. Under a limit they are small, so that none holds the link for long.
    pub fn piece_bytes(&self, max_message_bytes: usize) -> usize {
        let largest = max_message_bytes - OVERHEAD_BYTES;
        self.throttle
            .bytes_per_second()
            .map_or(largest, |rate| largest.min((rate as usize / 4).max(4096)))
    }

    /// When to cut the lane's next parcel; `None` while it is full. Until then changes pile up in the log.
    pub fn wants_at(&self, lane: Lane) -> Option<u64> {
        let has_room = self.parcels.len() < MAX_PARCELS
            && self.held_bytes[lane as usize] < self.share(lane, 2);
        let waiting =
            |parcel: &Outstanding<N>| parcel.load.lane == lane && parcel.next_piece().is_some();
        match lane {
            Lane::Live => {
                (has_room && !self.parcels.values().any(waiting)).then_some(self.next_cut_us)
            }
            Lane::Bulk => has_room.then_some(0),
        }
    }

    /// Takes a parcel. `behind` says that more changes were already waiting in the log.
    pub fn offer(&mut self, load: Load<N>, behind: bool, now_us: u64) {
        if load.lane == Lane::Live {
            let busy = load.objects > 2 || self.parcels.len() > 1;
            let pause_us = (load.objects * PAUSE_PER_OBJECT_US)
                .max(self.parcels.len() as u64 * PAUSE_PER_PARCEL_US)
                .min(LONGEST_PAUSE_US);
            self.next_cut_us = if busy && !behind { now_us + pause_us } else { 0 };
        }
        self.held_bytes[load.lane as usize] += load.bytes();
        let parcel = Outstanding { load, sent: Vec::new(), staged: 0, losses: 0, not_before_us: 0 };
        self.parcels.insert(self.next_parcel, parcel);
        self.next_parcel += 1;
    }

    /// Accounts for offsets that hold nothing to send.
    pub fn skip(&mut self, offsets: Range<u64>) {
        if !offsets.is_empty() {
            self.done.insert(offsets);
        }
    }

    /// The next message to publish, or else when to ask again, if time alone can change the answer.
    /// Probes go only while the peer says it is `flowing`, so they never pile up.
    pub fn transmit(&mut self, flowing: bool, now_us: u64) -> Result<Outgoing, Option<u64>> {
        // Bulk goes first when it has nothing under way, so that a live backlog cannot starve it.
        let lanes = if self.queued_bytes[Lane::Bulk as usize] == 0 {
            [Lane::Bulk, Lane::Live]
        } else {
            [Lane::Live, Lane::Bulk]
        };
        let ready = lanes.map(|lane| self.next_in(lane, now_us));
        let ready_at = |next: &(u64, u64)| next.1.max(self.throttle.ready_at());
        if let Some(&(number, _)) = ready.iter().flatten().find(|next| ready_at(next) <= now_us) {
            return Ok(self.send_piece(number, now_us));
        }
        let unanswered =
            !self.queued.is_empty() || self.parcels.values().any(|parcel| !parcel.sent.is_empty());
        let probe_at = (flowing && unanswered).then_some(self.last_news_us + PROBE_AFTER_US);
        if probe_at.is_some_and(|at| at <= now_us) {
            self.last_news_us = now_us;
            return Ok(Outgoing {
                body: Body::Probe(self.next_transmission()),
                payload: Bytes::new(),
                objects: 0,
            });
        }
        Err(ready.iter().flatten().map(ready_at).chain(probe_at).min())
    }

    /// Takes a receipt, and returns the parcels that it settles.
    pub fn receive(&mut self, receipt: &Receipt, now_us: u64) -> Vec<Load<N>> {
        if receipt.session != self.session || receipt.seen > self.last_sequence {
            return Vec::new();
        }
        self.last_news_us = now_us;
        while let Some(oldest) =
            self.queued.first_entry().filter(|oldest| *oldest.key() <= receipt.seen)
        {
            let (lane, bytes) = oldest.remove();
            self.queued_bytes[lane as usize] -= bytes;
        }
        let mut settled = Vec::new();
        for applied in receipt.applied.iter().filter(|range| !range.is_empty()) {
            settled.extend(
                self.parcels
                    .extract_if(applied.clone(), |_, _| true)
                    .map(|(_, parcel)| parcel.load),
            );
        }
        for load in &settled {
            self.held_bytes[load.lane as usize] -= load.bytes();
            self.skip(load.offsets.clone());
        }
        for (number, parcel) in &mut self.parcels {
            let staged = receipt
                .staged
                .iter()
                .find(|(staged, _)| staged == number)
                .map_or(0, |(_, count)| *count);
            parcel.take_news(staged as usize, receipt.seen, now_us);
        }
        settled
    }

    /// All of the window for live changes, and a fraction of it for bulk.
    fn share(&self, lane: Lane, bulk_divisor: usize) -> usize {
        if lane == Lane::Live { self.window_bytes } else { self.window_bytes / bulk_divisor }
    }

    /// The parcel whose piece the lane would send, and from when, if the window has room for it.
    fn next_in(&self, lane: Lane, now_us: u64) -> Option<(u64, u64)> {
        let waiting = self
            .parcels
            .iter()
            .filter(|(_, parcel)| parcel.load.lane == lane && parcel.next_piece().is_some());
        let (number, parcel) =
            waiting.min_by_key(|(_, parcel)| parcel.not_before_us.max(now_us))?;
        let fits = self.queued.is_empty()
            || (self.queued_bytes() + parcel.next_piece()?.len() + OVERHEAD_BYTES
                <= self.window_bytes
                && self.queued_bytes[lane as usize] < self.share(lane, 4));
        fits.then_some((*number, parcel.not_before_us))
    }

    fn send_piece(&mut self, number: u64, now_us: u64) -> Outgoing {
        if self.queued.is_empty() {
            self.last_news_us = now_us;
        }
        let transmission = self.next_transmission();
        let Outstanding { load, sent, .. } =
            self.parcels.get_mut(&number).expect("`next_in` found it");
        let (index, payload) = (sent.len() as u32, load.pieces[sent.len()].clone());
        sent.push(transmission.sequence);
        let last = sent.len() == load.pieces.len();
        let bytes = payload.len() + OVERHEAD_BYTES;
        self.queued.insert(transmission.sequence, (load.lane, bytes));
        self.queued_bytes[load.lane as usize] += bytes;
        // An envelope is rarely longer than this.
        self.throttle.spend(payload.len() + 128, now_us);
        let objects = if last { load.objects } else { 0 };
        Outgoing {
            body: Body::Piece(Piece { transmission, parcel: number, index, last }),
            payload,
            objects,
        }
    }

    fn next_transmission(&mut self) -> Transmission {
        self.last_sequence += 1;
        let settled = self.parcels.keys().next().copied().unwrap_or(self.next_parcel);
        Transmission { session: self.session, sequence: self.last_sequence, settled }
    }
}

impl<N> Load<N> {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

impl<N> Outstanding<N> {
    fn next_piece(&self) -> Option<&Bytes> {
        self.load.pieces.get(self.sent.len())
    }

    /// Goes back to the first piece that the peer lacks, if it has seen past that piece.
    fn take_news(&mut self, staged: usize, seen: u64, now_us: u64) {
        if staged > self.staged {
            self.losses = 0;
        }
        self.staged = staged;
        if self.sent.get(staged).is_some_and(|sequence| *sequence <= seen) {
            self.sent.truncate(staged);
            // A parcel that keeps failing must not fill the link.
            let pause_us = if self.losses < 2 { 0 } else { 10_000 << self.losses.min(10) };
            self.not_before_us = now_us + pause_us.min(LONGEST_RESEND_PAUSE_US);
            self.losses += 1;
        }
    }
}
