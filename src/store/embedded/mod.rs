//! The embedded store.

use std::sync::Arc;

use super::{Local, Result, Store, StoreError};
use crate::config::EmbeddedConfig;

pub type Embedded = dyn Store;

pub async fn open(_local: &Local, _config: &EmbeddedConfig) -> Result<Arc<Embedded>> {
    Err(StoreError::Refused(
        "this build has no embedded store".into(),
    ))
}
