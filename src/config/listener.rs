//! `[admin]`, and what any listener needs.

use serde::{Deserialize, Serialize};

use super::Contradiction;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    pub listen: Option<std::net::SocketAddr>,
}

impl AdminConfig {
    pub(super) fn check(&self) -> Result<(), Contradiction> {
        Ok(())
    }
}
