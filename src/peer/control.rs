//! Heartbeats and receipts, in and out.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::Peer;
use crate::{
    clock::{now_us, steady_us},
    wire::{Body, Envelope, Heartbeat, Message, ParkedObjects, Receipt},
};

/// A peer that was away for more restarts than this is synced, as if we had been restored.
const EPOCHS_TOLD: usize = 64;
/// A consumer that has held the same messages for this long is stuck, and wants no probes.
const STUCK_AFTER_US: u64 = 2_000_000;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const MAX_EXAMPLE_CHARS: usize = 500;

impl Peer {
    /// A message from this daemon to the peer.
    pub(super) fn seal(&self, body: Body, payload: Bytes) -> Bytes {
        let config = &self.local.config;
        let envelope = Envelope {
            site: config.cluster_name.clone(),
            node: config.node_name.clone(),
            to: self.name.clone(),
            store: config.store.kind().into(),
            position: self.local.log.head(),
            body,
        };
        Message { envelope, payload }.encode()
    }

    /// Decodes a message, and checks that it is from the peer and for us.
    pub(super) fn unseal(&self, bytes: &Bytes) -> Result<Message, String> {
        let message = Message::decode(bytes).map_err(|error| error.to_string())?;
        let Envelope { site, to, node, .. } = &message.envelope;
        if *site != self.name || *to != self.local.config.cluster_name {
            return Err(format!(
                "it is from {site:.64?} for {to:.64?}, so it belongs to another link"
            ));
        }
        crate::config::check_name(node).map_err(|_| "its sender's node name is malformed")?;
        Ok(message)
    }

    pub(super) fn parked_here(&self) -> ParkedObjects {
        let tally = self.local.parking.tally(&self.name);
        ParkedObjects {
            count: tally.objects,
            example: tally.example.map(|text| text.chars().take(MAX_EXAMPLE_CHARS).collect()),
        }
    }

    pub(super) fn beat(&self, index: usize, wants_reply: bool) {
        let parked = self.parked_here();
        let (state, stamp_us) = (self.state.lock(), steady_us());
        let route = &state.routes[index];
        if route.open.is_none() || route.is_blocked() {
            return;
        }
        let heartbeat = Heartbeat {
            stamp_us,
            wall_us: now_us(),
            echoes: state.presence.echoes(stamp_us),
            wants_reply,
            history: self.local.log.history().latest(EPOCHS_TOLD),
            sends: self.config.direction.sends(),
            receives: self.config.direction.receives(),
            paused: state.ledger.paused,
            flowing: route.consuming
                && route
                    .busy_since_us
                    .is_none_or(|since| stamp_us.saturating_sub(since) < STUCK_AFTER_US),
            parked,
            refusal: state.presence.own_refusal(stamp_us),
        };
        let summary = state.summary.clone();
        drop(state);
        self.ports[index].post(None, self.seal(Body::Heartbeat(heartbeat), summary));
    }

    pub(super) fn beat_everywhere(&self, wants_reply: bool) {
        (0..self.ports.len()).for_each(|index| self.beat(index, wants_reply));
    }

    /// Resolves once a heartbeat that the peer sent after this call has been taken in.
    pub(super) async fn exchange_heartbeats(&self) {
        let since_us = Some(steady_us());
        let answered = || {
            self.until(move |state| {
                state
                    .presence
                    .nodes()
                    .values()
                    .any(|node| node.echoed_stamp_us >= since_us)
                    .then_some(())
            })
        };
        self.beat_everywhere(true);
        while tokio::time::timeout(ASK_AGAIN_AFTER, answered()).await.is_err() {
            self.beat_everywhere(true);
        }
    }

    pub(super) fn take_control(self: &Arc<Self>, index: usize, bytes: &Bytes) {
        let Message { mut envelope, payload } = match self.unseal(bytes) {
            Ok(message) => message,
            Err(reason) => {
                self.meters.decode_error.add(1);
                self.state.lock().last_receive_error =
                    Some(format!("a control message was unreadable: {reason}"));
                return;
            }
        };
        match std::mem::replace(&mut envelope.body, Body::Answer { id: 0, error: None }) {
            Body::Heartbeat(heartbeat) => self.take_heartbeat(index, &envelope, heartbeat, payload),
            Body::Receipt(receipt) => self.take_receipt(&envelope, &receipt),
            Body::Question { id, topic } => {
                self.take_question(index, envelope.node, id, topic, payload)
            }
            Body::Answer { id, error } => self.take_answer(id, error.map_or(Ok(payload), Err)),
            Body::Piece(_) | Body::Probe(_) => self.meters.decode_error.add(1),
        }
    }

    fn take_heartbeat(&self, index: usize, from: &Envelope, heartbeat: Heartbeat, summary: Bytes) {
        let reply = self.update(|state| {
            state.ledger.check(&from.node, &heartbeat.history);
            state.ledger.witness(&from.node, from.position);
            if heartbeat.flowing {
                state.routes[index].flowing_us = Some(steady_us());
            }
            state.presence.hear(from, heartbeat, summary, index, steady_us(), now_us())
        });
        if reply {
            self.beat(index, false);
        }
    }

    fn take_receipt(&self, from: &Envelope, receipt: &Receipt) {
        let settled = self.update(|state| {
            state.ledger.witness(&from.node, from.position);
            state.presence.hear_of_parked(&from.node, &receipt.parked);
            state.receipt_us = steady_us();
            let settled = state.sender.receive(receipt, steady_us());
            if !settled.is_empty() || !receipt.staged.is_empty() {
                state.progress_us = steady_us();
            }
            settled
        });
        let now_us = now_us();
        for load in settled {
            self.meters.delivered.add(load.objects);
            self.meters.commit_to_receipt.record_since(&load.note.commits, now_us);
            if let Some(done) = load.note.done {
                done.send(()).ok();
            }
        }
    }
}
