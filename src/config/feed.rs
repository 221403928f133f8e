//! `[targets.NAME]`: one consumer of the change feed.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Broker, ClientTls, Contradiction, FilePath, Secret, check};

/// Under RabbitMQ 4's limit of 16 MiB.
const DEFAULT_MAX_MESSAGE: ByteSize = ByteSize::mb(16);

/// Exactly one of `amqp`, `mqtt` and `file` is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetConfig {
    /// A CEL expression. The feed checks it.
    pub filter: Option<String>,
    pub start: TargetStart,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amqp: Option<AmqpTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mqtt: Option<MqttTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileTarget>,
}

/// Where a target begins the first time that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetStart {
    #[default]
    Now,
    Oldest,
    Snapshot,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AmqpTarget {
    /// This site's own, unless given.
    pub brokers: Option<Vec<Broker>>,
    /// `CLUSTER.feed.NAME`, unless given.
    pub exchange: Option<String>,
    pub unroutable: Unroutable,
    pub max_message: ByteSize,
    /// Replaces `[amqp.tls]`.
    pub tls: Option<ClientTls>,
}

impl Default for AmqpTarget {
    fn default() -> Self {
        Self {
            brokers: None,
            exchange: None,
            unroutable: Unroutable::Wait,
            max_message: DEFAULT_MAX_MESSAGE,
            tls: None,
        }
    }
}

/// What becomes of an event that no queue is bound for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unroutable {
    Wait,
    Drop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MqttTarget {
    pub url: MqttUrl,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// What each topic starts with: `rabl/CLUSTER`, unless given.
    pub topic: Option<String>,
    #[serde(default = "default_max_message")]
    pub max_message: ByteSize,
    #[serde(default)]
    pub tls: ClientTls,
}

fn default_max_message() -> ByteSize {
    DEFAULT_MAX_MESSAGE
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MqttUrl {
    pub host: String,
    pub port: u16,
    pub encrypted: bool,
}

impl TryFrom<String> for MqttUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str = "write it as mqtt://HOST:PORT or mqtts://HOST:PORT, and give any username, password and topic under keys of their own";
        let url = Url::parse(&text).map_err(|_| FORM)?;
        let (encrypted, usual_port) = match url.scheme() {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => return Err(FORM),
        };
        if text.contains(['@', '?', '#']) || url.path().len() > 1 {
            return Err(FORM);
        }
        let host = url.host_str().ok_or(FORM)?.into();
        Ok(Self { host, port: url.port().unwrap_or(usual_port), encrypted })
    }
}

impl From<MqttUrl> for String {
    fn from(MqttUrl { host, port, encrypted }: MqttUrl) -> Self {
        format!("{}://{host}:{port}", if encrypted { "mqtts" } else { "mqtt" })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileTarget {
    pub path: FilePath,
    /// The file is set aside when it would grow past this.
    #[serde(default = "default_file_size")]
    pub max_size: ByteSize,
    /// How many of those set aside are kept.
    #[serde(default = "default_files_kept")]
    pub keep: usize,
}

fn default_file_size() -> ByteSize {
    ByteSize::mib(128)
}

fn default_files_kept() -> usize {
    16
}

impl TargetConfig {
    pub(super) fn check(&self, key: &str) -> Result<(), Contradiction> {
        let require =
            |holds, field: &str, problem| check::require(holds, &format!("{key}{field}"), problem);
        let sized = |size: ByteSize, field| {
            require(size >= ByteSize::kib(1), field, "set it to at least 1 KiB")
        };
        let paired = |tls, field: &str| check::paired(&format!("{key}{field}"), tls);
        match (&self.amqp, &self.mqtt, &self.file) {
            (Some(amqp), None, None) => {
                require(
                    amqp.exchange.as_ref().is_none_or(|name| (1..=255).contains(&name.len())),
                    ".amqp.exchange",
                    "use 1 to 255 bytes for the name",
                )?;
                sized(amqp.max_message, ".amqp.max_message")?;
                amqp.tls.iter().try_for_each(|tls| paired(tls, ".amqp.tls"))
            }
            (None, Some(mqtt), None) => {
                let is_plain = |topic: &String| {
                    (1..=1024).contains(&topic.len())
                        && !topic.contains(|c: char| c.is_control() || "+#$".contains(c))
                };
                require(
                    mqtt.topic.as_ref().is_none_or(is_plain),
                    ".mqtt.topic",
                    "use 1 to 1024 bytes, without `+`, `#` or `$`",
                )?;
                require(
                    mqtt.password.is_none() || mqtt.username.is_some(),
                    ".mqtt.password",
                    "give a username with it",
                )?;
                require(
                    mqtt.url.encrypted || mqtt.tls.ca_file.is_none() && mqtt.tls.key_file.is_none(),
                    ".mqtt.tls",
                    "an mqtt:// connection is not encrypted; write the url as mqtts://",
                )?;
                sized(mqtt.max_message, ".mqtt.max_message")?;
                paired(&mqtt.tls, ".mqtt.tls")
            }
            (None, None, Some(file)) => {
                require(file.path.file_name().is_some(), ".file.path", "name a file")?;
                require(file.keep > 0, ".file.keep", "keep at least 1")?;
                sized(file.max_size, ".file.max_size")
            }
            _ => require(false, "", "give exactly one of the tables `amqp`, `mqtt` and `file`"),
        }
    }
}
