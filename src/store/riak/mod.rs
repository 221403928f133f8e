//! The Riak store.

use std::sync::Arc;

use super::{Local, Result, Store, StoreError};
use crate::config::RiakConfig;

pub async fn open(_local: &Local, _config: &RiakConfig) -> Result<Arc<dyn Store>> {
    Err(StoreError::Refused("this build has no riak store".into()))
}
