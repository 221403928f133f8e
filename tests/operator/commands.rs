//! The everyday commands, and what they say to bad input.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde_json::json;

use crate::{assert_has, stranded, support::*};

#[test]
fn names_and_values_are_taken_literally() {
    let mut site = stranded("london");
    site.set("limits.max_object", "1 MiB").start();
    let (bucket, key) = ("a/b c+%2F&key=x", "../é?\u{1b}[2J");
    site.ctl(&["put", bucket, key, "line\n"]).ok();
    assert_eq!(site.ctl(&["get", bucket, key]).ok(), "line\n");
    assert_eq!(site.get_text(bucket, key).unwrap(), "line\n");
    let shown = site.json(&["get", bucket, key]);
    assert_eq!([&shown["key"], &shown["value"], &shown["origin"]], [key, "line\n", &site.name]);
    site.ctl(&["get", "--type", "other", bucket, key]).exits(1);

    site.ctl(&["delete", bucket, key]).ok();
    assert_has(&site.ctl(&["get", bucket, key]).exits(1).stderr, &["\\u{1b}[2J is not found"]);

    let (binary, file) = (OsStr::from_bytes(b"\xff\xfe"), site.dir().join("value"));
    let put_from_file = |value: &[u8]| {
        fs::write(&file, value).unwrap();
        let mut command = site.command("rablctl");
        command
            .args(["put", "b"])
            .arg(binary)
            .stdin(fs::File::open(&file).unwrap())
            .output()
            .unwrap()
    };
    assert!(put_from_file(&noise(1, 100_000)).status.success());
    let read = site.command("rablctl").args(["get", "b"]).arg(binary).output().unwrap();
    assert!(read.stdout == noise(1, 100_000));
    let refused = put_from_file(&noise(1, 20 << 20));
    assert_eq!(refused.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&refused.stderr), &["limits.max_object"]);
}

#[test]
fn hooks_are_listed_and_safe_to_repeat() {
    let mut site = stranded("london");
    site.start();
    for _ in 0..2 {
        site.ctl(&["add-hook", "users"]).ok();
        site.ctl(&["add-hook", "carts", "--type", "shop"]).ok();
    }
    let typed = json!({"type": "shop", "bucket": "carts"});
    assert_eq!(site.json(&["hooks"]), json!([{"type": "", "bucket": "users"}, typed]));
    for _ in 0..2 {
        site.ctl(&["remove-hook", "users", "--type", "default"]).ok();
    }
    assert_eq!(site.json(&["hooks"]), json!([typed]));
}

#[test]
fn wrong_usage_exits_2_and_an_absent_daemon_exits_3() {
    let (mut london, paris) = (stranded("london"), stranded("paris"));
    london.add_peer(&paris).write_config();
    assert_has(&london.ctl(&["status"]).exits(3).stderr, &["admin.token", "start rabld"]);
    london.start();
    for (arguments, mend) in [
        (&["stop", "rome"][..], paris.name.as_str()),
        (&["wait", "--timeout", "soon"], "--timeout"),
        (&["bandwidth", &paris.name, "fast"], "500KiB"),
        (&["bandwidth", &paris.name, "10Mb"], "may mean bits"),
        (&["bandwidth", &paris.name, "0"], "rablctl stop"),
        (&["add-hook", ""], "1 to 4096"),
        (&["get", "users", &"k".repeat(5000)], "1 to 4096"),
        (&["get", "users", &"k".repeat(100_000)], "1 to 4096"),
        (&["parked", "discard"], "--all"),
        (&["--node", "london:9098", "status"], "http://HOST:PORT"),
        (&["--node", &london.admin_url(""), "status"], "RABL_TOKEN"),
        (&["--token", "guess", "status"], "admin.token"),
    ] {
        assert_has(&london.ctl(arguments).exits(2).stderr, &[mend]);
    }
    assert_has(&london.ctl(&["setup"]).exits(1).stderr, &["cannot connect"]);
    assert_has(&london.ctl(&["health"]).exits(1).stderr, &["cannot publish"]);
    assert_has(&london.ctl(&["status"]).ok(), &["UNHEALTHY", "disconnected"]);
    london.terminate();
    assert_has(&london.ctl(&["status"]).exits(3).stderr, &["cannot reach the daemon"]);
}

#[test]
fn a_frozen_daemon_ends_every_command_and_a_slow_answer_ends_none() {
    let (mut london, mut paris) = (stranded("london"), stranded("paris"));
    london.start();
    paris.add_peer(&london).start();
    let dump = london.dir().join("dump").display().to_string();
    london.ctl(&["dump", &dump]).ok();
    london.daemon().signal(Signal::STOP);
    let london = &london;
    std::thread::scope(|threads| {
        for command in [
            &["status"][..],
            &["stop"],
            &["add-hook", "users"],
            &["get", "users", "ada"],
            &["count", "users", "--all-sites"],
            &["conflicts", "list"],
            &["wait", "--timeout", "1h"],
            &["sync"],
            &["dump", "/dev/null"],
            &["load", &dump],
            &["tail"],
        ]
        .map(|words| words.iter().map(ToString::to_string).collect::<Vec<_>>())
        {
            threads.spawn(move || {
                assert_has(
                    &run(london.command("rablctl").args(command)).exits(3).stderr,
                    &["frozen"],
                );
            });
        }
        assert_has(&paris.ctl(&["wait", "--timeout", "18s"]).exits(1).stderr, &["timed out after"]);
    });
}

