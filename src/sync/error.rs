//! Why a run ends early.

use serde::{Deserialize, Serialize};

use crate::{peer::AskError, store::StoreError};

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum SyncError {
    /// A new run can start at once, and keeps the repairs that this one made.
    #[error("{0}")]
    Interrupted(String),
    #[error("{0}")]
    Failed(String),
}

pub(super) type Result<T> = std::result::Result<T, SyncError>;

impl From<StoreError> for SyncError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<AskError> for SyncError {
    fn from(error: AskError) -> Self {
        match error {
            AskError::Silent(_) => Self::Interrupted(error.to_string()),
            AskError::Failed(..) => Self::Failed(error.to_string()),
        }
    }
}
