//! RabbitMQ. No other module names lapin.

mod connection;
mod consumer;
mod route;
pub mod topic;
mod topology;

pub use connection::{Connection, Dialer};
pub use consumer::{Consumer, Deliveries, Delivery};
pub use route::{Confirm, Inbox, Outcome, Route};
pub use topology::Topology;

pub type Result<T> = std::result::Result<T, AmqpError>;

/// After any error the connection is given up, and the outcome of what was under way is unknown.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AmqpError(String);

impl AmqpError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}

impl From<lapin::Error> for AmqpError {
    fn from(error: lapin::Error) -> Self {
        let cause = match error.kind() {
            lapin::ErrorKind::ProtocolError(refusal) => refusal.get_message().to_string(),
            _ => error.to_string(),
        };
        let mends = [
            (
                "NOT_FOUND",
                "start the site that owns this broker, with this one as its peer, or run `rablctl setup` there",
            ),
            (
                "inequivalent arg",
                "stop both sites and delete the queue, which loses nothing, or set amqp.queue_type back",
            ),
            ("message size", "set amqp.max_message below the broker's max_message_size"),
            ("Login was refused", "check the user and password in the broker's URL"),
            ("ACCESS_REFUSED", "grant the permissions that docs/security.md lists"),
        ];
        match mends.iter().find(|(sign, _)| cause.contains(sign)) {
            Some((_, mend)) => Self(format!("{cause}; {mend}")),
            None => Self(cause),
        }
    }
}

impl From<std::io::Error> for AmqpError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
