//! A named target: a reader whose cursor moves only once its destination has taken the events.
//!
//! After any failure it starts again from the saved cursor, so delivery is at least once. If the
//! log no longer reaches back that far, it sends a gap and then a snapshot.

mod amqp;
mod file;
mod mqtt;
mod plan;
mod sink;
mod status;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub(super) use plan::Plan;
use sink::{Message, Outlet};
use status::Progress;
pub use status::{TargetState, TargetStatus};

use super::{
    FeedError, Start,
    event::{Event, Gap},
    reader::{Reader, STALL_LIMIT},
    source::Source,
    start::position,
};
use crate::{
    object::Position,
    retry::Retry,
    store::{self, Disk, blocking, log::Pin},
    tasks::Tasks,
};

const BATCH_BYTES: usize = 512 << 10;
/// Lets a busy site's writes share one confirmation and one save of the cursor.
const GATHERING: Duration = Duration::from_millis(10);
/// How long a delivery may take before the target shows as blocked, or a `stop` abandons it.
const SLOW_DELIVERY: Duration = Duration::from_secs(3);

pub(super) struct Target {
    plan: Plan,
    source: Source,
    disk: Disk,
    pin: Pin,
    paused: watch::Sender<bool>,
    /// Held while `paused` is being changed.
    switching: tokio::sync::Mutex<()>,
    progress: watch::Sender<Progress>,
}

impl Target {
    pub async fn start(
        plan: Plan,
        source: &Source,
        disk: &Disk,
        tasks: &Tasks,
    ) -> Result<Arc<Self>> {
        let (source, disk) = (source.clone(), disk.clone());
        let target = Arc::new(blocking(move || Self::load(plan, source, disk)).await?);
        let (name, runner, meter) = (&target.plan.name, target.clone(), target.clone());
        tasks.supervise(format!("target {name}"), move || runner.clone().run());
        tasks.supervise(format!("target {name}'s lag"), move || meter.clone().measure());
        Ok(target)
    }

    /// A new target's cursor is saved at once, so that a crash cannot move its start. Blocks.
    fn load(plan: Plan, source: Source, disk: Disk) -> Result<Self> {
        let cursor = match disk.load(&plan.record("cursor"))? {
            Some(cursor) => cursor,
            None => {
                let first = position(source.log.history(), plan.start.offset(&source.log)?);
                let cursor = (plan.start != Start::Snapshot).then_some(first);
                disk.save(&plan.record("cursor"), &cursor)?;
                cursor
            }
        };
        let paused = disk.load(&plan.record("paused"))?.unwrap_or(false);
        Ok(Self {
            pin: source.log.pin(cursor.map_or(u64::MAX, |position| position.offset)),
            paused: watch::Sender::new(paused),
            switching: Default::default(),
            progress: watch::Sender::new(Progress::new(cursor, paused)),
            plan,
            source,
            disk,
        })
    }

    pub async fn set_paused(self: &Arc<Self>, paused: bool) -> store::Result<()> {
        let _switching = self.switching.lock().await;
        let target = self.clone();
        // One step, so that a caller who gives up cannot leave it saved but not in effect.
        blocking(move || {
            let saved = target.disk.save(&target.plan.record("paused"), &paused);
            saved.map(|()| target.paused.send_replace(paused))
        })
        .await?;
        let in_effect = |progress: &Progress| (progress.state == TargetState::Stopped) == paused;
        self.progress.subscribe().wait_for(in_effect).await.ok();
        Ok(())
    }

    async fn run(self: Arc<Self>) {
        let mut retry = Retry::default();
        loop {
            if *self.paused.borrow() {
                self.set_state(TargetState::Stopped);
                self.until_paused_is(false).await;
                self.set_state(TargetState::Connecting);
            }
            let overdue = async {
                self.until_paused_is(true).await;
                sleep(SLOW_DELIVERY).await;
            };
            tokio::select! {
                outcome = self.deliver_until_paused(&mut retry) => if let Err(error) = outcome {
                    self.note_failure(TargetState::Disconnected, format!("{error:#}"));
                    retry.pause().await;
                },
                () = overdue => {}
            }
        }
    }

    async fn until_paused_is(&self, wanted: bool) {
        self.paused.subscribe().wait_for(|paused| *paused == wanted).await.ok();
    }

    async fn deliver_until_paused(&self, retry: &mut Retry) -> Result<()> {
        let mut outlet = self.plan.sink.connect().await?;
        let (mut reader, mut events) = self.open_reader().await?;
        loop {
            let patience = if reader.position().is_none() { STALL_LIMIT } else { Duration::MAX };
            let mut delivery = Box::pin(self.deliver(&mut *outlet, events));
            let Ok(outcome) = timeout(patience, &mut delivery).await else {
                // The batch in hand shows when the destination is back, with no snapshot held open.
                drop(reader);
                delivery.await?;
                bail!("the destination stalled inside a snapshot, which starts again");
            };
            drop(delivery);
            outcome?;
            if let Some(position) = reader.position() {
                self.advance(position).await?;
            }
            if reader.is_caught_up() {
                self.note_success();
                retry.reset();
                sleep(GATHERING).await;
            }
            tokio::select! {
                biased;
                () = self.until_paused_is(true) => return Ok(()),
                error = outlet.failure() => return Err(error),
                () = reader.ready() => events = reader.next().await?.events,
            }
        }
    }

    /// Also returns the events that must go before the reader's.
    async fn open_reader(&self) -> Result<(Reader, Vec<Event>), FeedError> {
        let open =
            |start| Reader::open(&self.source, start, self.plan.selection.clone(), BATCH_BYTES);
        let start = self.progress.borrow().cursor.map_or(Start::Snapshot, Start::After);
        match open(start).await {
            Err(FeedError::Gone(cause)) => {
                let reason = format!("{cause}; a snapshot follows");
                self.note_failure(TargetState::Connecting, reason.clone());
                let gap = Gap { position: None, bucket: None, key: None, reason };
                Ok((open(Start::Snapshot).await?, vec![Event::Gap(gap)]))
            }
            opened => Ok((opened?, Vec::new())),
        }
    }

    async fn deliver(&self, outlet: &mut dyn Outlet, events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let (count, max_bytes) = (events.len() as u64, self.plan.max_message_bytes);
        let render = move || events.iter().map(|event| Message::of(event, max_bytes)).collect();
        let (mut messages, mut retry): (Vec<_>, _) = (blocking(render).await, Retry::default());
        while let Some(obstacle) = self.watch_delivery(outlet.deliver(&mut messages)).await? {
            self.note_failure(TargetState::Blocked, obstacle);
            retry.pause().await;
        }
        self.note_delivered(count);
        Ok(())
    }

    async fn watch_delivery<T>(&self, delivery: impl Future<Output = T>) -> T {
        let mut delivery = pin!(delivery);
        if let Ok(outcome) = timeout(SLOW_DELIVERY, &mut delivery).await {
            return outcome;
        }
        self.set_state(TargetState::Blocked);
        delivery.await
    }

    /// A save that a power cut undoes only causes duplicates, so it does not wait for the disk.
    async fn advance(&self, position: Position) -> store::Result<()> {
        if self.progress.borrow().cursor != Some(position) {
            let (disk, record) = (self.disk.clone(), self.plan.record("cursor"));
            blocking(move || disk.save_lazily(&record, &Some(position))).await?;
            self.pin.set(position.offset);
            self.progress.send_modify(|progress| progress.cursor = Some(position));
            self.note_success();
        }
        Ok(())
    }
}
