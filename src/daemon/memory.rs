//! Giving freed memory back. The allocator is also built without huge pages, which cost a busy
//! daemon half as much memory again.

const PURGE_AT_ONCE_KIB: std::ffi::c_long = 8 << 10;

/// A large object's buffers go back as they are freed, or several copies would count at once.
pub(super) fn tune_allocator() {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, PURGE_AT_ONCE_KIB);
}

/// The allocator purges only as it allocates, so a daemon at rest would keep its peak.
pub(super) fn give_back() {
    mimalloc::collect(true);
}
