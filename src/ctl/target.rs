//! Finding the daemon: its address, its token and whom to trust.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
};

use clap::Args;
use rustls::ClientConfig;
use secrecy::SecretString;
use url::Url;

use super::{Failure, Result, failure::usage, pin};
use crate::{
    api::admin::token_file,
    config::{ClientTls, Config, FilePath, Secret},
    tls,
};

/// Which daemon to call.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Target {
    /// The site's config file, which leads to the admin address and the token
    #[arg(short, long, global = true, value_name = "FILE", env = "RABL_CONFIG")]
    pub config: Option<PathBuf>,
    /// A remote daemon's admin address, as in https://london.example:9098
    #[arg(long, global = true, value_name = "URL")]
    pub node: Option<String>,
    /// The admin token. Other users can see a command line, so prefer the variable or a file
    #[arg(long, global = true, env = "RABL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the admin token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The only authority to trust with --node; without it, the system's are trusted
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub(super) struct Endpoint {
    pub address: String,
    pub token: SecretString,
    pub tls: Option<ClientConfig>,
}

impl Target {
    pub fn config_file(&self) -> Result<&Path> {
        self.config.as_deref().ok_or_else(|| {
            usage("name the site's config file with --config FILE or RABL_CONFIG, or a remote daemon with --node URL")
        })
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        self.node.as_deref().map_or_else(|| self.local(), |node| self.remote(node))
    }

    fn given_token(&self) -> Result<Option<SecretString>> {
        match &self.token_file {
            Some(file) => Secret::File(FilePath::new(file)).reveal().map(Some).map_err(usage),
            None => Ok(self.token.as_deref().map(|token| token.trim().into())),
        }
    }

    /// The local token is never sent to another node.
    fn remote(&self, node: &str) -> Result<Endpoint> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.password().is_none()
                && url.path() == "/"
        };
        let url = Url::parse(node).ok().filter(is_plain);
        let url =
            url.ok_or_else(|| usage("write --node as http://HOST:PORT or https://HOST:PORT"))?;
        let token = self.given_token()?.ok_or_else(|| {
            usage("--node needs that daemon's token; give it with RABL_TOKEN or --token-file")
        })?;
        let trust =
            ClientTls { ca_file: self.ca_file.as_ref().map(FilePath::new), ..ClientTls::default() };
        let tls = (url.scheme() == "https").then(|| tls::client_config(&trust));
        Ok(Endpoint {
            address: url.origin().ascii_serialization(),
            token,
            tls: tls.transpose().map_err(usage)?,
        })
    }

    fn local(&self) -> Result<Endpoint> {
        let config = Config::load(self.config_file()?).map_err(usage)?;
        let token = match self.given_token()? {
            Some(token) => token,
            None => Secret::File(FilePath::new(token_file(&config))).reveal().map_err(|problem| {
                Failure::Unreachable(format!(
                    "{problem}; start rabld with this config file, and run rablctl as the same user"
                ))
            })?,
        };
        let tls = config.admin.tls.as_ref().map(|tls| pin::trusting_only(&tls.cert_file));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = format!("{scheme}://{}", dialable(config.admin.listen));
        Ok(Endpoint { address, token, tls: tls.transpose().map_err(usage)? })
    }
}

/// A listener on every interface is reached on loopback.
fn dialable(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}
