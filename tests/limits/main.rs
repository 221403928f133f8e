//! Input that is too large, too slow or malformed gets a refusal, and costs little memory.

#[path = "../support/mod.rs"]
mod support;

mod forge;
mod fuzz;
mod messages;
mod requests;

/// What the documentation promises for a daemon with default settings.
const MEMORY_CAP_MIB: u64 = 256;

#[track_caller]
fn assert_within_memory_cap(site: &support::Site) {
    let peak = site.peak_memory_mib();
    assert!(peak < MEMORY_CAP_MIB, "the daemon took {peak} MiB");
}
