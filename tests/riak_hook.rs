//! The Erlang module's spool and socket, with the Riak store reading them, on a bare Erlang node.
//! All that needs Riak itself is in `riak_clusters`.

mod support;

use std::{
    fs,
    io::{Read, Write},
    os::unix::{
        fs::{FileExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use rabl::{
    config::Config,
    store::{self, Local, Store, log::Event},
};
use support::{
    Process, block_on, eventually, eventually_eq, eventually_ok, run, scratch_dir, spawn,
};
use tempfile::TempDir;

/// The one function of Riak's that the hook calls. Here objects come encoded already.
const RIAK_OBJECT: &str = "-module(riak_object). -export([nextgenrepl_encode/3]). nextgenrepl_encode(_, Object, _) -> Object.\n";

/// Fires the hook for each line of input, which is an object in base64.
const DRIVER: &str = r#"
    rabl_hook:start(),
    Await = fun Await() -> is_pid(whereis(rabl_spool)) orelse begin timer:sleep(5), Await() end end,
    Await(),
    Fire = fun Fire() ->
        ok = rabl_hook:rablicate(base64:decode(io:get_line(""))), io:put_chars("."), Fire()
    end,
    catch Fire(),
    halt()."#;

struct Node {
    home: TempDir,
    erlang: Option<Process>,
}

impl Node {
    fn new() -> Self {
        let home = scratch_dir();
        fs::write(home.path().join("riak_object.erl"), RIAK_OBJECT).unwrap();
        let hook = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store/riak/hook/rabl_hook.erl");
        run(Command::new("erlc").current_dir(&home).arg("riak_object.erl").arg(hook)).ok();
        Self { home, erlang: None }
    }

    fn dir(&self) -> PathBuf {
        self.home.path().join("rabl")
    }

    fn start(&mut self, spool_bytes: u64) {
        self.erlang = None;
        let settings = format!(
            r#"application:set_env([{{riak_kv, [{{rabl_dir, "rabl"}}, {{rabl_spool_bytes, {spool_bytes}}}]}}]),"#
        );
        let mut erl = Command::new("erl");
        erl.current_dir(&self.home).args([
            "-noshell",
            "-kernel",
            "logger_level",
            "none",
            "-eval",
            &(settings + DRIVER),
        ]);
        self.erlang = Some(spawn(erl.stdin(Stdio::piped()).stdout(Stdio::piped())));
    }

    /// Has the hook spool a recorded object `count` times.
    fn write(&mut self, count: usize) {
        let recording = include_str!("data/riak-objects.jsonl").lines().next().unwrap();
        let recording: serde_json::Value = serde_json::from_str(recording).unwrap();
        let erlang = &mut self.erlang.as_mut().unwrap().0;
        for _ in 0..count {
            writeln!(
                erlang.stdin.as_mut().unwrap(),
                "{}",
                recording["repl_v1_b64"].as_str().unwrap()
            )
            .unwrap();
            erlang.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        }
    }

    fn segments(&self) -> Vec<PathBuf> {
        fs::read_dir(self.dir().join("spool")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn local(&self) -> Local {
        let text = "cluster_name = 'london'\n[store]\nkind = 'riak'\ndir = 'rabl'";
        Local::open(Config::parse(text, &self.home.path().join("rabl.toml")).unwrap().into())
            .unwrap()
    }
}

fn open(local: &Local) -> Arc<dyn Store> {
    block_on(store::open(local)).unwrap().store
}

/// How many writes and gaps the log holds.
fn logged(local: &Local) -> (usize, usize) {
    let entries = block_on(local.log.read(0, usize::MAX)).unwrap();
    let gaps = entries.iter().filter(|entry| entry.event == Event::Gap(None)).count();
    (entries.iter().filter_map(|entry| entry.to_replicate()).count(), gaps)
}

#[test]
fn the_spool_outlives_the_daemon_and_a_restart_of_riak_is_a_gap() {
    let mut node = Node::new();
    let local = node.local();
    node.start(1 << 17);
    node.write(100);
    assert!(node.segments().len() > 2);
    let store = open(&local);
    eventually_eq("the spool is logged", || logged(&local), (100, 0));
    block_on(store.close());

    node.write(100);
    node.erlang = None;
    let _store = open(&local);
    eventually_eq("it is read with Riak down", || logged(&local), (200, 0));
    eventually_eq("read segments go", || node.segments().len(), 1);

    node.start(1 << 17);
    node.write(1);
    eventually_eq("the restart is noticed", || logged(&local), (201, 1));
}

#[test]
fn a_full_spool_drops_its_oldest_writes_and_that_is_a_gap() {
    let mut node = Node::new();
    let local = node.local();
    node.start(1 << 16);
    node.write(1);
    let store = open(&local);
    eventually_eq("the first is logged", || logged(&local), (1, 0));
    block_on(store.close());

    node.write(1000);
    // Each segment may overshoot by a record.
    let bytes: u64 =
        node.segments().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    assert!(bytes < 70_000, "{bytes}");
    let _store = open(&local);
    eventually("the rest is logged after a gap", || matches!(logged(&local), (200..300, 1..)));
}

#[test]
fn damage_in_the_open_segment_is_a_gap_and_later_writes_flow() {
    let mut node = Node::new();
    let local = node.local();
    node.start(1 << 30);
    node.write(3);
    let segment = fs::File::options().write(true).open(&node.segments()[0]).unwrap();
    segment.write_all_at(b"damage", segment.metadata().unwrap().len() / 2).unwrap();
    let _store = open(&local);
    eventually_eq("the damage is passed", || logged(&local), (1, 1));
    node.write(1);
    eventually_eq("writes flow", || logged(&local), (2, 1));
}

#[test]
fn the_socket_is_closed_to_anyone_without_the_secret() {
    let mut node = Node::new();
    node.start(1 << 30);
    let greet = |secret: &[u8]| {
        let mut socket =
            eventually_ok("the hook listens", || UnixStream::connect(node.dir().join("socket")));
        socket.write_all(&[&(secret.len() as u32).to_be_bytes(), secret].concat()).unwrap();
        socket.read_exact(&mut [0; 4]).is_ok()
    };
    assert!(!greet(b"") && !greet(b"a guess") && !greet(&[0; 1000]) && !greet(b"\0\0\0\x06rotate"));
    assert!(greet(&fs::read(node.dir().join("secret")).unwrap()));
    assert_eq!(node.dir().metadata().unwrap().permissions().mode() & 0o007, 0);
}

#[test]
fn a_missing_hook_module_is_unhealthy() {
    let node = Node::new();
    let error = block_on(open(&node.local()).health()).unwrap_err();
    assert!(error.to_string().contains("install-riak-hook"), "{error}");
}
