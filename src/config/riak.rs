//! `[store]` with `kind = "riak"`.

use serde::{Deserialize, Serialize};

use super::{Config, Contradiction, FilePath};

/// A Unix socket's path has about 104 bytes, and the socket's own name takes seven.
const MAX_DIR_BYTES: usize = 96;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RiakConfig {
    /// Where the hook on this machine's Riak node keeps its spool, socket and secret.
    pub dir: FilePath,
}

impl Default for RiakConfig {
    fn default() -> Self {
        Self { dir: FilePath::new("/var/lib/riak/rabl") }
    }
}

impl RiakConfig {
    pub(super) fn check(&self, _whole: &Config) -> Result<(), Contradiction> {
        if self.dir.as_os_str().len() > MAX_DIR_BYTES {
            let problem = format!(
                "this path is too long for a Unix socket; use at most {MAX_DIR_BYTES} bytes"
            );
            return Err(Contradiction::new("store.dir", problem));
        }
        Ok(())
    }
}
