//! One running daemon's end of one link, joined to its disk as `rabl::peer` joins it.

use bytes::Bytes;
use fastrand::Rng;
use rabl::{
    link::{Candidate, Lane, Ledger, Load, Presence, Receiver, SILENT_AFTER_US, Sender, select},
    object::{Object, Site},
    wire::{Body, Commits, Envelope, Heartbeat, Message, Parcel, ParkedObjects, decompress},
};

use crate::{
    Break,
    network::{Channel, Weather},
    oracle::Verdict,
    site::{Disk, Entry, name},
};

/// Small, so that a few writes fill the window and many objects travel in pieces.
const WINDOW_BYTES: usize = 6000;
const PIECE_BYTES: usize = 600;
const HEARTBEAT_US: u64 = 1_000_000;

/// A parcel's number, and its objects.
type Whole = (u64, Vec<Object>);

/// What a link's end can reach during one step.
pub struct Surroundings<'a> {
    pub disk: &'a mut Disk,
    pub outward: &'a mut Channel,
    pub inward: &'a mut Channel,
    pub weather: Weather,
    pub random: &'a mut Rng,
    pub now_us: u64,
    pub wall_us: u64,
    pub broken: Option<Break>,
}

pub struct Link {
    site: Site,
    peer: usize,
    session: u64,
    /// A parcel's note is the run that it repairs for.
    pub sender: Sender<Option<u64>>,
    receiver: Receiver,
    presence: Presence,
    pub ledger: Ledger,
    read_through: u64,
    /// The runs of the repairs that have no receipt yet.
    pub repairs: Vec<u64>,
    /// Sessions that are due a receipt, and their whole parcels, until the next commit.
    intake: Vec<(u64, Option<Whole>)>,
    flowing_until_us: u64,
    next_beat_us: u64,
    pub transmissions: u64,
}

impl Link {
    pub fn start(
        site: usize,
        peer: usize,
        disk: &mut Disk,
        random: &mut Rng,
        broken: Option<Break>,
    ) -> Self {
        let (head, session) = (disk.head(), random.u64(..));
        let fresh = || Ledger::new(head.offset, &Default::default());
        let ledger = disk.ledgers.entry(peer).or_insert_with(fresh).clone();
        let window = if broken == Some(Break::WindowIgnored) { 1 << 30 } else { WINDOW_BYTES };
        let mut sender = Sender::new(session, ledger.cursor, window);
        sender.set_bandwidth((random.u8(..8) == 0).then_some(4000));
        Self {
            site: name(site),
            peer,
            session,
            sender,
            receiver: Receiver::new(1 << 20),
            presence: Presence::new(name(peer), "model".into(), head.epoch),
            read_through: ledger.cursor,
            ledger,
            repairs: Vec::new(),
            intake: Vec::new(),
            flowing_until_us: 0,
            next_beat_us: 0,
            transmissions: 0,
        }
    }

    pub fn is_usable(&self, now_us: u64) -> bool {
        self.presence.alive(now_us).next().is_some()
    }

    pub fn is_at_rest(&self, disk: &Disk) -> bool {
        let is_done = self.sender.is_idle() && self.sender.cursor() == disk.head().offset;
        is_done
            && self.sender.queued_bytes() == 0
            && self.intake.is_empty()
            && self.ledger.debt().is_none()
    }

    pub fn step(&mut self, at: &mut Surroundings) -> Verdict {
        self.commit(at)?;
        if at.inward.cut_until_us <= at.now_us {
            self.take_control(at);
            self.consume(at)?;
        }
        self.read_log(at)?;
        self.publish(at)?;
        if self.next_beat_us <= at.now_us {
            self.beat(at);
            self.save(at.disk);
        }
        Ok(())
    }

    pub fn save(&mut self, disk: &mut Disk) {
        self.ledger.cursor = self.sender.cursor();
        disk.ledgers.insert(self.peer, self.ledger.clone());
    }

    pub fn repair(&mut self, run: u64, objects: Vec<Object>, now_us: u64) {
        self.repairs.push(run);
        self.sender.offer(pack(Lane::Bulk, 0..0, objects, Some(run)), true, now_us);
    }

    fn read_log(&mut self, at: &mut Surroundings) -> Verdict {
        let head = at.disk.head().offset;
        if self.read_through < at.disk.floor {
            self.ledger.owe(None, "the peer fell off the log");
            self.sender.skip(std::mem::replace(&mut self.read_through, head)..head);
        }
        while self.read_through < head
            && self.sender.wants_at(Lane::Live).is_some_and(|due_us| due_us <= at.now_us)
        {
            let page = &at.disk.log[self.read_through as usize..];
            let candidates: Vec<_> = page.iter().map(candidate).collect();
            let selection = select(&candidates, PIECE_BYTES);
            if selection.lane == Lane::Bulk && self.sender.wants_at(Lane::Bulk).is_none() {
                break;
            }
            for entry in &page[..selection.entries] {
                if let Entry::Gap(bucket) = entry {
                    self.ledger.owe(Some(bucket.clone()), "a bucket was hooked");
                }
            }
            let offsets = self.read_through..self.read_through + selection.entries as u64;
            self.read_through = offsets.end;
            let picked = selection.picked.iter().filter_map(|&index| candidates[index].id);
            let objects: Vec<_> = picked.map(|id| at.disk.copy(id)).collect();
            let has_written = |object: &&Object| {
                object
                    .clock
                    .entries()
                    .iter()
                    .any(|entry| entry.actor.starts_with(self.site.as_bytes()))
            };
            if let Some(object) = objects.iter().find(|object| !has_written(object)) {
                return Err(format!(
                    "echo: {} sends {}, which it never wrote",
                    self.site, object.id
                ));
            }
            if objects.is_empty() {
                self.sender.skip(offsets);
            } else {
                let load = pack(selection.lane, offsets, objects, None);
                self.sender.offer(load, self.read_through < head, at.now_us);
            }
        }
        Ok(())
    }

