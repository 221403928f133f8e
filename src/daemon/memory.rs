//! Giving freed memory back. By default the allocator keeps about as much again as is in use.

use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_purge_delay};

/// Long enough for a busy daemon to reuse a page, which is cheaper than faulting in a new one.
const PURGE_DELAY_MS: std::ffi::c_long = 25;
const PURGE_AT_ONCE_KIB: std::ffi::c_long = 8 << 10;

pub(super) fn tune_allocator() {
    mimalloc::option_set(mi_option_purge_delay, PURGE_DELAY_MS);
    mimalloc::option_set(mi_option_arena_purge_immediate_size, PURGE_AT_ONCE_KIB);
}

/// The allocator purges only as it allocates, so a daemon at rest would keep its peak.
pub(super) fn give_back() {
    mimalloc::collect(true);
}
