//! Runs that are too long for CI, or that measure time. `bin/endurance` starts them.

#[path = "../support/mod.rs"]
mod support;

mod catch_up;
mod dead_link;
mod soak;

/// A number from the environment.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
