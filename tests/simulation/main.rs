//! A seeded simulation of the shipped merge, link and sync logic, for 2 to 5 sites.
//!
//! A schedule writes at every site while messages are lost, repeated and reordered, links are cut,
//! brokers wiped, logs capped, daemons killed, sites restored or emptied, and clocks stepped. Then
//! the faults stop, and with no operator the sites must come to rest and pass the [`oracle`].
//!
//! Objects, parcels, the link's state machines and sync's comparisons are the shipped ones. Disks,
//! brokers and the daemon's tasks that join them are modelled here.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RABL_SIM_SCHEDULES` | How many schedules to run (default 1000) |
//! | `RABL_SIM_SEED` | Runs that one schedule, and prints its events |

mod link;
mod network;
mod oracle;
mod site;
mod sync;
mod world;

use std::{
    panic::catch_unwind,
    sync::atomic::{AtomicU64, Ordering},
};

use world::World;

/// A deliberate fault in the protocol, to show that the simulation can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    ReceiptBeforeCommit,
    ActorOutlivesRestore,
    MergeDropsLosers,
    AppliedObjectsFireHook,
    NoProbes,
    RestoresGoUnnoticed,
    SyncSkipsTombstones,
    WindowIgnored,
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

#[test]
fn every_schedule_keeps_the_promises() {
    if let Some(seed) = setting("RABL_SIM_SEED") {
        return World::new(seed, None, true).run().unwrap();
    }
    let (schedules, next) = (setting("RABL_SIM_SCHEDULES").unwrap_or(1000), AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < schedules) {
            let outcome = catch_unwind(|| World::new(seed, None, false).run());
            if let Err(problem) = outcome.unwrap_or(Err("a panic".into())) {
                next.store(schedules, Ordering::Relaxed);
                panic!("{problem}\nreplay it with RABL_SIM_SEED={seed}");
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            threads.spawn(work);
        }
    });
}

#[test]
fn each_deliberate_break_is_caught() {
    for (broken, promise) in [
        (Break::ReceiptBeforeCommit, "convergence"),
        (Break::ActorOutlivesRestore, "lost write"),
        (Break::MergeDropsLosers, "lost write"),
        (Break::AppliedObjectsFireHook, "echo"),
        (Break::NoProbes, "delivery"),
        (Break::RestoresGoUnnoticed, "convergence"),
        (Break::SyncSkipsTombstones, "convergence"),
        (Break::WindowIgnored, "window"),
    ] {
        let caught = (0..1000).find_map(|seed| {
            let problem = World::new(seed, Some(broken), false).run().err()?;
            problem.starts_with(promise).then_some((seed, problem))
        });
        let (seed, problem) = caught.unwrap_or_else(|| panic!("{broken:?} went unnoticed"));
        println!("{broken:?}: seed {seed}: {problem}");
    }
}
