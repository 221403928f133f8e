//! The replication protocol, as state machines. Time is an argument: microseconds on a steady clock.
//!
//! The log is the truth and the broker is transport that may lose, repeat or reorder anything.
//! The [`Sender`] cuts the log into parcels and parcels into pieces, and numbers each transmission.
//! The [`Receiver`] applies whole parcels durably, then reports in a receipt the highest number it
//! has seen and what it holds. A piece numbered no higher that it does not hold was lost, and goes
//! again. When nothing follows a lost piece, a probe does. The cursor is the unbroken prefix of the
//! log that receipts cover.
//!
//! Heartbeats feed [`Presence`], which knows whether the peer is there, and the [`Ledger`], which
//! remembers across restarts when the log alone is not enough and a sync is owed.

mod ledger;
mod presence;
mod receiver;
mod selection;
mod sender;
mod throttle;

#[cfg(test)]
mod scenarios;

pub use ledger::{Debt, Ledger};
pub use presence::{Node, Presence, SILENT_AFTER_US};
pub use receiver::Receiver;
pub use selection::{Candidate, Selection, select};
pub use sender::{Lane, Load, Outgoing, Sender};
