//! The messages of the protocol. [`crate::link`] explains how they are used.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::object::{History, Position, Site};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub envelope: Envelope,
    /// As [`super::compress`] returns it, or empty.
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub site: Site,
    pub node: Site,
    pub to: Site,
    /// The kind of store that the sender runs.
    pub store: Site,
    /// The head of the sender's log, by which a later restore of it shows.
    pub position: Position,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Part or all of a parcel of objects. With probes, all that the link's durable queue carries.
    Piece(Piece),
    /// Asks for a receipt, which shows whether anything sent before it was lost.
    Probe(Transmission),
    Receipt(Receipt),
    Heartbeat(Heartbeat),
    Question {
        id: u64,
        topic: String,
    },
    Answer {
        id: u64,
        error: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transmission {
    /// Random for each start of the sender, so that no receipt outlives the log it was about.
    pub session: u64,
    /// Counts from 1. A piece that is sent again takes a new number.
    pub sequence: u64,
    /// The sender needs no more news of parcels numbered below this.
    pub settled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub transmission: Transmission,
    pub parcel: u64,
    pub index: u32,
    pub last: bool,
}

/// All that the receiver knows of a session, so that a lost receipt costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub session: u64,
    /// The highest sequence number taken from the queue.
    pub seen: u64,
    /// The parcels whose objects are all durable: applied, or parked.
    pub applied: Vec<Range<u64>>,
    /// For each unfinished parcel, how many of its first pieces are held.
    pub staged: Vec<(u64, u32)>,
    pub parked: ParkedObjects,
}

/// The addressee's objects that are parked at the sender.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParkedObjects {
    pub count: u64,
    /// One of them, with its reason.
    pub example: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// By the sender's steady clock.
    pub stamp_us: u64,
    pub wall_us: u64,
    pub echoes: Vec<Echo>,
    pub wants_reply: bool,
    pub history: History,
    pub sends: bool,
    pub receives: bool,
    pub paused: bool,
    /// It is taking the addressee's messages from this broker, and is not stuck on any.
    pub flowing: bool,
    pub parked: ParkedObjects,
    /// Why it will not replicate with the addressee.
    pub refusal: Option<String>,
}

/// The latest heartbeat heard from one of the addressee's daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Echo {
    pub epoch: u64,
    pub stamp_us: u64,
    /// How long ago it was heard.
    pub held_us: u64,
}
