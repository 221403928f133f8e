//! Runs that are too long for CI, or that measure time. `bin/endurance` starts them.

#[path = "../support/mod.rs"]
mod support;

mod catch_up;
mod dead_link;
mod soak;
