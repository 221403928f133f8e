//! Writing a first config file.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use clap::{Args, ValueEnum};
use toml::Value;

use super::{Failure, Result, say, say_json};
use crate::config::{Config, check_name};

#[derive(Args)]
pub struct Init {
    /// This site's name, which no other site may have
    #[arg(value_parser = parse_name)]
    name: String,
    /// This site's RabbitMQ; repeat it for each node of a cluster
    #[arg(long = "broker", value_name = "URL", default_value = "amqp://127.0.0.1:5672")]
    brokers: Vec<String>,
    /// Another site and its RabbitMQ; repeat it for more sites or brokers
    #[arg(long = "peer", value_name = "NAME=URL")]
    peers: Vec<String>,
    /// The kind of store
    #[arg(long, value_enum, default_value_t = Kind::Embedded)]
    store: Kind,
    /// Where the embedded store serves [default: 127.0.0.1:8098]
    #[arg(long, value_name = "ADDRESS")]
    store_listen: Option<SocketAddr>,
    /// The PostgreSQL database
    #[arg(long, value_name = "URL", required_if_eq("store", "postgres"))]
    store_url: Option<String>,
    /// Where rablctl, the dashboard and Prometheus reach the daemon
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9098")]
    admin_listen: SocketAddr,
    /// Relative to the config file [default: data/NAME]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Embedded,
    Riak,
    Postgres,
}

impl Init {
    pub(super) fn run(self, file: Option<&Path>, json: bool) -> Result {
        let (file, text) = (file.unwrap_or("rabl.toml".as_ref()), self.text()?);
        Config::parse(&text, file).map_err(|error| {
            Failure::Usage(format!("nothing was written, because it would be wrong: {error}"))
        })?;
        let path = file.display();
        // It may hold passwords.
        let created = File::options().write(true).create_new(true).mode(0o600).open(file);
        created.and_then(|mut out| out.write_all(text.as_bytes())).map_err(|error| {
            Failure::No(match error.kind() {
                ErrorKind::AlreadyExists => {
                    format!("{path} exists; edit it, or name another file with --config")
                }
                _ => format!("cannot write {path}: {error}"),
            })
        })?;
        if json {
            return say_json(&serde_json::json!({ "file": path.to_string() }));
        }
        say(format!(
            "wrote {path}; next:\n  rabld --config {path}\n  rablctl --config {path} add-hook BUCKET\n  rablctl --config {path} doctor"
        ))
    }

    fn text(&self) -> Result<String> {
        let name = Value::from(self.name.as_str());
        let data_dir =
            Value::from(self.data_dir.clone().unwrap_or_else(|| format!("data/{}", self.name)));
        let (brokers, admin_listen) = (Value::from(self.brokers.clone()), self.admin_listen);
        let (store, peers) = (self.store_section(), self.peer_sections()?);
        Ok(format!(
            "# `rablctl show-config` lists every other setting, with its default.\n\
             cluster_name = {name}\n\
             # Relative paths start at this file's folder.\n\
             data_dir = {data_dir}\n\
             # This site's RabbitMQ: the first that answers.\n\
             brokers = {brokers}\n\n\
             [store]\n{store}\n\
             # For rablctl, the dashboard, /health and /metrics.\n\
             [admin]\nlisten = \"{admin_listen}\"\n\n\
             # Each other site, with its RabbitMQ. It must name this site as a peer too.\n{peers}"
        ))
    }

    fn store_section(&self) -> String {
        let kind = self.store.to_possible_value().expect("no kind is hidden");
        let usual = (self.store == Kind::Embedded).then(|| ([127, 0, 0, 1], 8098).into());
        let keys = [
            ("kind", Some(kind.get_name().to_owned())),
            ("listen", self.store_listen.or(usual).map(|address| address.to_string())),
            ("url", self.store_url.clone()),
        ];
        keys.into_iter()
            .filter_map(|(key, value)| Some(format!("{key} = {}\n", Value::from(value?))))
            .collect()
    }

    fn peer_sections(&self) -> Result<String> {
        let mut peers = std::collections::BTreeMap::<_, Vec<_>>::new();
        for peer in &self.peers {
            // Not left to clap, whose errors quote the argument with its password.
            let (name, url) = peer
                .split_once('=')
                .filter(|(name, _)| check_name(name).is_ok())
                .ok_or_else(|| {
                    Failure::Usage(
                        "write --peer as NAME=URL, as in paris=amqp://paris.example:5672".into(),
                    )
                })?;
            peers.entry(name).or_default().push(url);
        }
        if peers.is_empty() {
            return Ok("# [peers.NAME]\n# brokers = [\"amqp://HOST:5672\"]\n".into());
        }
        let sections = peers
            .into_iter()
            .map(|(name, urls)| format!("[peers.{name}]\nbrokers = {}\n", Value::from(urls)));
        Ok(sections.collect::<Vec<_>>().join("\n"))
    }
}

fn parse_name(name: &str) -> Result<String, String> {
    check_name(name).map(|()| name.into())
}
