//! `[store]` with `kind = "embedded"`.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Config, Contradiction, Secret, ServerTls, listener::check_token};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EmbeddedConfig {
    /// Where Riak's HTTP API is served.
    pub listen: SocketAddr,
    /// Clients send it as a bearer token, or as the password of basic authentication.
    pub token: Option<Secret>,
    pub tls: Option<ServerTls>,
}

impl Default for EmbeddedConfig {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 8098).into(), token: None, tls: None }
    }
}

impl EmbeddedConfig {
    pub(super) fn check(&self, whole: &Config) -> Result<(), Contradiction> {
        if !self.listen.ip().to_canonical().is_loopback() && self.token.is_none() {
            return Err(Contradiction::new(
                "store.listen",
                "beyond loopback, anyone could read and write the data; set store.token, or listen on 127.0.0.1",
            ));
        }
        if self.listen == whole.admin.listen && self.listen.port() != 0 {
            return Err(Contradiction::new(
                "store.listen",
                "admin.listen has the same address; give each a port of its own",
            ));
        }
        check_token("store.token", self.token.as_ref())
    }
}
