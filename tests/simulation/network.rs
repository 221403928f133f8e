//! What carries messages from one site to another: the link's queue, and the peer's inbox.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use rabl::wire::{Body, Message, OVERHEAD_BYTES};

const INBOX_MESSAGES: usize = 16;

/// The chance of each mishap, for each message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
}

#[derive(Default)]
pub struct Channel {
    pub queue: VecDeque<Message>,
    /// Delivered and not yet acked. They return to the queue if their consumer dies.
    pub unacked: Vec<Message>,
    pub inbox: VecDeque<Message>,
    pub cut_until_us: u64,
    /// For each session, the highest sequence number that has left the queue.
    taken: BTreeMap<u64, u64>,
}

impl Weather {
    pub fn take(self, messages: &mut VecDeque<Message>, random: &mut Rng) -> Option<Message> {
        loop {
            let reorders = messages.len() > 1 && random.f64() < self.reordering;
            let place = if reorders { random.usize(..messages.len()) } else { 0 };
            let message = messages.remove(place)?;
            if random.f64() < self.duplication {
                messages.insert(random.usize(..=messages.len()), message.clone());
            }
            if random.f64() >= self.loss {
                return Some(message);
            }
        }
    }
}

fn session_and_sequence(message: &Message) -> (u64, u64) {
    match &message.envelope.body {
        Body::Piece(piece) => (piece.transmission.session, piece.transmission.sequence),
        Body::Probe(probe) => (probe.session, probe.sequence),
        other => panic!("{other:?} is in a link's queue"),
    }
}

impl Channel {
    pub fn post(&mut self, message: Message) {
        if self.inbox.len() == INBOX_MESSAGES {
            self.inbox.pop_front();
        }
        self.inbox.push_back(message);
    }

    pub fn deliver(&mut self, weather: Weather, random: &mut Rng) -> Option<Message> {
        let message = weather.take(&mut self.queue, random)?;
        let (session, sequence) = session_and_sequence(&message);
        let taken = self.taken.entry(session).or_default();
        *taken = sequence.max(*taken);
        self.unacked.push(message.clone());
        Some(message)
    }

    pub fn lose_consumer(&mut self) {
        self.unacked.drain(..).rev().for_each(|message| self.queue.push_front(message));
        self.inbox.clear();
    }

    pub fn wipe(&mut self) {
        self.queue.clear();
        self.unacked.clear();
        self.inbox.clear();
    }

    /// The bytes of a session's pieces that wait in the queue, but for those already overtaken.
    pub fn waiting_bytes(&self, session: u64) -> usize {
        let taken = self.taken.get(&session).copied().unwrap_or(0);
        let pieces = self.queue.iter().filter(|message| !message.payload.is_empty());
        let waiting: BTreeMap<_, _> = pieces
            .map(|piece| (session_and_sequence(piece), piece.payload.len() + OVERHEAD_BYTES))
            .filter(|((own, sequence), _)| *own == session && *sequence > taken)
            .collect();
        waiting.values().sum()
    }
}
