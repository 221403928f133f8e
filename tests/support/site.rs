//! A site: one `rabld` process with its config file, driven as an operator or a client would.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use tempfile::TempDir;
use toml::{Table, Value};

use super::{Broker, Output, PATIENCE, Process};
use super::{
    client, client_builder, eventually, free_port, run, scratch_dir, send, spawn, try_send,
};

/// The path of `rabld` or `rablctl`.
pub fn binary(name: &str) -> PathBuf {
    match std::env::var_os("RABL_TEST_BINARIES") {
        Some(folder) => Path::new(&folder).join(name),
        None => Path::new(env!("CARGO_BIN_EXE_rabld")).with_file_name(name),
    }
}

pub struct Site {
    /// The cluster name: the name it was given, with a suffix that makes it unique.
    pub name: String,
    /// Written to the config file at each start.
    pub config: Table,
    /// Added to the environment of `rabld` and `rablctl`.
    pub env: Vec<(String, String)>,
    pub store_port: u16,
    pub admin_port: u16,
    daemon: Option<Process>,
    dir: TempDir,
}

/// Makes two sites each other's peers.
pub fn link(one: &mut Site, other: &mut Site) {
    one.add_peer(other);
    other.add_peer(one);
}

/// London and Paris, linked through the shared broker and not yet started.
pub fn linked_pair() -> (Site, Site) {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    link(&mut london, &mut paris);
    (london, paris)
}

/// London and Paris, running, with `bucket` hooked at both.
pub fn running_pair(bucket: &str) -> (Site, Site) {
    let (mut london, mut paris) = linked_pair();
    london.start_hooked(bucket);
    paris.start_hooked(bucket);
    (london, paris)
}

/// Configuration.
impl Site {
    /// A site with the embedded store, on the shared broker.
    pub fn new(name: &str) -> Site {
        Site::on(name, &Broker::shared().url)
    }

    /// A site whose own broker is at `broker_url`.
    pub fn on(name: &str, broker_url: &str) -> Site {
        let (store_port, admin_port) = (free_port(), free_port());
        let mut site = Site {
            name: format!("{name}-{:08x}", fastrand::u32(..)),
            config: Table::new(),
            env: Vec::new(),
            store_port,
            admin_port,
            daemon: None,
            dir: scratch_dir(),
        };
        site.set("cluster_name", site.name.clone());
        site.set("data_dir", "data");
        site.set("brokers", vec![broker_url]);
        site.set("store.kind", "embedded");
        site.set("store.listen", format!("127.0.0.1:{store_port}"));
        site.set("admin.listen", format!("127.0.0.1:{admin_port}"));
        site
    }

    /// Sets a dotted key, such as `amqp.queue_type`.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) -> &mut Self {
        let mut keys: Vec<&str> = path.split('.').collect();
        let last = keys.pop().unwrap();
        let mut table = &mut self.config;
        for key in keys {
            let entry = table.entry(key).or_insert_with(|| Table::new().into());
            table = entry.as_table_mut().unwrap();
        }
        table.insert(last.into(), value.into());
        self
    }

    /// Replaces a whole section, such as `store`, with the keys in `toml`.
    pub fn set_section(&mut self, path: &str, toml: &str) -> &mut Self {
        self.set(path, toml.parse::<Table>().unwrap())
    }

    /// Sets a key under `[peers.PEER]`.
    pub fn set_peer(&mut self, peer: &Site, key: &str, value: impl Into<Value>) -> &mut Self {
        self.set(&format!("peers.{}.{key}", peer.name), value)
    }

    pub fn add_peer(&mut self, peer: &Site) -> &mut Self {
        self.set_peer(peer, "brokers", peer.config["brokers"].clone())
    }

    /// The queue, on this site's broker, that carries objects to `peer`.
    pub fn queue_to(&self, peer: &Site) -> String {
        format!("{}.{}", self.name, peer.name)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join(self.config["data_dir"].as_str().unwrap())
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("rabl.toml")
    }

    pub fn write_config(&self) {
        fs::write(self.config_path(), self.config.to_string()).unwrap();
    }
}

