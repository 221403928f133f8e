//! Jittered back-off that never gives up. No other module names the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoff, backoff::Backoff};

/// Low, so that traffic resumes within seconds of a network's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Retry(ExponentialBackoff);

impl Default for Retry {
    fn default() -> Self {
        let first = Duration::from_millis(50);
        Self(ExponentialBackoff {
            current_interval: first,
            initial_interval: first,
            max_interval: LONGEST_PAUSE,
            max_elapsed_time: None,
            ..ExponentialBackoff::default()
        })
    }
}

impl Retry {
    /// Sleeps, for longer at each call.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0.next_backoff().unwrap_or(LONGEST_PAUSE)).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
