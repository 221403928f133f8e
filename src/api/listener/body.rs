//! Reading request bodies under a cap on the memory that all of them take together.
//!
//! Small, medium and large bodies draw on separate shares, so none waits behind a larger kind.

use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use bytesize::ByteSize;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::Paced;

/// The limit on connections is enough to bound these.
const SMALL_BYTES: usize = 16 << 10;
const MEDIUM_BYTES: usize = 2 << 20;
const MEDIUM_SHARE_BYTES: usize = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than the limit of {0}; send less, or raise limits.max_object")]
    TooLarge(ByteSize),
    #[error("the body came too slowly; send it at 8 KiB a second or more")]
    TooSlow,
    #[error("the body was cut short or badly framed; send it again")]
    Broken,
    #[error("too many large requests are in progress; try again")]
    Busy,
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub struct BodyBudget {
    max_bytes: usize,
    medium: Semaphore,
    large: Semaphore,
}

/// A body's share of the budget. Keep it until the body has been dealt with.
pub struct Held<'a> {
    _permit: Option<SemaphorePermit<'a>>,
}

impl BodyBudget {
    pub fn new(max_body: ByteSize) -> Self {
        let max_bytes = max_body.0.min(u32::MAX.into()) as usize;
        Self {
            max_bytes,
            medium: Semaphore::new(MEDIUM_SHARE_BYTES),
            large: Semaphore::new(max_bytes.max(MEDIUM_SHARE_BYTES)),
        }
    }

    pub async fn read(&self, mut body: Paced) -> Result<(Bytes, Held<'_>), BodyError> {
        let declared = body.size_hint().lower();
        let mut room = usize::try_from(declared).unwrap_or(usize::MAX);
        let mut held = self.hold(room).await?;
        // Always a copy: a slice of the connection's buffer would keep all of that alive.
        let mut bytes = Vec::with_capacity(room);
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            let needed = bytes.len() + data.len();
            if needed > room {
                // With no declared length, it takes the most that its kind may have.
                let kinds = [SMALL_BYTES, MEDIUM_BYTES, usize::MAX];
                let mut limits = kinds.map(|limit| limit.min(self.max_bytes)).into_iter();
                room = limits.find(|&limit| limit >= needed).unwrap_or(needed);
                held = self.hold(room).await?;
                bytes.reserve_exact(room - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        if bytes.len() < room / 2 {
            bytes = bytes.clone();
        }
        Ok((bytes.into(), held))
    }

    async fn hold(&self, bytes: usize) -> Result<Held<'_>, BodyError> {
        let share = match bytes {
            _ if bytes > self.max_bytes => {
                return Err(BodyError::TooLarge(ByteSize(self.max_bytes as u64)));
            }
            0..=SMALL_BYTES => return Ok(Held { _permit: None }),
            _ if bytes <= MEDIUM_BYTES => &self.medium,
            _ => &self.large,
        };
        match timeout(MAX_WAIT, share.acquire_many(bytes as u32)).await {
            Ok(Ok(permit)) => Ok(Held { _permit: Some(permit) }),
            _ => Err(BodyError::Busy),
        }
    }
}
