//! The change feed's routes.

use std::sync::Arc;

use axum::Router;

use crate::daemon::Daemon;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
}
