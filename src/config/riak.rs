//! `[store]` with `kind = "riak"`.

use serde::{Deserialize, Serialize};

use super::{Config, Contradiction};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RiakConfig {}

impl RiakConfig {
    pub(super) fn check(&self, _whole: &Config) -> Result<(), Contradiction> {
        Ok(())
    }
}
