//! The change feed, from outside: `rablctl`, HTTP, amqp-tools and Mosquitto.

mod amqp;
mod consumer;
mod file;
mod mqtt;
mod peers;
mod postgres;
#[path = "../support/mod.rs"]
mod support;
mod tail;
