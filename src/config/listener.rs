//! `[admin]`, and what any listener needs.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Contradiction, FilePath, Secret};

/// PEM files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// The listener's certificate, then any intermediates.
    pub cert_file: FilePath,
    pub key_file: FilePath,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    pub listen: SocketAddr,
    /// Without one the daemon makes its own, so this listener always has credentials.
    pub token: Option<Secret>,
    pub tls: Option<ServerTls>,
}

impl Default for AdminConfig {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 9098).into(), token: None, tls: None }
    }
}

impl AdminConfig {
    pub(super) fn check(&self) -> Result<(), Contradiction> {
        check_token("admin.token", self.token.as_ref())
    }
}

/// A token from the environment or a file is checked when it is read.
pub(super) fn check_token(key: &str, token: Option<&Secret>) -> Result<(), Contradiction> {
    match token {
        Some(token @ Secret::Given(_)) => {
            let revealed = token.reveal().map(drop);
            revealed.map_err(|_| Contradiction::new(key, "it is empty; set a long random string"))
        }
        _ => Ok(()),
    }
}
