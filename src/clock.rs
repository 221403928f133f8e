//! The wall clock, and random identifiers: the two inputs that the pure core takes as arguments.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
