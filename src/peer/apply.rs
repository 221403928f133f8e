//! Turning a peer's messages into objects in the store, or into parked items.

use std::sync::Arc;

use super::{
    Peer,
    unpack::{Contents, Unpacked},
};
use crate::{
    clock::{now_us, steady_us},
    object::{Bucket, Object, Site},
    store::{Parked, ParkedItem, Refused, Result, blocking},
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
    to_park: Vec<ParkedItem>,
}

impl Peer {
    /// Gives a round's messages to the receiver. Joining a large parcel takes a while.
    pub(super) fn take_in(&self, round: Vec<Unpacked>) -> Intake {
        let mut intake = Intake::default();
        for Unpacked { message, contents } in round {
            if let Err(reason) = contents.and_then(|contents| self.accept(&mut intake, contents)) {
                intake.to_park.push(ParkedItem::Message { bytes: message, reason });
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
            // It cannot be held, so a stand-in is parked. That frees the lane, and fails `wait`.
            Err(error @ WireError::TooLarge { .. }) => {
                let object = Object::empty(Bucket::untyped("(unknown)").key("(too large to read)"));
                let reason = format!("{error}; {TOO_LARGE_MEND}");
                intake
                    .to_park
                    .push(ParkedItem::Object(Refused { object, reason, waiting: false }.into()));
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
        if !intake.to_park.is_empty() {
            self.meters.decode_error.add(self.park(std::mem::take(&mut intake.to_park)).await?);
        }
        let objects = std::mem::take(&mut intake.objects);
        let (count, began_us) = (objects.len() as u64, steady_us());
        if count == 0 {
            return Ok(());
        }
        let refused = self.store.apply(&self.name, objects).await?;
        let applied = count - refused.len() as u64;
        self.meters.put_latency.record(steady_us() - began_us, applied);
        if !refused.is_empty() {
            let items = refused.into_iter().map(|refused| ParkedItem::Object(refused.into()));
            self.meters.consume_fail.add(self.park(items.collect()).await?);
        }
        self.meters.consume.add(applied);
        Ok(())
    }

    /// Says how many of the items were not parked already.
    async fn park(&self, items: Vec<ParkedItem>) -> Result<u64> {
        if let Some(item) = items.last() {
            let problem = match item {
                ParkedItem::Message { reason, .. } => format!("a message was parked: {reason}"),
                ParkedItem::Object(refused) => {
                    format!("{} was parked: {}", refused.object.id, refused.reason)
                }
            };
            tracing::warn!(peer = %self.name, "{problem}");
            self.state.lock().last_receive_error = Some(problem);
        }
        let parked = items
            .into_iter()
            .map(|item| Parked { peer: self.name.clone(), time_us: now_us(), item })
            .collect();
        let parking = self.local.parking.clone();
        blocking(move || parking.park(parked)).await
    }

    /// Tries parked items again, in one commit, and returns those that stay, with their reasons.
    pub async fn retry_all(
        self: &Arc<Self>,
        items: Vec<(u64, Parked)>,
    ) -> Result<Vec<(u64, String)>> {
        let (mut staying, mut tried, mut objects) = (Vec::new(), Vec::new(), Vec::new());
        for (number, parked) in items {
            match self.objects_of(parked.item) {
                Ok(own) => {
                    tried.push((
                        number,
                        own.iter().map(|object| object.id.clone()).collect::<Vec<_>>(),
                    ));
                    objects.extend(own);
                }
                Err(reason) => staying.push((number, reason)),
            }
        }
        let count = objects.len();
        let refused =
            if count == 0 { Vec::new() } else { self.store.apply(&self.name, objects).await? };
        self.meters.consume.add((count - refused.len()) as u64);
        let reasons: std::collections::HashMap<_, _> =
            refused.iter().map(|refused| (&refused.object.id, &refused.reason)).collect();
        let mut done = Vec::new();
        for (number, ids) in tried {
            match ids.iter().find_map(|id| reasons.get(id)) {
                Some(&reason) => staying.push((number, reason.clone())),
                None => done.push(number),
            }
        }
        let parking = self.local.parking.clone();
        blocking(move || parking.discard(&done)).await?;
        Ok(staying)
    }

    /// A message that holds no whole parcel yields nothing: its sender repeats what has no receipt.
    fn objects_of(&self, item: ParkedItem) -> Result<Vec<Object>, String> {
        match item {
            ParkedItem::Object(refused) if refused.object.siblings.is_empty() => {
                Err(TOO_LARGE_MEND.into())
            }
            ParkedItem::Object(refused) => Ok(vec![refused.object]),
            ParkedItem::Message { bytes, .. } => Ok(self
                .unpack(bytes)
                .contents?
                .parcel
                .map(|parcel| parcel.objects)
                .unwrap_or_default()),
        }
    }
}
