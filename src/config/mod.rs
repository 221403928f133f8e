//! The config file: what it may say, and what is assumed where it is silent.

mod broker;
mod check;
mod embedded;
mod feed;
mod listener;
mod load;
mod peer;
mod postgres;
mod riak;
mod sync;
mod values;

use std::{collections::BTreeMap, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

pub use broker::{AmqpConfig, Broker, ClientTls, QueueType};
use check::Contradiction;
pub use embedded::*;
pub use feed::*;
pub use listener::*;
pub use load::ConfigError;
pub use peer::{Direction, PeerConfig, parse_rate};
pub use postgres::*;
pub use riak::*;
pub use sync::*;
pub use values::{FilePath, Secret, check_name};

use crate::object::Site;

/// Serialising it gives the settings in force, with secrets hidden.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub cluster_name: Site,
    /// Tells apart the daemons of a site that has several.
    #[serde(default = "sole_node")]
    pub node_name: Site,
    #[serde(default = "default_data_dir")]
    pub data_dir: FilePath,
    /// This site's RabbitMQ: the first that answers.
    #[serde(default = "broker::local")]
    pub brokers: Vec<Broker>,
    /// Read in a second pass, once its kind is known, so that errors keep their lines.
    #[serde(default, deserialize_with = "load::later")]
    pub store: StoreConfig,
    #[serde(default)]
    pub admin: AdminConfig,
    #[serde(default)]
    pub amqp: AmqpConfig,
    #[serde(default)]
    pub peers: BTreeMap<Site, PeerConfig>,
    #[serde(default)]
    pub targets: BTreeMap<Site, TargetConfig>,
    #[serde(default)]
    pub sync: SyncConfig,
    #[serde(default)]
    pub change_log: ChangeLogConfig,
    #[serde(default)]
    pub conflicts: ShelfConfig,
    #[serde(default)]
    pub parked: ShelfConfig,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub log: LogConfig,
}

fn sole_node() -> Site {
    "main".into()
}

fn default_data_dir() -> FilePath {
    FilePath::new("data")
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum StoreConfig {
    Embedded(Box<EmbeddedConfig>),
    Riak(Box<RiakConfig>),
    Postgres(Box<PostgresConfig>),
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self::Embedded(Box::default())
    }
}

impl StoreConfig {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Embedded(_) => "embedded",
            Self::Riak(_) => "riak",
            Self::Postgres(_) => "postgres",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeLogConfig {
    /// How long entries stay after every cursor has passed them.
    #[serde(with = "humantime_serde")]
    pub retain: Duration,
    /// Past this the oldest go anyway, and a peer that still needed them is synced.
    pub max_size: ByteSize,
}

impl Default for ChangeLogConfig {
    fn default() -> Self {
        Self { retain: Duration::from_secs(24 * 3600), max_size: ByteSize::gib(1) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShelfConfig {
    pub max_size: ByteSize,
}

impl Default for ShelfConfig {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(1) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest value that a client may write.
    pub max_object: ByteSize,
    /// Writes are refused when less than this is free under `data_dir`.
    pub disk_reserve: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_object: ByteSize::mib(64), disk_reserve: ByteSize::mib(32) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}
