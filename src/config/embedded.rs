//! `[store]` with `kind = "embedded"`.

use serde::{Deserialize, Serialize};

use super::{Config, Contradiction};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EmbeddedConfig {
    pub listen: Option<std::net::SocketAddr>,
}

impl EmbeddedConfig {
    pub(super) fn check(&self, _whole: &Config) -> Result<(), Contradiction> {
        Ok(())
    }
}
