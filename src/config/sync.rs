//! `[sync]`: scheduled comparison and repair.

use serde::{Deserialize, Serialize};

use super::Contradiction;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyncConfig {}

impl SyncConfig {
    pub(super) fn check(&self) -> Result<(), Contradiction> {
        Ok(())
    }
}
