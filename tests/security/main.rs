//! Who gets in, and what is given away: TLS, permissions, tokens, browsers and secrets.

#[path = "../support/mod.rs"]
mod support;

mod brokers;
mod certificates;
mod listeners;
mod secrets;
