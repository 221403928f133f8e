//! What each kind of destination has to provide.

use std::fmt::Display;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::{
    feed::event::{Event, Values},
    object::Bucket,
};

/// The route of an event that has no bucket. No bucket's route has a `$`.
const NOTICES: &str = "$notice";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// AMQP's limit for a routing key.
const MAX_ROUTE_BYTES: usize = 255;

/// A destination. It prints without secrets.
#[async_trait]
pub(super) trait Sink: Display + Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Outlet>>;
}

/// A connection to a destination. After an error it is dropped.
#[async_trait]
pub(super) trait Outlet: Send {
    /// Returns `None` once the destination has taken all the messages, in order. If it cannot take
    /// some yet, this says why, and leaves in `messages` those to offer again.
    async fn deliver(&mut self, messages: &mut Vec<Message>) -> Result<Option<String>>;

    /// Resolves if the connection is lost. It is safe to cancel.
    async fn failure(&mut self) -> anyhow::Error {
        std::future::pending().await
    }
}

pub(super) struct Message {
    bucket: Option<Bucket>,
    pub json: Bytes,
}

impl Message {
    /// An event too large for the destination goes without its value, or it would block all the rest.
    pub fn of(event: &Event, max_bytes: usize) -> Self {
        let mut json = Vec::new();
        event.write_json(&mut json, Values::Included);
        if json.len() > max_bytes {
            json = Vec::new();
            event.write_json(&mut json, Values::Omitted);
        }
        Self { bucket: event.bucket().cloned(), json: json.into() }
    }

    /// The bucket's type, if it has one, and its name, with nothing left that a broker reads meaning into.
    pub fn route(&self, separator: char) -> String {
        let Some(bucket) = &self.bucket else { return NOTICES.into() };
        let name = percent_encode(&bucket.name, ESCAPED);
        let mut route = match bucket.is_typed() {
            true => format!("{}{separator}{name}", percent_encode(&bucket.kind, ESCAPED)),
            false => name.to_string(),
        };
        route.truncate(MAX_ROUTE_BYTES);
        route
    }
}
