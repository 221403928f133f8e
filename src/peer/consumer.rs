//! From one of the peer's brokers to the store: apply durably, then send receipts, then ack.

use std::{convert::Infallible, sync::Arc};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::block_in_place,
};

use super::{Peer, apply::Intake, reader::INLINE_BYTES, state::report, unpack::Unpacked};
use crate::{
    amqp::{Consumer, Deliveries, Delivery},
    clock::steady_us,
    retry::Retry,
    store::{StoreError, blocking},
    wire::Body,
};

/// How much is applied in one commit, if that much has arrived.
const ROUND_BYTES: usize = 4 << 20;

/// A message that waits for its round, and its share of the memory for those.
struct Ready {
    unpacked: Unpacked,
    tag: u64,
    place: OwnedSemaphorePermit,
}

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
        let connection = port.connect(&self.local.config, "consuming").await?;
        let (consumer, deliveries) = Consumer::open(connection, &port.topology).await?;
        let _consuming = Consuming(self, index);
        self.update(|state| {
            (state.routes[index].consuming, state.routes[index].consumer_error) = (true, None)
        });
        self.beat(index, false);
        let (ready, mut waiting) = mpsc::unbounded_channel::<Ready>();
        let applying = async {
            while let Some(first) = tokio::select! {
                biased;
                () = self.until(|state| (!state.is_running(steady_us())).then_some(())) => None,
                first = waiting.recv() => first,
            } {
                self.state.lock().routes[index].busy_since_us = Some(steady_us());
                let (mut round, mut next, mut last_tag) = (Vec::new(), Some(first), 0);
                let (mut places, mut bytes) = (Vec::new(), 0);
                while let Some(Ready { unpacked, tag, place }) = next {
                    (bytes, last_tag) = (bytes + unpacked.size(), tag);
                    round.push(unpacked);
                    places.push(place);
                    next = if bytes < ROUND_BYTES { waiting.try_recv().ok() } else { None };
                }
                self.apply_round(index, round).await?;
                consumer.ack_through(last_tag).await?;
                self.state.lock().routes[index].busy_since_us = None;
                retry.reset();
            }
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            Err(error) = self.unpack_ahead(deliveries, ready) => return Err(error),
            applied = applying => applied?,
        }
        consumer.connection.close().await;
        Ok(())
    }

    /// Unpacks the next round's messages while this round is applied.
    async fn unpack_ahead(
        self: &Arc<Self>,
        mut deliveries: Deliveries,
        ready: mpsc::UnboundedSender<Ready>,
    ) -> anyhow::Result<Infallible> {
        let room = Arc::new(Semaphore::new(2 * ROUND_BYTES));
        loop {
            let Delivery { message, tag } = deliveries.next().await?;
            let (peer, is_small) = (self.clone(), message.len() < INLINE_BYTES / 4);
            let unpack = move || peer.unpack(message);
            let unpacked = if is_small { unpack() } else { blocking(unpack).await };
            let place = room
                .clone()
                .acquire_many_owned(unpacked.size().min(2 * ROUND_BYTES) as u32)
                .await?;
            // The other end outlives this future.
            ready.send(Ready { unpacked, tag, place }).ok();
        }
    }

    /// After an error the queue is given up, so that this daemon or another gets the messages again.
    async fn apply_round(
        self: &Arc<Self>,
        index: usize,
        round: Vec<Unpacked>,
    ) -> Result<(), StoreError> {
        let is_small = round.iter().map(Unpacked::size).sum::<usize>() < INLINE_BYTES / 16;
        let peer = self.clone();
        let take_in = move || {
            let intake = peer.take_in(round);
            // Were the sender restored from a backup, only this record would show what it had lost.
            peer.save(false).map(|()| intake)
        };
        // A lone write should not wait for two threads to wake.
        let mut intake = if is_small { block_in_place(take_in) } else { blocking(take_in).await }?;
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
