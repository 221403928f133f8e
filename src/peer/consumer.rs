//! From one of the peer's brokers to the store: apply durably, then send receipts, then ack.

use std::sync::Arc;

use super::{Peer, apply::Intake, state::report};
use crate::{
    amqp::{Consumer, Delivery},
    clock::steady_us,
    retry::Retry,
    store::{StoreError, blocking},
    wire::Body,
};

/// How much is applied in one commit, if that much has arrived.
const ROUND_BYTES: usize = 4 << 20;

/// Marks the consumer gone however its task ends.
struct Consuming<'a>(&'a Peer, usize);

impl Drop for Consuming<'_> {
    fn drop(&mut self) {
        self.0.update(|state| {
            (state.routes[self.1].consuming, state.routes[self.1].busy_since_us) = (false, None)
        });
    }
}

impl Peer {
    pub(super) async fn consume(self: Arc<Self>, index: usize) {
        let mut retry = Retry::default();
        loop {
            // The route carries our receipts, and opens only once the peer has declared its queue.
            self.until(|state| {
                (state.is_running(steady_us()) && state.routes[index].open.is_some()).then_some(())
            })
            .await;
            if let Err(error) = self.run_consumer(index, &mut retry).await {
                self.update(|state| {
                    let current = &mut state.routes[index].consumer_error;
                    report(
                        &self.name,
                        current,
                        &mut state.last_receive_error,
                        format!("{error:#}"),
                    );
                });
                retry.pause().await;
            }
        }
    }

    /// Returns when the link is paused or refused. A paused consumer must let go, not hold.
    async fn run_consumer(self: &Arc<Self>, index: usize, retry: &mut Retry) -> anyhow::Result<()> {
        self.store.health().await.or_else(|error| {
            if matches!(error, StoreError::Refused(_)) { Ok(()) } else { Err(error) }
        })?;
        let port = &self.ports[index];
        let mut consumer =
            Consumer::open(port.connect(&self.local.config, "consuming").await?, &port.topology)
                .await?;
        let _consuming = Consuming(self, index);
        self.update(|state| {
            (state.routes[index].consuming, state.routes[index].consumer_error) = (true, None)
        });
        self.beat(index, false);
        loop {
            let first = tokio::select! {
                biased;
                () = self.until(|state| (!state.is_running(steady_us())).then_some(())) => break,
                delivery = consumer.next() => delivery?,
            };
            self.state.lock().routes[index].busy_since_us = Some(steady_us());
            let (mut intake, mut next, mut last_tag) = (Intake::default(), Some(first), 0);
            while let Some(Delivery { message, tag }) = next {
                (intake, last_tag) = (self.take_in(intake, message).await, tag);
                next = if intake.bytes < ROUND_BYTES { consumer.next_waiting()? } else { None };
            }
            self.finish_round(index, intake).await?;
            consumer.ack_through(last_tag).await?;
            self.state.lock().routes[index].busy_since_us = None;
            retry.reset();
        }
        consumer.connection.close().await;
        Ok(())
    }

    /// After an error the queue is given up, so that this daemon or another gets the messages again.
    async fn finish_round(
        self: &Arc<Self>,
        index: usize,
        mut intake: Intake,
    ) -> Result<(), StoreError> {
        // Were the sender restored from a backup, only this record would show what it had lost.
        let peer = self.clone();
        blocking(move || peer.save(false)).await?;
        self.apply(&mut intake).await?;
        self.send_receipts(index, &intake);
        Ok(())
    }

    fn send_receipts(&self, index: usize, intake: &Intake) {
        let parked = self.parked_here();
        let mut state = self.state.lock();
        for (session, parcel) in &intake.parcels {
            state.receiver.applied(*session, *parcel);
        }
        for (session, node) in &intake.sessions {
            if let Some(receipt) = state.receiver.receipt(*session, parked.clone()) {
                self.ports[index]
                    .post(Some(node), self.seal(Body::Receipt(receipt), bytes::Bytes::new()));
            }
        }
    }
}
