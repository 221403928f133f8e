//! Finding the daemon, and calling its admin API.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use rustls::ClientConfig;
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use url::Url;

use super::{Failure, Result, pin, say, say_json};
use crate::{
    api::admin::{ErrorBody, token_file},
    config::{ClientTls, Config, FilePath, Secret},
    tls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A frozen daemon's port still takes connections, so a quick call needs a limit of its own.
const QUICK_TIMEOUT: Duration = Duration::from_secs(15);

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

pub struct Client {
    /// Whether the operator asked for JSON.
    pub json: bool,
    /// The admin address, with no path.
    pub address: String,
    token: SecretString,
    http: reqwest::Client,
}

impl Target {
    pub fn config_file(&self) -> Result<&Path> {
        self.config.as_deref().ok_or_else(|| {
            usage("name the site's config file with --config FILE or RABL_CONFIG, or a remote daemon with --node URL")
        })
    }

    fn given_token(&self) -> Result<Option<SecretString>> {
        match &self.token_file {
            Some(file) => Secret::File(FilePath::new(file)).reveal().map(Some).map_err(usage),
            None => Ok(self.token.as_deref().map(|token| token.trim().into())),
        }
    }

    /// The local token is never sent to another node.
    fn remote(&self, node: &str) -> Result<(String, SecretString, Option<ClientConfig>)> {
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
        Ok((url.origin().ascii_serialization(), token, tls.transpose().map_err(usage)?))
    }

    fn local(&self) -> Result<(String, SecretString, Option<ClientConfig>)> {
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
        Ok((address, token, tls.transpose().map_err(usage)?))
    }
}

impl Client {
    pub(super) fn new(target: &Target, json: bool) -> Result<Self> {
        let (address, token, tls) = match &target.node {
            Some(node) => target.remote(node)?,
            None => target.local()?,
        };
        if token.expose_secret().contains(char::is_control) {
            return Err(usage("the token holds a control character; give it as one line"));
        }
        // The token goes to the daemon alone: through no proxy, and after no redirect.
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_backend_preconfigured(tls.unwrap_or_else(pin::trusting_no_one))
            .build()
            .map_err(usage)?;
        Ok(Self { json, address, token, http })
    }

    /// Prints `value` as JSON if that was asked for, and else as `text` words it.
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result {
        if self.json { say_json(value) } else { say(text(value)) }
    }

    /// Reads something that the daemon has at hand.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(self.request(Method::GET, path).timeout(QUICK_TIMEOUT)).await
    }

    /// Posts JSON, and waits as long as the work takes.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(self.request(Method::POST, path).json(body)).await
    }

    /// A request with the token, for [`Self::call`], [`Self::lines`] or [`Self::send`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.address));
        request.bearer_auth(self.token.expose_secret())
    }

    /// Sends a request whose answer is one JSON value.
    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await;
        parse(&body.map_err(|error| self.unreachable(error))?)
    }

    /// Sends a request that [`crate::api::admin::json_lines`] answers.
    pub async fn lines<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<impl Stream<Item = Result<T>> + Unpin> {
        let chunks = self.send(request).await?.bytes_stream().map_err(io::Error::other);
        let lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new());
        Ok(lines.map(|line| {
            let line = line.map_err(|error| self.unreachable(error))?;
            match serde_json::from_str(&line) {
                Ok(ErrorBody { error }) => Err(Failure::No(error)),
                Err(_) => parse(line.as_bytes()),
            }
        }))
    }

    /// Sends a request, and turns a refusal into the failure that it means.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.text().await.unwrap_or_default();
        let message = match serde_json::from_str(&body) {
            Ok(ErrorBody { error }) => error,
            Err(_) => format!("{} answered {status}: {:.300}", self.address, body.trim()),
        };
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Failure::Usage(message),
            _ => Failure::No(message),
        })
    }

    /// The failure for a connection that could not be made, or broke.
    pub fn unreachable(&self, error: impl Into<anyhow::Error>) -> Failure {
        Failure::Unreachable(format!(
            "cannot reach the daemon at {}: {}; check that rabld runs there",
            self.address,
            error.into().root_cause()
        ))
    }
}

fn usage(problem: impl std::fmt::Display) -> Failure {
    Failure::Usage(format!("{problem:#}"))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        Failure::No(format!(
            "the daemon's answer is unreadable ({error}); use the rablctl of the same release"
        ))
    })
}

/// A listener on every interface is reached on loopback.
fn dialable(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}
