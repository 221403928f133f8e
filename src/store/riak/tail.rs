//! Moves writes from the hook's spool into the change log, each exactly once, and conflicts into theirs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{
    client::unreachable,
    codec,
    node::Node,
    rules,
    spool::{PAGE_BYTES, Page, Place, Record, Spool},
};
use crate::{
    clock::now_us,
    retry::Retry,
    store::{
        Conflict, Local, Result, StoreError, blocking,
        log::{Change, Entry, Event, Keep},
    },
};

const PLACE: &str = "riak.spool";
const LONGEST_PAUSE: Duration = Duration::from_millis(40);

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Everything before this place is in the change log.
    pub logged: Option<Place>,
    pub fault: Option<StoreError>,
    pub losses: u64,
}

pub struct Tail {
    local: Local,
    dir: PathBuf,
    spool: Spool,
    node: Arc<Node>,
    pub progress: watch::Sender<Progress>,
}

impl Tail {
    /// Blocks.
    pub fn open(local: Local, dir: &Path, node: Arc<Node>) -> Result<Self> {
        let progress =
            watch::Sender::new(Progress { logged: local.disk.load(PLACE)?, ..Progress::default() });
        Ok(Self { local, dir: dir.to_owned(), spool: Spool::new(dir), node, progress })
    }

    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut retry = Retry::default();
        let mut promised = None;
        while !stop.is_cancelled() {
            let tail = self.clone();
            let copied = blocking(move || tail.copy_page()).await;
            let fault = copied.as_ref().err().cloned();
            self.progress.send_if_modified(|progress| {
                std::mem::replace(&mut progress.fault, fault).is_some() || copied.is_err()
            });
            let wait = async {
                match copied {
                    Ok(Some(pause)) => {
                        promised = None;
                        retry.reset();
                        if !pause.is_zero() {
                            tokio::time::sleep(pause).await;
                        }
                    }
                    // With Riak down, the spool is still read: it may hold writes that no peer has.
                    Ok(None) if self.await_more(&mut promised).await.is_ok() => {}
                    _ => retry.pause().await,
                }
            };
            stop.run_until_cancelled(wait).await;
        }
    }

    /// `promised` is where the hook last said that the spool ends.
    async fn await_more(&self, promised: &mut Option<Place>) -> Result<()> {
        let logged = self.progress.borrow().logged.unwrap_or(Place { segment: 0, offset: 0 });
        if promised.take().is_some_and(|end| end != logged) {
            // What it wrote cannot be read, and only a finished segment can be given up.
            return self.node.rotate().await;
        }
        *promised = self.node.end_beyond(logged).await?;
        Ok(())
    }

    /// Says how long to pause before the next, or `None` if it got no further. Blocks.
    fn copy_page(&self) -> Result<Option<Duration>> {
        let Local { disk, log, conflicts, .. } = &self.local;
        let unreadable = |error| unreachable(&self.dir, &error);
        let logged = self.progress.borrow().logged;
        let Some(Page { records, loss, next }) = self.spool.read(logged).map_err(unreadable)?
        else {
            return Ok(None);
        };
        let bytes = records.iter().map(|record| record.object.len()).sum();
        disk.ensure_room(bytes as u64)?;
        let (mut entries, losers) = sort_out(&records);
        conflicts.record(losers)?;
        if let Some(loss) = loss {
            warn!("writes may be missing from the spool, so a sync will follow: {loss}");
            entries.push(Entry { time_us: now_us(), event: Event::Gap(None) });
        }
        let mut batch = disk.db.batch();
        disk.stage(&mut batch, PLACE, &next);
        log.append(batch, entries, Keep::Objects)?;
        self.progress.send_modify(|progress| {
            progress.logged = Some(next);
            progress.losses += u64::from(loss.is_some());
        });
        if logged.is_some_and(|logged| logged.segment != next.segment) {
            self.spool.release(next).map_err(unreadable)?;
        }
        Ok(Some(pause_after(records.len(), bytes)))
    }

    /// Returns once the log holds everything before `end`.
    pub async fn reach(&self, end: Place) -> Result<()> {
        let mut progress = self.progress.subscribe();
        let reached = |progress: &Progress| progress.logged >= Some(end);
        let settled =
            progress.wait_for(|progress| reached(progress) || progress.fault.is_some()).await;
        settled
            .ok()
            .filter(|progress| !reached(progress))
            .and_then(|progress| progress.fault.clone())
            .map_or(Ok(()), Err)
    }
}

/// When writes come in crowds, a pause lets them share one commit, one message and one receipt.
/// Those cost CPU that Riak needs, so it grows with the load. A lone write and a backlog never wait.
fn pause_after(records: usize, bytes: usize) -> Duration {
    if records < 2 || bytes >= PAGE_BYTES / 8 * 7 {
        return Duration::ZERO;
    }
    LONGEST_PAUSE.min(Duration::from_millis((records + (bytes >> 14)) as u64))
}

/// The local writes among `records`, and the losers of the contested objects.
fn sort_out(records: &[Record]) -> (Vec<Entry>, Vec<Conflict>) {
    let (mut entries, mut losers) = (Vec::with_capacity(records.len()), Vec::new());
    for &Record { time_us, is_contested, ref object } in records {
        match codec::decode(object) {
            Ok(object) if is_contested => losers.extend(rules::losers(&object, time_us)),
            Ok(object) => entries.push(Change::local(Arc::new(object), true).at(time_us)),
            Err(why) => {
                error!(
                    "an object from Riak cannot be replicated, and `rablctl verify` will name it: {why}"
                );
                entries.push(Entry { time_us, event: Event::Gap(None) });
            }
        }
    }
    (entries, losers)
}
