//! Real daemons and brokers are crashed, wiped, starved and cut off, and nothing may be lost.

#[path = "../support/mod.rs"]
mod support;

mod brokers;
mod catch_up;
mod daemons;
mod disk;
mod network;
mod parked;
mod queues;

use support::{Site, link};

/// London and Paris, each on the given broker and not yet started.
fn pair_on(london_url: &str, paris_url: &str) -> (Site, Site) {
    let mut london = Site::on("london", london_url);
    let mut paris = Site::on("paris", paris_url);
    link(&mut london, &mut paris);
    (london, paris)
}

/// Starts both with the bucket `load` hooked, and waits until each has reached the other.
///
/// Adding a hook starts a sync, which could repair a loss that the link itself should have
/// prevented. So it ends before any fault begins.
fn start_both(london: &mut Site, paris: &mut Site) {
    london.start_hooked("load");
    paris.start_hooked("load");
    support::settle(&[london, paris]);
}
