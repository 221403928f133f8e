//! Routes that compare, repair, dump and load.

pub mod compare;
pub mod conflicts;
mod snapshots;

use std::sync::Arc;

use axum::Router;

use crate::daemon::Daemon;

pub fn routes() -> Router<Arc<Daemon>> {
    compare::routes().merge(conflicts::routes()).merge(snapshots::routes())
}
