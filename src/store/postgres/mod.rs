//! The Postgres store.

use std::sync::Arc;

use super::{Local, Result, Store, StoreError};
use crate::config::PostgresConfig;

pub async fn open(_local: &Local, _config: &PostgresConfig) -> Result<Arc<dyn Store>> {
    Err(StoreError::Refused(
        "this build has no postgres store".into(),
    ))
}
