//! Calling the daemon's admin API.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{io::AsyncBufReadExt, time::sleep};
use tokio_util::io::StreamReader;

use super::{
    Failure, Result,
    failure::usage,
    pin, say, say_json,
    target::{Endpoint, Target},
};
use crate::api::admin::ErrorBody;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a daemon that runs, but whose store or disk does not answer.
const QUICK_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_PAUSE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// Counted rather than timed, since this process may itself be suspended or stuck on its output.
const MISSED_PROBES: u32 = 3;

pub struct Client {
    /// Whether the operator asked for JSON.
    pub json: bool,
    /// The admin address, with no path.
    pub address: String,
    token: SecretString,
    http: reqwest::Client,
}

impl Client {
    pub(super) fn new(target: &Target, json: bool) -> Result<Self> {
        let Endpoint { address, token, tls } = target.endpoint()?;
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
        parse(&self.body(self.send(request).await?).await?)
    }

    /// Sends a request that [`crate::api::admin::json_lines`] answers.
    pub async fn lines<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<impl Stream<Item = Result<T>> + Unpin> {
        let lines = StreamReader::new(self.chunks(self.send(request).await?)).lines();
        let lines = stream::try_unfold(lines, async |mut lines| {
            io::Result::Ok(lines.next_line().await?.map(|line| (line, lines)))
        });
        Ok(Box::pin(lines).map(|line| {
            let line = line?;
            match serde_json::from_str(&line) {
                Ok(ErrorBody { error }) => Err(Failure::No(error)),
                Err(_) => parse(line.as_bytes()),
            }
        }))
    }

    /// Sends a request, and turns a refusal into the failure that it means.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.attend(request.send()).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.body(response).await.unwrap_or_default();
        let body = String::from_utf8_lossy(&body);
        let message = match serde_json::from_str(&body) {
            Ok(ErrorBody { error }) => error,
            Err(_) => format!("{} answered {status}: {:.300}", self.address, body.trim()),
        };
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Failure::Usage(message),
            _ => Failure::No(message),
        })
    }

    /// An answer as it comes. Each error holds a [`Failure`].
    pub fn chunks(&self, response: Response) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
        Box::pin(stream::try_unfold(response, move |mut response| async move {
            let chunk = self.attend(response.chunk()).await.map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| (chunk, response)))
        }))
    }

    async fn body(&self, response: Response) -> Result<Bytes> {
        self.attend(response.bytes()).await
    }

    /// Waits as long as the work takes, provided that the daemon shows signs of life.
    async fn attend<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let cause = tokio::select! {
            biased;
            outcome = work => match outcome {
                Ok(done) => return Ok(done),
                Err(error) => format!("{}; check that rabld runs there", anyhow::Error::new(error).root_cause()),
            },
            () = self.falls_silent() => format!(
                "it has not answered for {:?}, and may yet do what was asked; check that rabld is not frozen",
                (PROBE_PAUSE + PROBE_TIMEOUT) * MISSED_PROBES
            ),
        };
        Err(Failure::Unreachable(format!("cannot reach the daemon at {}: {cause}", self.address)))
    }

    /// A frozen daemon's port still takes connections. Any answer will do, even a refusal.
    async fn falls_silent(&self) {
        let mut missed = 0;
        while missed < MISSED_PROBES {
            sleep(PROBE_PAUSE).await;
            let probe = self.http.head(&self.address).timeout(PROBE_TIMEOUT).send().await;
            missed = if probe.is_err_and(|error| error.is_timeout()) { missed + 1 } else { 0 };
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        Failure::No(format!(
            "the daemon's answer is unreadable ({error}); use the rablctl of the same release"
        ))
    })
}
