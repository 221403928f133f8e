//! From the sender to our broker.

use std::{convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream::FuturesOrdered};

use super::{Count, Peer};
use crate::{
    amqp::{self, AmqpError, Outcome, Route},
    clock::{sleep_until, steady_us},
};

const REDECLARE_INTERVAL: Duration = Duration::from_secs(1);
const UNANSWERED_US: u64 = 15_000_000;

/// Objects whose publish has no outcome yet. If it never gets one, they count as failed.
struct Unconfirmed<'a> {
    objects: u64,
    failed: &'a Count,
}

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        self.failed.add(self.objects);
    }
}

impl Peer {
    /// Whatever the broker says, a piece goes again until a receipt covers it.
    pub(super) async fn publish(&self, index: usize, route: &Route) -> amqp::Result<Infallible> {
        let mut changed = self.changed.subscribe();
        let mut confirms = FuturesOrdered::new();
        loop {
            let next = {
                let (mut state, now_us) = (self.state.lock(), steady_us());
                let flowing = state.routes[index].peer_is_flowing(now_us);
                state.primed |= flowing;
                if state.primed && state.is_running(now_us) {
                    state.sender.transmit(flowing, now_us)
                } else {
                    Err(None)
                }
            };
            match next {
                Ok(outgoing) => {
                    // The lane may have room for another parcel now.
                    self.changed.send_replace(());
                    let unconfirmed = Unconfirmed {
                        objects: outgoing.objects,
                        failed: &self.meters.publish_fail,
                    };
                    let confirm =
                        route.publish(&self.seal(outgoing.body, outgoing.payload)).await?;
                    confirms.push_back(async move { (unconfirmed, confirm.outcome().await) });
                }
                Err(wake_us) => tokio::select! {
                    biased;
                    Some((unconfirmed, outcome)) = confirms.next() => self.count_outcome(unconfirmed, outcome?)?,
                    () = self.offered.notified() => {}
                    _ = changed.changed() => {}
                    () = sleep_until(wake_us) => {}
                },
            }
        }
    }

    fn count_outcome(&self, mut unconfirmed: Unconfirmed, outcome: Outcome) -> amqp::Result<()> {
        let count = match outcome {
            Outcome::Stored => &self.meters.publish,
            Outcome::Returned => {
                let problem = "the broker returned a message: its queue is missing or unbound";
                self.state.lock().last_send_error = Some(problem.into());
                &self.meters.returned
            }
            // A channel opened while a quorum queue had no leader rejects everything, for ever.
            Outcome::Rejected => return Err(AmqpError::new("the broker rejected a message")),
        };
        count.add(std::mem::take(&mut unconfirmed.objects));
        Ok(())
    }

    /// Declares the queue again whenever it may be gone: the peer is not taking from it, or messages
    /// come back. Gives the connection up if what it publishes seems to reach no one.
    pub(super) async fn keep_queue(&self, index: usize, route: &Route) -> amqp::Result<Infallible> {
        let (mut returned, mut excused_us) = (0, steady_us());
        loop {
            let returned_before = std::mem::replace(&mut returned, self.meters.returned.get());
            let in_use = {
                let (state, now_us) = (self.state.lock(), steady_us());
                let flowing = state.routes[index].peer_is_flowing(now_us);
                if !flowing
                    || state.sender.queued_bytes() == 0
                    || !state.is_running(now_us)
                    || route.connection.is_blocked()
                {
                    excused_us = now_us;
                }
                if now_us.saturating_sub(excused_us.max(state.receipt_us)) > UNANSWERED_US {
                    return Err(AmqpError::new(
                        "the peer is consuming, but nothing published on this connection gets a receipt",
                    ));
                }
                flowing && returned == returned_before
            };
            if !in_use && route.redeclare().await? == 0 {
                self.update(|state| state.primed = true);
            }
            tokio::time::sleep(REDECLARE_INTERVAL).await;
        }
    }
}
