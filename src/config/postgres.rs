//! `[store]` with `kind = "postgres"`.

use serde::{Deserialize, Serialize};

use super::{Config, Contradiction, Secret};

const SMALLEST_QUEUE_LIMIT: u32 = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresConfig {
    /// A libpq connection URI. It may hold a password, so it is a secret.
    pub url: Secret,
    /// Replaces the password in `url`.
    pub password: Option<Secret>,
    /// How many changes may wait in the database, each with its transaction. Past that, the
    /// triggers keep only the latest change to each row.
    #[serde(default = "default_queue_limit")]
    pub queue_limit: u32,
}

fn default_queue_limit() -> u32 {
    2_000_000
}

impl PostgresConfig {
    pub(super) fn check(&self, _whole: &Config) -> Result<(), Contradiction> {
        if self.queue_limit < SMALLEST_QUEUE_LIMIT {
            return Err(Contradiction::new(
                "store.queue_limit",
                format!("it is too small; use {SMALLEST_QUEUE_LIMIT} or more"),
            ));
        }
        Ok(())
    }
}
