//! What the daemon tells operators.

mod stats;
mod status;
mod version;

use std::sync::Arc;

pub use stats::{Distribution, Figures, Stats};
pub use status::Status;
pub use version::Version;

use crate::daemon::Daemon;

pub struct Reporter {
    pub daemon: Arc<Daemon>,
}

impl Reporter {
    pub fn start(daemon: Arc<Daemon>) -> Arc<Self> {
        Arc::new(Self { daemon })
    }
}
