//! Turning a peer's messages into objects in the store, or into parked items.

use std::sync::Arc;

use super::{
    Peer,
    unpack::{Contents, Unpacked},
};
use crate::{
    clock::{now_us, steady_us},
    object::{Object, Site},
    store::{ParkedItem, Result},
    wire::{Body, Parcel, WireError},
};

const TOO_LARGE_MEND: &str =
    "only the sender has it: raise limits.max_object here, run `rablctl sync`, and discard this";

/// The messages of one round, decoded.
#[derive(Default)]
pub(super) struct Intake {
    /// Who is due a receipt.
    pub sessions: Vec<(u64, Site)>,
    /// The session and number of each whole parcel.
    pub parcels: Vec<(u64, u64)>,
    objects: Vec<Object>,
    unreadable: Vec<ParkedItem>,
    oversize: Option<ParkedItem>,
}

impl Peer {
    /// Gives a round's messages to the receiver. Joining a large parcel takes a while.
    pub(super) fn take_in(&self, round: Vec<Unpacked>) -> Intake {
        let mut intake = Intake::default();
        for Unpacked { message, contents } in round {
            if let Err(reason) = contents.and_then(|contents| self.accept(&mut intake, contents)) {
                intake.unreadable.push(ParkedItem::Message { bytes: message, reason });
            }
        }
        intake
    }

    fn accept(&self, intake: &mut Intake, contents: Contents) -> Result<(), String> {
        let Contents { envelope, transmission, plain, parcel } = contents;
        let (session, log) = (transmission.session, envelope.position.log);
        if intake.sessions.iter().all(|(known, _)| *known != session) {
            intake.sessions.push((session, envelope.node.clone()));
        }
        let mut state = self.state.lock();
        state.ledger.witness(&envelope.node, envelope.position);
        state.receiver.see(log, transmission);
        let skew_us = state.skew_us().unwrap_or(0);
        drop(state);
        let Body::Piece(piece) = envelope.body else {
            return Ok(());
        };

        let accepted = self.state.lock().receiver.accept(log, piece, plain);
        let whole = match accepted {
            Ok(Some(whole)) => whole,
            Ok(None) => return Ok(()),
            // A receipt frees the lane, and the parked item fails `wait`.
            Err(error @ WireError::TooLarge { .. }) => {
                intake.oversize =
                    Some(ParkedItem::Oversize { reason: format!("{error}; {TOO_LARGE_MEND}") });
                intake.parcels.push((session, piece.parcel));
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        };
        let parcel = parcel.map_or_else(|| Parcel::unpack(&whole), Ok);
        let Parcel { objects, commits } = parcel.map_err(|error| error.to_string())?;
        self.meters.queue_latency.record_since(&commits, now_us().saturating_add_signed(skew_us));
        intake.parcels.push((session, piece.parcel));
        intake.objects.extend(objects);
        Ok(())
    }

    /// Makes everything in `intake` durable.
    pub(super) async fn apply(self: &Arc<Self>, intake: &mut Intake) -> Result<()> {
        self.meters.decode_error.add(self.park(std::mem::take(&mut intake.unreadable)).await?);
        self.meters.consume_fail.add(self.park(Vec::from_iter(intake.oversize.take())).await?);
        let objects = std::mem::take(&mut intake.objects);
        let (count, began_us) = (objects.len() as u64, steady_us());
        if count == 0 {
            return Ok(());
        }
        let refused = self.store.apply(&self.name, objects).await?;
        let applied = count - refused.len() as u64;
        self.meters.put_latency.record(steady_us() - began_us, applied);
        let items: Vec<_> =
            refused.into_iter().map(|refused| ParkedItem::Object(refused.into())).collect();
        self.meters.consume_fail.add(self.park(items).await?);
        self.meters.consume.add(applied);
        Ok(())
    }
}
