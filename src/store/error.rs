//! How a store fails. Each message names the cause, and the mend where there is one.

use crate::object::ObjectId;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The same call may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// The request is wrong, and would fail again.
    #[error("{0}")]
    Refused(String),
    #[error(
        "the disk of the data directory is full, so writes are refused; free some space and they resume"
    )]
    Full,
    #[error("the stored copy of {0} is damaged; `rablctl sync` repairs it from a peer")]
    Damaged(Box<ObjectId>),
    #[error("the change log no longer holds offset {offset}: it starts after {floor}")]
    Trimmed { offset: u64, floor: u64 },
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) => error.into(),
            fjall::Error::Locked => {
                Self::Refused("another rabld is using this data directory; stop it, or set a different data_dir".into())
            }
            fjall::Error::Poisoned => Self::Unavailable(
                "a write to the data directory failed, as on a full disk; writes resume once there is room".into(),
            ),
            other => Self::Unavailable(format!("the data directory cannot be read: {other}")),
        }
    }
}

impl From<fjall::LsmError> for StoreError {
    fn from(error: fjall::LsmError) -> Self {
        fjall::Error::from(error).into()
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Unavailable(format!("the data directory failed: {error}")),
        }
    }
}
