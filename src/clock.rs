//! Clocks and random identifiers: the inputs that the pure core takes as arguments.

use std::{
    sync::LazyLock,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

/// Microseconds since the Unix epoch. It may step in either direction.
pub fn now_us() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, micros)
}

pub fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// A time in microseconds as RFC 3339 text.
pub fn rfc3339(time_us: u64) -> String {
    // The format ends with the year 9999, and a peer's clock may say anything.
    const LAST_US: u64 = 253_402_300_799_999_999;
    let time = UNIX_EPOCH + Duration::from_micros(time_us.min(LAST_US));
    humantime::format_rfc3339_micros(time).to_string()
}

/// A number from the operating system's generator, for names that must never repeat.
pub fn random_id() -> u64 {
    getrandom::u64().expect("the operating system supplies random numbers")
}

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Microseconds on a clock that never steps.
pub fn steady_us() -> u64 {
    micros(STARTED.elapsed())
}

/// Sleeps until [`steady_us`] reaches `at_us`, or for ever if there is none.
pub async fn sleep_until(at_us: Option<u64>) {
    match at_us {
        Some(at_us) => {
            tokio::time::sleep_until((*STARTED + Duration::from_micros(at_us)).into()).await
        }
        None => std::future::pending().await,
    }
}
