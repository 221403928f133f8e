//! The receiving half of a link. It keeps nothing that it cannot afford to lose: after a restart
//! its receipts show less, and the sender sends that again.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use rangemap::RangeSet;

use crate::wire::{ParkedObjects, Piece, Receipt, Transmission, WireError};

/// One for each of the peer's daemons, and for their recent restarts.
const MAX_SESSIONS: usize = 256;
const MAX_STAGED_PARCELS: usize = 1024;

#[derive(Debug, Default)]
struct Session {
    id: u64,
    /// The daemon that runs it.
    log: u64,
    seen: u64,
    applied: RangeSet<u64>,
    /// The first pieces of each unfinished parcel.
    staged: BTreeMap<u64, Vec<Bytes>>,
}

#[derive(Debug)]
pub struct Receiver {
    /// The most recently active is last.
    sessions: VecDeque<Session>,
    max_staged_bytes: usize,
}

impl Receiver {
    pub fn new(max_staged_bytes: usize) -> Self {
        Self { sessions: VecDeque::new(), max_staged_bytes }
    }

    /// Notes a transmission from the daemon with this `log`. For a probe, that is all there is to do.
    pub fn see(&mut self, log: u64, transmission: Transmission) {
        let known = self.sessions.iter().position(|session| session.id == transmission.session);
        let mut session =
            known.and_then(|index| self.sessions.remove(index)).unwrap_or_else(|| {
                // The daemon has restarted, and will never finish what it had begun.
                self.sessions
                    .iter_mut()
                    .filter(|session| session.log == log)
                    .for_each(|session| session.staged.clear());
                Session { id: transmission.session, log, ..Session::default() }
            });
        session.seen = session.seen.max(transmission.sequence);
        if transmission.settled > 0 {
            session.applied.remove(0..transmission.settled);
        }
        session.staged = session.staged.split_off(&transmission.settled);
        self.sessions.push_back(session);
        if self.sessions.len() > MAX_SESSIONS {
            self.sessions.pop_front();
        }
    }

    /// Takes a decompressed piece, and returns the whole parcel if that completes one.
    /// The caller applies it, calls [`Receiver::applied`], and only then asks for a receipt.
    pub fn accept(
        &mut self,
        log: u64,
        piece: Piece,
        plain: Bytes,
    ) -> Result<Option<Bytes>, WireError> {
        self.see(log, piece.transmission);
        let session = self.sessions.back_mut().expect("`see` put it there");
        let held = session.staged.get(&piece.parcel).map_or(0, Vec::len);
        if session.applied.contains(&piece.parcel) || held != piece.index as usize {
            return Ok(None);
        }
        let mut pieces = session.staged.remove(&piece.parcel).unwrap_or_default();
        if piece.last && pieces.is_empty() {
            return Ok(Some(plain));
        }
        pieces.push(plain);
        let claimed = cost(&pieces);
        if claimed > self.max_staged_bytes {
            return Err(WireError::TooLarge { claimed, limit: self.max_staged_bytes });
        }
        if piece.last {
            // Each piece is freed as it is copied, so a large parcel is not held twice.
            let mut whole = Vec::with_capacity(claimed);
            pieces.into_iter().for_each(|piece| whole.extend_from_slice(&piece));
            return Ok(Some(whole.into()));
        }
        self.make_room(claimed);
        self.sessions.back_mut().map(|session| session.staged.insert(piece.parcel, pieces));
        Ok(None)
    }

    pub fn applied(&mut self, session: u64, parcel: u64) {
        if let (Some(session), Some(end)) =
            (self.sessions.iter_mut().rfind(|known| known.id == session), parcel.checked_add(1))
        {
            session.applied.insert(parcel..end);
        }
    }

    pub fn receipt(&self, session: u64, parked: ParkedObjects) -> Option<Receipt> {
        let session = self.sessions.iter().rfind(|known| known.id == session)?;
        Some(Receipt {
            session: session.id,
            seen: session.seen,
            applied: session.applied.iter().cloned().collect(),
            staged: session
                .staged
                .iter()
                .map(|(parcel, pieces)| (*parcel, pieces.len() as u32))
                .collect(),
            parked,
        })
    }

    /// Drops other unfinished parcels, from the least recently active session, until `bytes` fit.
    fn make_room(&mut self, bytes: usize) {
        let staged = || self.sessions.iter().flat_map(|session| session.staged.values());
        let (mut count, mut total) =
            (staged().count(), bytes + staged().map(|pieces| cost(pieces)).sum::<usize>());
        for session in &mut self.sessions {
            while (total > self.max_staged_bytes || count >= MAX_STAGED_PARCELS)
                && let Some((_, pieces)) = session.staged.pop_last()
            {
                (count, total) = (count - 1, total - cost(&pieces));
            }
        }
    }
}

/// Even an empty piece takes memory.
fn cost(pieces: &[Bytes]) -> usize {
    pieces.iter().map(|piece| piece.len().max(size_of::<Bytes>())).sum()
}
