//! rabl replicates a store's objects between datacentres over AMQP.
//!
//! A module imports only from its own group and those above it. The first group does no I/O and
//! reads no clock, so a simulation can run it as it ships.

pub mod link;
pub mod object;
pub mod wire;

pub mod clock;
pub mod config;
pub mod finding;
pub mod retry;
pub mod tasks;
pub mod tls;

pub mod store;

pub mod amqp;

pub mod peer;

pub mod dump;
pub mod feed;
pub mod sync;

pub mod daemon;

pub mod report;

pub mod api;

pub mod ctl;