#[test]
fn a_reader_that_has_gone_does_not_turn_a_no_into_success() {
    let mut london = stranded("london");
    london.add_peer(&stranded("paris")).start();
    for command in [&["health"][..], &["doctor"], &["--json", "wait", "--timeout", "1ms"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = london.command("rablctl").args(command).stdout(closed).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{command:?}");
    }
}

#[test]
fn a_token_file_is_found_from_the_working_directory() {
    let (mut london, elsewhere) = (stranded("london"), scratch_dir());
    fs::write(elsewhere.path().join("token"), london.start().token()).unwrap();
    let mut command = london.command("rablctl");
    run(command.args(["--token-file", "token", "status"]).current_dir(&elsewhere)).ok();
}

#[test]
fn check_reads_the_listeners_secrets_and_certificates() {
    for (key, value) in [
        ("admin.token", "file = 'absent'"),
        ("store.token", "file = 'absent'"),
        ("admin.tls", "cert_file = 'absent'\nkey_file = 'absent'"),
        ("store.tls", "cert_file = 'absent'\nkey_file = 'absent'"),
    ] {
        let mut london = stranded("london");
        london.set_section(key, value).write_config();
        assert_has(&run(london.command("rabld").arg("--check")).exits(2).stderr, &[key, "absent"]);
    }
}

#[test]
fn stats_count_objects_and_draw_their_latency() {
    let (london, paris) = running_pair("users");
    settle(&[&london, &paris]);
    (0..20).for_each(|key| london.put("users", &key.to_string(), "value"));
    london.wait();
    eventually_eq("all are confirmed", || london.stat("publish"), 20);
    let stats = paris.json(&["stats"]);
    for counted in [
        &stats["consume"],
        &stats["peers"][&london.name]["consume"],
        &stats["queue_latency"]["count"],
    ] {
        assert_eq!(counted, 20);
    }
    for name in
        ["publish", "publish_fail", "publish_blocked", "return", "consume_fail", "decode_error"]
    {
        assert_eq!(stats[name], 0, "{name}");
    }
    assert_has(&paris.ctl(&["stats"]).ok(), &["put_latency: p50 ", "█"]);
    assert_eq!(london.json(&["setup"])["queues"], json!([london.queue_to(&paris)]));
}

#[test]
fn watch_follows_the_backlog_and_ends_with_its_reader() {
    let (london, paris) = running_pair("users");
    settle(&[&london, &paris]);
    london.ctl(&["stop"]).ok();
    let mut watch =
        spawn(london.command("rablctl").args(["status", "--watch"]).stdout(Stdio::piped()));
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines().take(500);
    let mut shows = |text| lines.any(|line| line.unwrap().contains(text));
    assert!(shows("caught up"));
    london.put("users", "ada", "Lovelace");
    assert!(shows("0% complete, not catching up"));
    let late = london.ctl(&["wait", "--timeout", "100ms"]).exits(1);
    assert_has(&late.stderr, &["backlog is 1", "stopped here"]);
    drop(lines);
    assert!(watch.wait_for_exit().success());
}

#[test]
fn init_writes_a_config_that_replicates_and_overwrites_nothing() {
    let (mut london, mut paris) = linked_pair();
    let url = &Broker::shared().url;
    let peer = format!("{}={url}", paris.name);
    let [store, admin] =
        [london.store_port, london.admin_port].map(|port| format!("127.0.0.1:{port}"));
    let name = london.name.clone();
    let init = [
        "init",
        &name,
        "--broker",
        url,
        "--peer",
        &peer,
        "--store-listen",
        &store,
        "--admin-listen",
        &admin,
    ];

    let wrong =
        london.ctl(&["init", "rome", "--peer", "rome=amqp://me:hunter2@127.0.0.1:1"]).exits(2);
    assert!(!wrong.text().contains("hunter2") && !london.config_path().exists());
    london.ctl(&init).ok();
    assert_has(&london.ctl(&init).exits(1).stderr, &["exists"]);
    assert_eq!(fs::metadata(london.config_path()).unwrap().permissions().mode() & 0o777, 0o600);

    london.config = fs::read_to_string(london.config_path()).unwrap().parse().unwrap();
    london.start_hooked("users").put("users", "ada", "Lovelace");
    paris.start();
    london.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
    let shown: toml::Table = london.ctl(&["show-config"]).ok().parse().unwrap();
    assert_eq!(shown["peers"][&paris.name]["direction"].as_str(), Some("both"));
}

#[test]
fn bash_completes_commands() {
    let script = run(Command::new(binary("rablctl")).args(["completions", "bash"])).ok();
    let file = scratch_dir();
    fs::write(file.path().join("rablctl.bash"), script).unwrap();
    let complete = r#". ./rablctl.bash; COMP_WORDS=(rablctl add-h) COMP_CWORD=1
        _rablctl rablctl add-h rablctl; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        run(Command::new("bash").args(["-c", complete]).current_dir(&file)).ok(),
        "add-hook\n"
    );
}

#[test]
fn peers_come_and_go_under_load_without_losing_a_write() {
    let (mut london, mut paris) = running_pair("load");
    let mut rome = Site::new("rome");
    let load = Load::start(&[&london], "load", 100);
    load.advance(30);

    link(&mut london, &mut rome);
    link(&mut paris, &mut rome);
    rome.start_hooked("load");
    london.terminate().start();
    paris.terminate().start();
    load.advance(30);

    london.config["peers"].as_table_mut().unwrap().remove(&paris.name);
    london.terminate().start();
    assert_eq!(london.json(&["status"])["peers"].as_array().unwrap().len(), 1);
    load.advance(30);
    paris.put("load", "while-removed", "kept");

    london.add_peer(&paris).terminate().start();
    let writes = load.finish();
    settle(&[&london, &paris, &rome]);
    assert_eq!(london.get_text("load", "while-removed").unwrap(), "kept");
    paris.delete("load", "while-removed");
    paris.wait();
    writes.assert_replicated(&[&london, &paris, &rome]);
}
