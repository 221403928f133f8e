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

    fn with_mend(cause: String) -> Self {
        let mends = [
            (
                "home node",
                "start that RabbitMQ node again, or use amqp.queue_type = \"quorum\", whose queues outlive a node",
            ),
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

impl From<lapin::Error> for AmqpError {
    fn from(error: lapin::Error) -> Self {
        Self::with_mend(match error.kind() {
            lapin::ErrorKind::ProtocolError(refusal) => refusal.get_message().to_string(),
            _ => error.to_string(),
        })
    }
}

impl From<std::io::Error> for AmqpError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_whose_node_is_down_is_told_from_one_that_is_missing() {
        let mend = |cause: &str| AmqpError::with_mend(format!("NOT_FOUND - {cause}")).0;
        let down = "home node 'rabbit@a' of durable queue 'q' in vhost '/' is down or inaccessible";
        assert!(mend(down).contains("quorum"));
        assert!(mend("no queue 'q' in vhost '/'").contains("rablctl setup"));
    }
}
