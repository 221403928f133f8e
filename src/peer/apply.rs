//! Turning a peer's messages into objects in the store, or into parked items.

use std::sync::Arc;

use bytes::Bytes;

use super::{Peer, reader::INLINE_BYTES};
use crate::{
    clock::{now_us, steady_us},
    object::{Object, Site},
    store::{Parked, ParkedItem, Refused, Result, StoreError, blocking},
    wire::{Body, Message, Parcel, Piece, Transmission, WireError, decompress},
};

/// The messages of one round, decoded.
#[derive(Default)]
pub(super) struct Intake {
    pub bytes: usize,
    /// Who is due a receipt.
    pub sessions: Vec<(u64, Site)>,
    /// The session and number of each whole parcel.
    pub parcels: Vec<(u64, u64)>,
    objects: Vec<Object>,
    unreadable: Vec<ParkedItem>,
}

impl Peer {
    pub(super) async fn take_in(self: &Arc<Self>, mut intake: Intake, message: Bytes) -> Intake {
        let (peer, is_small) = (self.clone(), message.len() < INLINE_BYTES / 4);
        let decoded = self.unseal(&message);
        // A small last piece may complete a large parcel.
        let is_whole = !matches!(&decoded, Ok(decoded) if matches!(decoded.envelope.body, Body::Piece(Piece { index: 1.., .. })));
        let work = move || {
            if let Err(reason) = decoded.and_then(|decoded| peer.read_message(&mut intake, decoded))
            {
                intake.bytes += message.len();
                intake.unreadable.push(ParkedItem::Message { bytes: message, reason });
            }
            intake
        };
        if is_small && is_whole { work() } else { blocking(work).await }
    }

    fn read_message(
        &self,
        intake: &mut Intake,
        Message { envelope, payload }: Message,
    ) -> Result<(), String> {
        let own_store = self.local.config.store.kind();
        if envelope.store != own_store {
            return Err(format!(
                "it comes from a {:.64?} store and this site runs {own_store}; both ends must use the same kind",
                envelope.store
            ));
        }
        let (Body::Probe(transmission) | Body::Piece(Piece { transmission, .. })) = envelope.body
        else {
            return Err("it is a control message, which does not belong in this queue".into());
        };
        let (Transmission { session, .. }, log) = (transmission, envelope.position.log);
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

        let plain = decompress(&payload).map_err(|error| error.to_string())?;
        intake.bytes += plain.len();
        let accepted = self.state.lock().receiver.accept(log, piece, plain);
        let whole = match accepted {
            Ok(Some(whole)) => whole,
            Ok(None) => return Ok(()),
            // The sender keeps it and tries again, so there is nothing to park.
            Err(error @ WireError::TooLarge { .. }) => {
                self.state.lock().last_receive_error =
                    Some(format!("a parcel was refused: {error}; raise limits.max_object here"));
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        };
        let Parcel { objects, commits } =
            Parcel::unpack(&whole).map_err(|error| error.to_string())?;
        self.meters.queue_latency.record_since(&commits, now_us().saturating_add_signed(skew_us));
        intake.parcels.push((session, piece.parcel));
        intake.bytes += objects.iter().map(Object::size).sum::<usize>().saturating_sub(whole.len());
        intake.objects.extend(objects);
        Ok(())
    }

    /// Makes everything in `intake` durable.
    pub(super) async fn apply(self: &Arc<Self>, intake: &mut Intake) -> Result<()> {
        if let Some(ParkedItem::Message { reason, .. }) = intake.unreadable.last() {
            let problem = format!("a message was parked: {reason}");
            self.meters.decode_error.add(self.park(std::mem::take(&mut intake.unreadable)).await?);
            tracing::warn!(peer = %self.name, "{problem}");
            self.state.lock().last_receive_error = Some(problem);
        }
        let objects = std::mem::take(&mut intake.objects);
        let (count, began_us) = (objects.len() as u64, steady_us());
        if count == 0 {
            return Ok(());
        }
        let refused = self.store.apply(&self.name, objects).await?;
        let applied = count - refused.len() as u64;
        self.meters.put_latency.record(steady_us() - began_us, applied);
        if let Some(Refused { object, reason, .. }) = refused.last() {
            let problem = format!("{} was parked: {reason}", object.id);
            let items =
                refused.into_iter().map(|refused| ParkedItem::Object(refused.into())).collect();
            self.meters.consume_fail.add(self.park(items).await?);
            tracing::warn!(peer = %self.name, "{problem}");
            self.state.lock().last_receive_error = Some(problem);
        }
        self.meters.consume.add(applied);
        Ok(())
    }

    async fn park(&self, items: Vec<ParkedItem>) -> Result<u64> {
        let parked = items
            .into_iter()
            .map(|item| Parked { peer: self.name.clone(), time_us: now_us(), item })
            .collect();
        let parking = self.local.parking.clone();
        blocking(move || parking.park(parked)).await
    }

    /// Tries one parked item again. It stays, and the reason is returned, if it still cannot be applied.
    pub async fn retry_parked(self: &Arc<Self>, number: u64, parked: Parked) -> Result<()> {
        self.retry_all(vec![(number, parked)])
            .await?
            .pop()
            .map_or(Ok(()), |(_, reason)| Err(StoreError::Refused(reason)))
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
        let Message { envelope, payload } = match item {
            ParkedItem::Object(refused) => return Ok(vec![refused.object]),
            ParkedItem::Message { bytes, .. } => self.unseal(&bytes)?,
        };
        match envelope.body {
            Body::Piece(Piece { index: 0, last: true, .. })
                if envelope.store == self.local.config.store.kind() =>
            {
                let parcel = decompress(&payload).and_then(|plain| Parcel::unpack(&plain));
                parcel.map(|parcel| parcel.objects).map_err(|error| error.to_string())
            }
            Body::Piece(Piece { index: 0, last: true, .. }) => {
                Err("it comes from another kind of store".into())
            }
            _ => Ok(Vec::new()),
        }
    }
}
