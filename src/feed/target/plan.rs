//! From a target's settings to what it will do, or to the reason that it cannot.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{amqp::AmqpSink, file::FileSink, mqtt::MqttSink, sink::Sink};
use crate::{
    config::{Config, TargetConfig, TargetStart},
    feed::{Filter, Selection, Start},
    object::Site,
};

pub struct Plan {
    pub name: Site,
    pub(super) kind: &'static str,
    pub(super) sink: Box<dyn Sink>,
    pub(super) max_message_bytes: usize,
    pub(super) selection: Selection,
    pub(super) start: Start,
}

impl Plan {
    /// Blocks.
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        let plan = |(name, target): (&Site, &TargetConfig)| {
            if let Some(file) = &target.file {
                ensure!(
                    !files.contains(&file.path),
                    "`targets.{name}.file.path`: another target writes this file; give each its own"
                );
                files.push(file.path.clone());
            }
            Self::new(config, name, target)
        };
        config.targets.iter().map(plan).collect()
    }

    fn new(config: &Config, name: &Site, target: &TargetConfig) -> Result<Self> {
        let key = |field: &str| format!("`targets.{name}.{field}`");
        let filter = target.filter.as_deref().map(str::parse::<Filter>).transpose();
        let filter = filter.with_context(|| key("filter"))?.map(Arc::new);
        let (kind, sink, max_bytes): (_, Box<dyn Sink>, _) = if let Some(amqp) = &target.amqp {
            let sink = AmqpSink::new(config, name, amqp).with_context(|| key("amqp"))?;
            ("amqp", Box::new(sink), amqp.max_message.0)
        } else if let Some(mqtt) = &target.mqtt {
            let sink = MqttSink::new(config, name, mqtt).with_context(|| key("mqtt"))?;
            ("mqtt", Box::new(sink), mqtt.max_message.0)
        } else if let Some(file) = &target.file {
            ("file", Box::new(FileSink::new(file, config.limits.disk_reserve.0)), u64::MAX)
        } else {
            bail!("`targets.{name}` has no destination");
        };
        Ok(Self {
            name: name.clone(),
            kind,
            sink,
            max_message_bytes: usize::try_from(max_bytes).unwrap_or(usize::MAX),
            // A snapshot may come after changes that were lost, or after half of an earlier one.
            selection: Selection { bucket: None, filter, tombstones: true },
            start: match target.start {
                TargetStart::Now => Start::Now,
                TargetStart::Oldest => Start::Oldest,
                TargetStart::Snapshot => Start::Snapshot,
            },
        })
    }

    /// The name of one of this target's records in the data directory.
    pub(super) fn record(&self, what: &str) -> String {
        format!("target.{}.{what}", self.name)
    }
}
