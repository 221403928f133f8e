//! A sender and a receiver, told as short stories. The simulation covers the random ones.

use bytes::Bytes;

use super::{Lane, Load, Outgoing, Receiver, Sender};
use crate::wire::{Body, OVERHEAD_BYTES, ParkedObjects};

const SESSION: u64 = 7;
const SECOND: u64 = 1_000_000;
const WINDOW_BYTES: usize = 16 * OVERHEAD_BYTES;

struct Story {
    sender: Sender<()>,
    receiver: Receiver,
    applied: Vec<String>,
    offset: u64,
    now_us: u64,
}

impl Story {
    fn new() -> Self {
        let (sender, receiver) = (Sender::new(SESSION, 0, WINDOW_BYTES), Receiver::new(1 << 20));
        Self { sender, receiver, applied: Vec::new(), offset: 0, now_us: 0 }
    }

    /// Logs one change, with a piece for each letter.
    fn write(&mut self, lane: Lane, letters: &str) {
        let pieces = letters.bytes().map(|letter| Bytes::from(vec![letter])).collect();
        self.offset += 1;
        let load =
            Load { lane, offsets: self.offset - 1..self.offset, pieces, objects: 1, note: () };
        self.sender.offer(load, false, self.now_us);
    }

    fn publish(&mut self, flowing: bool) -> Vec<Outgoing> {
        std::iter::from_fn(|| self.sender.transmit(flowing, self.now_us).ok()).collect()
    }

    fn deliver(&mut self, messages: impl IntoIterator<Item = Outgoing>) {
        for Outgoing { body, payload, .. } in messages {
            match body {
                Body::Piece(piece) => {
                    if let Some(whole) = self.receiver.accept(1, piece, payload).unwrap() {
                        self.applied.push(String::from_utf8(whole.into()).unwrap());
                        self.receiver.applied(SESSION, piece.parcel);
                    }
                }
                Body::Probe(transmission) => self.receiver.see(1, transmission),
                other => panic!("{other:?} is not for the queue"),
            }
        }
        let receipt = self.receiver.receipt(SESSION, ParkedObjects::default()).unwrap();
        self.sender.receive(&receipt, self.now_us);
    }

    fn run(&mut self) {
        while let messages = self.publish(true)
            && !messages.is_empty()
        {
            self.deliver(messages);
        }
    }
}

#[test]
fn the_cursor_waits_at_a_gap_and_only_the_lost_parcel_goes_again() {
    let mut story = Story::new();
    ["a", "b", "c"].iter().for_each(|letter| story.write(Lane::Live, letter));
    let mut messages = story.publish(true);
    messages.remove(1);
    story.deliver(messages);
    assert_eq!(story.sender.cursor(), 1);
    story.run();
    assert_eq!(story.applied, ["a", "c", "b"]);
    assert_eq!(story.sender.cursor(), 3);
}

#[test]
fn a_purge_with_no_later_write_is_found_but_a_dead_peer_gets_no_probes() {
    let mut story = Story::new();
    story.write(Lane::Live, "a");
    drop(story.publish(true));
    story.now_us = 3600 * SECOND;
    assert!(story.publish(false).is_empty());
    story.run();
    assert_eq!(story.applied, ["a"]);
    story.now_us *= 2;
    assert!(story.publish(true).is_empty(), "an idle link sends nothing");
}

#[test]
fn a_small_change_passes_a_large_one_that_exceeds_the_window() {
    let mut story = Story::new();
    let large = "L".repeat(100);
    story.write(Lane::Bulk, &large);
    story.write(Lane::Live, "s");
    story.run();
    assert_eq!(story.applied, ["s", &large]);
    assert_eq!(story.sender.cursor(), 2);
}

#[test]
fn pieces_that_a_restarted_receiver_lost_go_again() {
    let mut story = Story::new();
    story.write(Lane::Bulk, "abcdefgh");
    let first_pieces = story.publish(true);
    story.deliver(first_pieces);
    story.receiver = Receiver::new(1 << 20);
    story.run();
    assert_eq!(story.applied, ["abcdefgh"]);
}

#[test]
fn the_window_bounds_what_a_dead_peer_is_sent() {
    let mut story = Story::new();
    (0..100).for_each(|_| story.write(Lane::Live, "a"));
    assert_eq!(story.publish(false).len(), 15);
    assert!(story.sender.queued_bytes() <= WINDOW_BYTES);
    assert_eq!(story.sender.wants_at(Lane::Live), None);
}
