//! The change feed.

use std::sync::Arc;

use crate::{
    store::{Local, Store},
    tasks::Tasks,
};

pub struct Feed;

impl Feed {
    pub async fn start(
        _local: &Local,
        _store: &Arc<dyn Store>,
        _tasks: &Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }
}
