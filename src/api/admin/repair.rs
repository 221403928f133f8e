//! Routes that compare, repair, dump and load.

use std::sync::Arc;

use axum::Router;

use crate::daemon::Daemon;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
}
