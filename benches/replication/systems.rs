//! The systems that are measured: each a source, a sink, and a way to hold replication back.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    http::Endpoint,
    support::{self, Process, Site},
};

pub const BUCKET: &str = "bench";

pub trait System {
    /// The source and the sink.
    fn endpoints(&self) -> Result<[Endpoint; 2]>;

    fn set_replicating(&self, on: bool) -> Result<()>;

    /// The ids of the processes that hold the source and the sink, if known.
    fn pids(&self) -> Vec<u32>;
}

/// Sites with default settings, all linked with each other. The first is the source.
pub struct Rabl {
    pub sites: Vec<Site>,
}

impl Rabl {
    pub fn pair() -> Self {
        Self::start(2, |_, _| {})
    }

    /// `adjust` may change how a site (its first argument) reaches a peer.
    pub fn start(count: usize, adjust: impl Fn(&mut Site, &Site)) -> Self {
        let mut sites: Vec<Site> = (0..count).map(|_| Site::new("bench")).collect();
        for _ in 0..count {
            let (site, peers) = sites.split_first_mut().expect("count is above zero");
            for peer in peers {
                adjust(site.add_peer(peer), peer);
            }
            sites.rotate_left(1);
        }
        for site in &mut sites {
            site.start_hooked(BUCKET);
        }
        let rabl = Self { sites };
        rabl.settle();
        rabl
    }

    /// Returns once every site has everything.
    pub fn settle(&self) {
        self.sites.iter().for_each(Site::wait);
    }

    pub fn all_endpoints(&self) -> Result<Vec<Endpoint>> {
        self.sites.iter().map(endpoint).collect()
    }
}

fn endpoint(site: &Site) -> Result<Endpoint> {
    site.store_url(&format!("/buckets/{BUCKET}/keys")).parse()
}

impl System for Rabl {
    fn endpoints(&self) -> Result<[Endpoint; 2]> {
        Ok([endpoint(&self.sites[0])?, endpoint(&self.sites[1])?])
    }

    fn set_replicating(&self, on: bool) -> Result<()> {
        self.sites[0].ctl(&[if on { "start" } else { "stop" }]).ok();
        Ok(())
    }

    fn pids(&self) -> Vec<u32> {
        self.sites.iter().map(|site| site.daemon().0.id()).collect()
    }
}

/// Two CouchDB nodes, with continuous replication in one direction.
pub struct CouchDb {
    nodes: [CouchNode; 2],
}

struct CouchNode {
    url: String,
    password: String,
    process: Process,
    _dir: TempDir,
}

impl CouchDb {
    pub fn start(program: &Path) -> Result<Self> {
        let nodes = [CouchNode::launch(program)?, CouchNode::launch(program)?];
        for node in &nodes {
            support::eventually_ok("CouchDB serves", || node.request("PUT", BUCKET, json!({})));
            // An open database spares CouchDB a password check for each request.
            node.request("PUT", &format!("{BUCKET}/_security"), json!({}))?;
        }
        let couchdb = Self { nodes };
        couchdb.set_replicating(true)?;
        Ok(couchdb)
    }

    fn databases(&self) -> [String; 2] {
        [0, 1].map(|node| format!("{}/{BUCKET}", self.nodes[node].url))
    }
}

impl CouchNode {
    fn launch(program: &Path) -> Result<Self> {
        let (dir, port) = (support::scratch_dir(), support::free_port());
        let password = format!("{:032x}", fastrand::u128(..));
        let folder = dir.path().display();
        // Left to its defaults, the replicator idles up to 5 s before a drain, and Nagle's
        // algorithm holds each write back for 130 ms.
        let settings = format!(
            "[couchdb]\nsingle_node = true\ndatabase_dir = {folder}\nview_index_dir = {folder}\n\
             [smoosh]\nstate_dir = {folder}\n[chttpd]\nport = {port}\n[log]\nlevel = error\n\
             [replicator]\nstartup_jitter = 1\n\
             socket_options = [{{keepalive, true}}, {{nodelay, true}}]\n\
             [admins]\nadmin = {password}\n"
        );
        fs::write(dir.path().join("local.ini"), settings)?;
        // As for the broker, schedulers must not spin. With no node name it needs no port mapper.
        let flags = "+SDio 16 +Bd -noinput +sbwt none +sbwtdcpu none +sbwtdio none\n";
        fs::write(dir.path().join("vm.args"), flags)?;
        let defaults = fs::canonicalize(program)?.with_file_name("../etc/default.ini");
        let log = fs::File::create(dir.path().join("log"))?;
        let process = support::spawn(
            Command::new(program)
                .env("HOME", dir.path())
                .env("COUCHDB_ARGS_FILE", dir.path().join("vm.args"))
                .arg("-couch_ini")
                .args([defaults, dir.path().join("local.ini")])
                .stdout(log.try_clone()?)
                .stderr(log),
        );
        Ok(Self { url: format!("http://127.0.0.1:{port}"), password, process, _dir: dir })
    }

    fn request(&self, method: &str, path: &str, body: Value) -> Result<()> {
        let request = support::client().request(method.parse()?, format!("{}/{path}", self.url));
        let request = request.basic_auth("admin", Some(&self.password));
        let reply = support::try_send(request.json(&body))?;
        ensure!(reply.status / 100 == 2, "CouchDB said {}", reply.text());
        Ok(())
    }
}

impl System for CouchDb {
    fn endpoints(&self) -> Result<[Endpoint; 2]> {
        let [source, sink] = self.databases();
        Ok([source.parse()?, sink.parse()?])
    }

    fn set_replicating(&self, on: bool) -> Result<()> {
        let [source, target] = self.databases();
        let job = json!({"source": source, "target": target, "continuous": true, "cancel": !on});
        self.nodes[0].request("POST", "_replicate", job)
    }

    fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(|node| node.process.0.id()).collect()
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "A system that already runs, in place of rabl and CouchDB")]
pub struct Running {
    /// Where to write, such as http://127.0.0.1:8098/buckets/B/keys or http://127.0.0.1:5984/DB
    #[arg(long, value_name = "URL", requires = "sink")]
    pub source: Option<Endpoint>,
    /// Where the objects are to arrive
    #[arg(long, value_name = "URL", requires = "source")]
    sink: Option<Endpoint>,
    /// A shell command that holds replication back, for the drain
    #[arg(long, value_name = "COMMAND", requires_all = ["source", "resume"])]
    pause: Option<String>,
    /// A shell command that lets it go on; the drain's clock starts with it
    #[arg(long, value_name = "COMMAND", requires = "pause")]
    resume: Option<String>,
    /// The processes whose CPU time and peak memory to report, the source's first
    #[arg(long, value_name = "PID", value_delimiter = ',', requires = "source")]
    pids: Vec<u32>,
}

impl System for Running {
    fn endpoints(&self) -> Result<[Endpoint; 2]> {
        let both = self.source.clone().zip(self.sink.clone()).map(Into::into);
        both.ok_or_else(|| anyhow::anyhow!("give both --source and --sink"))
    }

    fn set_replicating(&self, on: bool) -> Result<()> {
        let Some(command) = (if on { &self.resume } else { &self.pause }) else {
            anyhow::bail!(
                "the drain needs --pause and --resume; give them, or name the other measures"
            );
        };
        let output = support::run(Command::new("sh").args(["-c", command]));
        ensure!(output.code == 0, "`{command}` failed: {}", output.text());
        Ok(())
    }

    fn pids(&self) -> Vec<u32> {
        self.pids.clone()
    }
}
