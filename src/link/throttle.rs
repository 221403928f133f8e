//! A bandwidth limit.

/// After a quiet spell, this much time's worth may go at once.
const BURST_US: u64 = 100_000;

#[derive(Debug, Default)]
pub(super) struct Throttle {
    bytes_per_second: Option<u64>,
    /// When everything sent so far will have been paid for.
    paid_us: u64,
}

impl Throttle {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, paid_us: 0 }
    }

    pub fn bytes_per_second(&self) -> Option<u64> {
        self.bytes_per_second
    }

    pub fn ready_at(&self) -> u64 {
        self.paid_us
    }

    pub fn spend(&mut self, bytes: usize, now_us: u64) {
        if let Some(rate) = self.bytes_per_second {
            self.paid_us = self.paid_us.max(now_us.saturating_sub(BURST_US))
                + bytes as u64 * 1_000_000 / rate.max(1);
        }
    }
}
