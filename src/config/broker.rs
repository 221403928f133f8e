//! How to reach a RabbitMQ broker.

use std::{fmt, time::Duration};

use bytesize::ByteSize;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::{FilePath, Secret};

/// A broker's URL. It prints without its password.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Secret")]
pub struct Broker(Secret);

pub(super) fn local() -> Vec<Broker> {
    vec![Broker(Secret::Given("amqp://127.0.0.1:5672".into()))]
}

impl TryFrom<Secret> for Broker {
    type Error = String;

    fn try_from(secret: Secret) -> Result<Self, String> {
        let broker = Self(secret);
        if matches!(broker.0, Secret::Given(_)) {
            broker.parse()?;
        }
        Ok(broker)
    }
}

impl Broker {
    /// The whole URL, checked.
    pub fn reveal(&self) -> Result<SecretString, String> {
        Ok(self.parse()?.as_str().into())
    }

    /// Errors never quote the URL: a mistyped one may have its password anywhere.
    fn parse(&self) -> Result<Url, String> {
        const FORM: &str = "write it as amqp://USER:PASSWORD@HOST:PORT/VHOST or amqps://..., with any of `/?#@` in a password percent-encoded";
        let mut url = Url::parse(self.0.reveal()?.expose_secret())
            .map_err(|error| format!("a broker's URL is malformed ({error}); {FORM}"))?;
        let stray_credentials =
            url.path().contains('@') || url.query().is_some_and(|query| query.contains('@'));
        if !["amqp", "amqps"].contains(&url.scheme())
            || !url.has_host()
            || url.fragment().is_some()
            || stray_credentials
        {
            return Err(format!("a broker's URL is malformed; {FORM}"));
        }
        if let Some((name, _)) = url
            .query_pairs()
            .find(|(name, _)| !["heartbeat", "auth_mechanism"].contains(&name.as_ref()))
        {
            return Err(format!(
                "a broker's URL has the parameter `{name}`, and only `heartbeat` and `auth_mechanism` are supported; \
                 certificates go in [amqp.tls] as ca_file, cert_file and key_file"
            ));
        }
        // By the letter this names the empty vhost, which no one means.
        if url.path() == "/" {
            url.set_path("");
        }
        Ok(url)
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Ok(mut url) = self.parse() else {
            return self.0.fmt(f);
        };
        if url.password().is_some() {
            url.set_password(Some("***")).map_err(|()| fmt::Error)?;
        }
        url.fmt(f)
    }
}

impl Serialize for Broker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AmqpConfig {
    pub queue_type: QueueType,
    /// No message is larger than this. Larger objects travel in chunks.
    pub max_message: ByteSize,
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    pub tls: ClientTls,
}

impl Default for AmqpConfig {
    fn default() -> Self {
        Self {
            queue_type: QueueType::Classic,
            max_message: ByteSize::kib(512),
            connect_timeout: Duration::from_secs(3),
            tls: ClientTls::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    Classic,
    Quorum,
}

/// For `amqps` URLs. The broker's certificate is always verified.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// The only authority to trust. Without it, the system's are trusted.
    pub ca_file: Option<FilePath>,
    pub cert_file: Option<FilePath>,
    pub key_file: Option<FilePath>,
}
