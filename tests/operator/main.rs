//! `rablctl`, the admin API and the dashboard, as an operator uses them.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod all_sites;
mod browser;
mod catch_up;
mod commands;
mod dashboard;
mod doctor;
mod parked;

use support::{Broker, Site, free_port};

/// A site whose broker is down: nothing listens on its port.
fn stranded(name: &str) -> Site {
    Site::on(name, &format!("amqp://127.0.0.1:{}", free_port()))
}

/// Puts a message that no daemon can read on its way from one site to another.
fn send_rubbish(from: &Site, to: &Site, rubbish: &[&str]) {
    Broker::shared().enqueue(&from.queue_to(to), rubbish);
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
