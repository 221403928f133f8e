//! `verify`, `sync`, healing, conflicts and dumps, with real daemons and a real broker.

#[path = "../support/mod.rs"]
mod support;

mod compare;
mod conflicts;
mod convergence;
mod dumps;
mod healing;
mod stage;
mod upgrade;
