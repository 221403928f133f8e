//! Background tasks that are started again if they die, and stopped together.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::retry::Retry;

#[derive(Clone, Default)]
pub struct Tasks {
    /// Cancelling it drops every supervised task at its next await.
    pub stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    /// Runs `task()` until the daemon stops, and again whenever it ends or panics.
    pub fn supervise<F>(
        &self,
        name: impl Into<String>,
        mut task: impl FnMut() -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let name = name.into();
        self.spawn(async move {
            let mut retry = Retry::default();
            loop {
                if AssertUnwindSafe(task()).catch_unwind().await.is_err() {
                    tracing::error!(task = name, "a task panicked, and is started again");
                }
                retry.pause().await;
            }
        });
    }

    /// Runs a task once, unless the daemon stops first.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub async fn stop_all(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_runs_again() {
        let tasks = Tasks::default();
        let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
        let mut run = 0;
        tasks.supervise("flaky", move || {
            run += 1;
            started.send(run).unwrap();
            async move { assert!(run > 1, "the first run dies") }
        });
        assert_eq!((starts.recv().await, starts.recv().await), (Some(1), Some(2)));
        tasks.stop_all().await;
    }
}
