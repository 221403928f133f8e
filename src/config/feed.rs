//! `[targets.NAME]`: one consumer of the change feed.

use serde::{Deserialize, Serialize};

use super::Contradiction;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetConfig {}

impl TargetConfig {
    pub(super) fn check(&self, _key: &str) -> Result<(), Contradiction> {
        Ok(())
    }
}