/// The daemon.
impl Site {
    /// `rabld` or `rablctl`, pointed at this site's config file.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(binary(program));
        command.arg("--config").arg(self.config_path());
        command.envs(self.env.iter().cloned());
        command
    }

    /// Starts the daemon, and returns once it serves.
    #[track_caller]
    pub fn start(&mut self) -> &mut Self {
        self.start_with(self.command("rabld"))
    }

    #[track_caller]
    pub fn start_hooked(&mut self, bucket: &str) -> &mut Self {
        self.start().ctl(&["add-hook", bucket]).ok();
        self
    }

    /// Starts a command that ends by becoming the daemon.
    #[track_caller]
    pub fn start_with(&mut self, command: Command) -> &mut Self {
        let mut daemon = self.launch(command);
        let embedded = self.config["store"]["kind"].as_str() == Some("embedded");
        let probes = [(self.admin_port, "/health"), (self.store_port, "/ping")];
        // The shared client may still hold connections to a daemon that was killed.
        let prober = client_builder().tls_certs_only([]).build().unwrap();
        for (port, path) in &probes[..1 + usize::from(embedded)] {
            eventually("the daemon serves", || {
                if let Some(status) = daemon.0.try_wait().unwrap() {
                    panic!("rabld ended at start-up: {status}");
                }
                // Any reaction will do: a TLS listener answers plain HTTP with an error.
                let reply = try_send(prober.get(format!("http://127.0.0.1:{port}{path}")));
                !reply.is_err_and(|error| error.is_connect())
            });
        }
        self.daemon = Some(daemon);
        self
    }

    /// Asserts that the daemon refuses to start, and returns what it has printed.
    #[track_caller]
    pub fn fail_to_start(&mut self) -> String {
        let earlier = self.log().len();
        let status = self.launch(self.command("rabld")).wait_for_exit();
        assert!(matches!(status.code(), Some(1..)), "rabld: {status}");
        self.log().split_off(earlier)
    }

    fn launch(&self, mut command: Command) -> Process {
        assert!(self.daemon.is_none(), "{} is running", self.name);
        self.write_config();
        let log = self.dir().join("rabld.log");
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null());
        spawn(command.stdout(log.try_clone().unwrap()).stderr(log))
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> &mut Self {
        self.daemon = None;
        self
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn terminate(&mut self) -> &mut Self {
        self.daemon().signal(Signal::TERM);
        let status = self.daemon.take().unwrap().wait_for_exit();
        assert!(status.success(), "rabld after SIGTERM: {status}");
        self
    }

    pub fn daemon(&self) -> &Process {
        self.daemon.as_ref().expect("the daemon is not running")
    }

    /// How the daemon ended, if it did so by itself.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.daemon.as_mut()?.0.try_wait().unwrap()
    }

    /// The most memory that the running daemon has held.
    pub fn peak_memory_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.daemon().0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.unwrap().split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() / 1024
    }

    /// All that the daemon has printed, over all its starts.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir().join("rabld.log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }
}

/// `rablctl` and the admin API.
impl Site {
    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> Output {
        run(self.command("rablctl").args(arguments))
    }

    /// Runs `rablctl --json`, whatever its exit code.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        self.ctl(&[&["--json"], arguments].concat()).json()
    }

    /// A total from `rablctl --json stats`.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        self.json(&["stats"])[name].as_u64().expect(name)
    }

    /// Asserts that every peer comes to apply what was written here.
    #[track_caller]
    pub fn wait(&self) {
        let timeout = format!("{}s", PATIENCE.as_secs());
        self.ctl(&["wait", "--timeout", &timeout]).ok();
    }

    pub fn token(&self) -> String {
        let token = fs::read_to_string(self.data_dir().join("admin.token"));
        token.unwrap().trim().into()
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.admin_port)
    }

    /// A request to the admin API that carries the token; [`send`] sends it.
    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        let request = client().request(method, self.admin_url(path));
        request.bearer_auth(self.token())
    }

    pub fn is_healthy(&self) -> bool {
        send(client().get(self.admin_url("/health"))).status == 200
    }
}

/// The embedded store's HTTP API.
impl Site {
    pub fn store_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.store_port)
    }

    /// A request to the store; [`send`] sends it.
    pub fn http(&self, method: Method, path: &str) -> RequestBuilder {
        client().request(method, self.store_url(path))
    }

    /// A request for one object of an untyped bucket.
    pub fn object(&self, method: Method, bucket: &str, key: &str) -> RequestBuilder {
        let [bucket, key] = [bucket, key].map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
        self.http(method, &format!("/buckets/{bucket}/keys/{key}"))
    }

    #[track_caller]
    pub fn put(&self, bucket: &str, key: &str, value: impl AsRef<[u8]>) {
        let request = self.object(Method::PUT, bucket, key);
        let request = request.header("content-type", "application/octet-stream");
        send(request.body(value.as_ref().to_vec())).expect(204);
    }

    #[track_caller]
    pub fn get(&self, bucket: &str, key: &str) -> Option<Vec<u8>> {
        match send(self.object(Method::GET, bucket, key)) {
            reply if reply.status == 404 => None,
            reply => Some(reply.expect(200).body.into()),
        }
    }

    #[track_caller]
    pub fn get_text(&self, bucket: &str, key: &str) -> Option<String> {
        Some(String::from_utf8(self.get(bucket, key)?).unwrap())
    }

    #[track_caller]
    pub fn delete(&self, bucket: &str, key: &str) {
        send(self.object(Method::DELETE, bucket, key)).expect(204);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() && self.daemon.is_some() {
            eprintln!("---- {}'s status ----\n{}", self.name, self.ctl(&["status"]).text());
        }
        self.kill();
        let peers = self.config.get("peers").and_then(Value::as_table);
        let peers: Vec<String> = peers.into_iter().flat_map(Table::keys).cloned().collect();
        let broker = self.config.get("brokers").and_then(|urls| urls.get(0));
        if let Some(url) = broker.and_then(Value::as_str) {
            Broker::forget_site(url, &self.name, &peers);
        }

        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("---- the end of {}'s log ----\n{tail}", self.name);
        } else {
            assert!(!log.contains("panicked at"), "rabld panicked:\n{log}");
        }
    }
}
