//! The clusters that `RABL_RIAK` describes, with a daemon beside each node.

use std::{path::PathBuf, process::Command};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::conformance::Riak;
use crate::support::{
    Broker, Output, Reply, Site, block_on, client, eventually, eventually_ok, send, try_send,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub london: Vec<Node>,
    pub paris: Vec<Node>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub http_port: u16,
    pub dir: PathBuf,
    /// Shell commands.
    admin: String,
    kill: String,
    start: String,
}

impl Description {
    pub fn load() -> Self {
        let path = std::env::var("RABL_RIAK")
            .expect("RABL_RIAK names a file that describes two clusters: see docs/riak.md");
        let description: Self = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert!(
            description.london.len() >= 2 && description.paris.len() >= 2,
            "each cluster needs two nodes"
        );
        description
    }
}

impl Node {
    pub fn kill(&self) {
        shell(&self.kill, &[]).ok();
        eventually("Riak is down", || !self.answers());
    }

    pub fn start(&self) {
        shell(&self.start, &[]).ok();
        eventually("Riak is up", || self.answers());
    }

    fn answers(&self) -> bool {
        try_send(client().get(format!("http://127.0.0.1:{}/ping", self.http_port))).is_ok()
    }
}

/// Outside the tests' process group, since a Riak that it starts must outlive them.
fn shell(command: &str, arguments: &[&str]) -> Output {
    let output = Command::new("sh")
        .args(["-c", &format!("{command} \"$@\""), "sh"])
        .args(arguments)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into();
    Output {
        command: command.into(),
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn unique(name: &str) -> String {
    format!("rabl-test-{name}-{:08x}", fastrand::u32(..))
}

pub fn create_type(nodes: &[Node], name: &str, props: Value) {
    shell(&nodes[0].admin, &["bucket-type", "create", name, &json!({"props": props}).to_string()])
        .ok();
    for node in nodes {
        eventually_ok("the bucket type is active", || {
            let activation = shell(&nodes[0].admin, &["bucket-type", "activate", name]);
            let props = send(
                client().get(format!("http://127.0.0.1:{}/types/{name}/props", node.http_port)),
            );
            (props.status == 200).then_some(()).ok_or(activation.text())
        });
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub daemons: Vec<Site>,
}

impl Cluster {
    /// The brokers are shared out among the nodes.
    fn new(name: &str, nodes: Vec<Node>, brokers: &[&Broker]) -> Self {
        block_on(Riak::unhook_all(&nodes[0]));
        let mut daemons: Vec<Site> = Vec::new();
        for (index, (node, broker)) in nodes.iter().zip(brokers.iter().cycle()).enumerate() {
            // A new daemon would send what earlier tests left in the spool.
            for segment in std::fs::read_dir(node.dir.join("spool")).unwrap() {
                std::fs::remove_file(segment.unwrap().path()).unwrap();
            }
            let mut daemon = Site::on(name, &broker.url);
            daemon.name = daemons.first().unwrap_or(&daemon).name.clone();
            daemon.store_port = node.http_port;
            let cluster_name = daemon.name.clone();
            daemon.set("cluster_name", cluster_name).set("node_name", format!("node{index}"));
            daemon
                .set_section("store", "kind = 'riak'")
                .set("store.dir", node.dir.to_str().unwrap());
            daemons.push(daemon);
        }
        Self { nodes, daemons }
    }

    fn start(&mut self, peer: &str, peer_brokers: &[&Broker]) {
        let urls: Vec<&str> = peer_brokers.iter().map(|broker| broker.url.as_str()).collect();
        for daemon in &mut self.daemons {
            daemon.set(&format!("peers.{peer}.brokers"), urls.clone()).start();
        }
    }

    pub fn first(&self) -> &Site {
        &self.daemons[0]
    }

    pub fn last(&self) -> &Site {
        self.daemons.last().unwrap()
    }

    pub fn everywhere(&self, arguments: &[&str]) -> Vec<String> {
        self.daemons.iter().map(|daemon| daemon.ctl(arguments).ok()).collect()
    }

    /// One daemon answers for all, though the tests mostly write through another.
    pub fn wait(&self) {
        self.first().wait();
    }

    pub fn read(&self, path: &str) -> Reply {
        send(self.first().http(Method::GET, path).header("accept", "multipart/mixed, */*;q=0.9"))
    }

    pub fn write(&self, path: &str, headers: &[(&str, &str)], body: &str) {
        let mut request = self.last().http(Method::PUT, path).body(body.to_owned());
        if !headers.iter().any(|(name, _)| *name == "content-type") {
            request = request.header("content-type", "text/plain");
        }
        send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .expect(204);
    }

    pub fn send_json(&self, method: Method, path: &str, body: Value) {
        send(self.first().http(method, path).json(&body)).expect(204);
    }

    pub fn props(&self, bucket: &str) -> Value {
        self.read(&format!("/buckets/{bucket}/props")).json()["props"].take()
    }
}

/// Two linked clusters. At first nothing is hooked.
pub struct Pair {
    pub london: Cluster,
    pub paris: Cluster,
}

impl Pair {
    pub fn start() -> Self {
        Self::on(&[Broker::shared()], &[Broker::shared()])
    }

    pub fn on(london_brokers: &[&Broker], paris_brokers: &[&Broker]) -> Self {
        let Description { london, paris } = Description::load();
        let (mut london, mut paris) = (
            Cluster::new("london", london, london_brokers),
            Cluster::new("paris", paris, paris_brokers),
        );
        london.start(&paris.first().name, paris_brokers);
        paris.start(&london.first().name, london_brokers);
        Self { london, paris }
    }

    pub fn both(&self) -> [&Cluster; 2] {
        [&self.london, &self.paris]
    }

    pub fn daemons(&self) -> Vec<&Site> {
        self.london.daemons.iter().chain(&self.paris.daemons).collect()
    }

    pub fn hook(&self, kind: &str, bucket: &str) {
        for cluster in self.both() {
            cluster.first().ctl(&["add-hook", "--type", kind, bucket]).ok();
        }
    }

    /// A new untyped bucket, hooked at both sites.
    pub fn bucket(&self) -> String {
        let bucket = unique("bucket");
        self.hook("default", &bucket);
        bucket
    }

    /// The path of a bucket of a new type, hooked at both sites.
    pub fn typed_bucket(&self, props: Value) -> String {
        let kind = unique("type");
        self.both().iter().for_each(|cluster| create_type(&cluster.nodes, &kind, props.clone()));
        self.hook(&kind, "b");
        format!("/types/{kind}/buckets/b")
    }

    pub fn wait(&self) {
        self.both().into_iter().for_each(Cluster::wait);
    }

    pub fn tell_all(&self, command: &str) {
        for daemon in self.daemons() {
            daemon.ctl(&[command]).ok();
        }
    }

    /// Runs `writes` while neither site hears from the other.
    pub fn apart(&self, writes: impl FnOnce()) {
        self.tell_all("stop");
        writes();
        self.tell_all("start");
        self.wait();
    }

    pub fn assert_equal(&self) {
        self.london.first().ctl(&["verify"]).ok();
    }
}