    fn publish(&mut self, at: &mut Surroundings) -> Verdict {
        let flowing = at.now_us < self.flowing_until_us && at.broken != Some(Break::NoProbes);
        while let Ok(outgoing) = self.sender.transmit(flowing, at.now_us) {
            self.transmissions += 1;
            at.outward.queue.push_back(self.seal(at.disk, outgoing.body, outgoing.payload));
            let waiting = at.outward.waiting_bytes(self.session);
            if waiting > WINDOW_BYTES {
                return Err(format!("window: {} has {waiting} bytes queued", self.site));
            }
        }
        Ok(())
    }

    fn consume(&mut self, at: &mut Surroundings) -> Verdict {
        for _ in 0..at.random.usize(1..8) {
            let Some(Message { envelope, payload }) = at.inward.deliver(at.weather, at.random)
            else {
                break;
            };
            self.ledger.witness(&envelope.node, envelope.position);
            let log = envelope.position.log;
            self.intake.push(match envelope.body {
                Body::Piece(piece) => {
                    let whole = self.receiver.accept(log, piece, decompress(&payload).unwrap());
                    let parcel = whole
                        .and_then(|whole| whole.map(|whole| Parcel::unpack(&whole)).transpose());
                    let parcel = parcel.map_err(|error| format!("delivery: a parcel: {error}"))?;
                    (
                        piece.transmission.session,
                        parcel.map(|parcel| (piece.parcel, parcel.objects)),
                    )
                }
                Body::Probe(probe) => {
                    self.receiver.see(log, probe);
                    (probe.session, None)
                }
                _ => unreachable!("the channel has checked"),
            });
        }
        if at.broken == Some(Break::ReceiptBeforeCommit) {
            self.acknowledge(at);
        }
        Ok(())
    }

    /// A step after the messages were taken, so that a crash can come between.
    fn commit(&mut self, at: &mut Surroundings) -> Verdict {
        if self.intake.is_empty() {
            return Ok(());
        }
        self.save(at.disk);
        for (_, objects) in self.intake.iter_mut().filter_map(|(_, parcel)| parcel.as_mut()) {
            objects.drain(..).try_for_each(|object| at.disk.apply(object, at.broken))?;
        }
        self.acknowledge(at);
        self.intake.clear();
        Ok(())
    }

    fn acknowledge(&mut self, at: &mut Surroundings) {
        for (session, parcel) in &self.intake {
            parcel.iter().for_each(|(number, _)| self.receiver.applied(*session, *number));
        }
        for same in self.intake.chunk_by(|a, b| a.0 == b.0) {
            let receipt = self.receiver.receipt(same[0].0, ParkedObjects::default()).unwrap();
            at.outward.post(self.seal(at.disk, Body::Receipt(receipt), Bytes::new()));
        }
        at.inward.unacked.clear();
    }

    fn take_control(&mut self, at: &mut Surroundings) {
        while let Some(Message { envelope, payload }) =
            at.weather.take(&mut at.inward.inbox, at.random)
        {
            match &envelope.body {
                Body::Heartbeat(heartbeat) => {
                    if at.broken != Some(Break::RestoresGoUnnoticed) {
                        self.ledger.check(&envelope.node, &heartbeat.history);
                    }
                    self.flowing_until_us = at.now_us + SILENT_AFTER_US / 2;
                    if self.presence.hear(
                        &envelope,
                        heartbeat.clone(),
                        payload,
                        0,
                        at.now_us,
                        at.wall_us,
                    ) {
                        self.next_beat_us = 0;
                    }
                }
                Body::Receipt(receipt) => {
                    for load in self.sender.receive(receipt, at.now_us) {
                        let place = self.repairs.iter().position(|run| Some(*run) == load.note);
                        place.map(|place| self.repairs.swap_remove(place));
                    }
                }
                other => panic!("{other:?} is in an inbox"),
            }
            self.ledger.witness(&envelope.node, envelope.position);
        }
    }

    fn beat(&mut self, at: &mut Surroundings) {
        self.next_beat_us = at.now_us + HEARTBEAT_US;
        let heartbeat = Heartbeat {
            stamp_us: at.now_us,
            wall_us: at.wall_us,
            echoes: self.presence.echoes(at.now_us),
            history: at.disk.history.clone(),
            flowing: true,
            ..Heartbeat::default()
        };
        at.outward.post(self.seal(at.disk, Body::Heartbeat(heartbeat), Bytes::new()));
    }

    fn seal(&self, disk: &Disk, body: Body, payload: Bytes) -> Message {
        let (site, to, position) = (self.site.clone(), name(self.peer), disk.head());
        let envelope =
            Envelope { site, node: "main".into(), to, store: "model".into(), position, body };
        Message { envelope, payload }
    }
}

fn candidate(entry: &Entry) -> Candidate<'_> {
    match entry {
        Entry::Change { id, replicate, size } => {
            Candidate { id: replicate.then_some(id), size: *size, joined: false }
        }
        Entry::Gap(_) => Candidate { id: None, size: 0, joined: false },
    }
}

fn pack(
    lane: Lane,
    offsets: std::ops::Range<u64>,
    objects: Vec<Object>,
    note: Option<u64>,
) -> Load<Option<u64>> {
    let count = objects.len() as u64;
    let (pieces, _) = Parcel { objects, commits: Commits::default() }.pack(PIECE_BYTES);
    Load { lane, offsets, pieces, objects: count, note }
}
