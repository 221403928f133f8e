//! `[sync]`: scheduled comparison and repair.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Contradiction, StoreConfig, check::require};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyncConfig {
    /// Left out, it is on for Riak, whose hooks can miss a write, and wherever `every` is given.
    pub scheduled: Option<bool>,
    /// From the end of one full sync with a peer to the start of the next.
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
    /// How many objects a second a scheduled sync may read here.
    pub rate: u32,
}

impl Default for SyncConfig {
    fn default() -> Self {
        Self { scheduled: None, every: None, rate: 1000 }
    }
}

impl SyncConfig {
    /// The pause between scheduled syncs, if there are any.
    pub fn interval(&self, store: &StoreConfig) -> Option<Duration> {
        let by_default = self.every.is_some() || matches!(store, StoreConfig::Riak(_));
        let every = self.every.unwrap_or(Duration::from_secs(3600));
        self.scheduled.unwrap_or(by_default).then_some(every)
    }

    pub(super) fn check(&self) -> Result<(), Contradiction> {
        require(
            self.every.is_none_or(|every| every >= Duration::from_secs(1)),
            "sync.every",
            "give at least \"1s\", or set `scheduled = false` for no scheduled syncs",
        )?;
        require(self.rate > 0, "sync.rate", "give at least 1 object a second")
    }
}
