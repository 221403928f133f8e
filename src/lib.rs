//! rabl replicates a store's objects between datacentres over AMQP.
//!
//! A module imports only from those listed before it. `object`, `wire` and `link` do no I/O and
//! read no clock, so a simulation can run them as they ship.

pub mod link;
pub mod object;
pub mod wire;

pub mod clock;
pub mod config;
pub mod finding;
pub mod retry;

pub mod store;

pub mod api;
