//! The one thread that writes. Whatever arrives during one commit shares the next, and its fsync.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot};

use super::group::{Group, Sweep};
use crate::{
    clock::now_us,
    store::{Result, StoreError, blocking},
};

/// The wall clock may step, and a failed sweep is tried again, after at most this long.
const EXPIRY_RECHECK: Duration = Duration::from_secs(1);

/// Adds to a group, and returns what to do once the group's fate is known.
type Job = Box<dyn FnOnce(&mut Group) -> Reply + Send>;
type Reply = Box<dyn FnOnce(&Result<()>) + Send>;

enum Message {
    Join(Job),
    /// Runs with everything before it committed.
    Lead(Job),
    Stop,
}

pub struct Writer {
    /// Callers wait for their answers, which bounds it.
    queue: Sender<Message>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    pub fn start(group: Group) -> Result<Self> {
        let (queue, messages) = mpsc::channel();
        let thread = std::thread::Builder::new().name("store-writer".into());
        let runtime = Handle::current();
        let thread = thread.spawn(move || run(group, &messages, &runtime))?;
        Ok(Self { queue, thread: Mutex::new(Some(thread)) })
    }

    /// Runs `work` in the next group, and returns its result once that is on disk.
    pub async fn join<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Group) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(Message::Join, work).await
    }

    /// The same, as the first of its group.
    pub async fn lead<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Group) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(Message::Lead, work).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        message: fn(Job) -> Message,
        work: impl FnOnce(&mut Group) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let job: Job = Box::new(move |group| {
            let result = work(group);
            // The caller may have gone.
            Box::new(move |committed| drop(sender.send(committed.clone().and(result))))
        });
        self.queue.send(message(job)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    pub fn check(&self) -> Result<()> {
        let thread = self.thread.lock();
        let running = thread.as_ref().filter(|thread| !thread.is_finished());
        running.map(drop).ok_or_else(stopped)
    }

    /// Commits what is queued, and ends the thread.
    pub async fn stop(&self) {
        let thread = self.thread.lock().take();
        if let Some(thread) = thread
            && self.queue.send(Message::Stop).is_ok()
        {
            // A panic there has been printed already.
            drop(blocking(move || thread.join()).await);
        }
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("the store has stopped; try again once rabld has restarted".into())
}

fn run(mut group: Group, messages: &Receiver<Message>, runtime: &Handle) {
    let mut replies: Vec<Reply> = Vec::new();
    let mut no_sweep_before = Instant::now();
    loop {
        let first = match until_expiry(&group, no_sweep_before) {
            None => messages.recv().map_err(RecvTimeoutError::from),
            Some(wait) => messages.recv_timeout(wait.min(EXPIRY_RECHECK)),
        };
        let first = match first {
            Ok(message) => Some(message),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        for message in first.into_iter().chain(messages.try_iter()) {
            match message {
                Message::Join(job) => replies.push(job(&mut group)),
                Message::Lead(job) => {
                    commit(&mut group, &mut replies, runtime);
                    replies.push(job(&mut group));
                }
                Message::Stop => return commit(&mut group, &mut replies, runtime),
            }
            if group.is_full() {
                break;
            }
        }
        commit(&mut group, &mut replies, runtime);

        if until_expiry(&group, no_sweep_before) == Some(Duration::ZERO) {
            no_sweep_before = Instant::now() + sweep(&mut group);
        }
    }
}

fn commit(group: &mut Group, replies: &mut Vec<Reply>, runtime: &Handle) {
    let committed = group.commit();
    let (count, replies) = (replies.len(), std::mem::take(replies));
    let answer = move || replies.into_iter().for_each(|reply| reply(&committed));
    if count > 1 {
        // Waking a task from outside the runtime can cost a system call, so only one is.
        runtime.spawn(async move { answer() });
    } else {
        answer();
    }
}

fn until_expiry(group: &Group, not_before: Instant) -> Option<Duration> {
    let due = Duration::from_micros(group.committer.next_expiry_us?.saturating_sub(now_us()));
    Some(due.max(not_before.saturating_duration_since(Instant::now())))
}

/// Expires some values, and says how long to leave it before the next time.
fn sweep(group: &mut Group) -> Duration {
    let found = group.expire();
    match group.commit().and(found) {
        Ok(Sweep::Partial) => Duration::ZERO,
        // Readers already treat what is due as gone, so it can wait and share a commit.
        Ok(Sweep::Complete) => EXPIRY_RECHECK / 10,
        Err(error) => {
            tracing::debug!("expired values cannot be removed yet: {error}");
            EXPIRY_RECHECK
        }
    }
}
