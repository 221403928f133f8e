//! `rablctl tail`, and the same stream over HTTP.

use std::{io::Write, net::TcpStream};

use reqwest::Method;
use serde_json::json;

use crate::{
    consumer::{Follower, assert_mirrors, bytes_of, column, lone_site, parse, tail},
    support::{Load, Site, client, eventually, eventually_eq, noise, running_pair, send},
};

fn await_tails(site: &Site, count: usize) {
    let metrics = || send(client().get(site.admin_url("/metrics"))).text();
    eventually("the tails are served", || {
        metrics().contains(&format!("rabl_feed_tails {count}\n"))
    });
}

#[test]
fn local_and_replicated_changes_come_with_their_origin() {
    let (london, paris) = running_pair("users");
    paris.put("users", "before", "unseen");
    let mut follower = Follower::tail(&paris, &["--limit", "3"]);
    await_tails(&paris, 1);
    london.put("users", "ada", "Lovelace");
    london.wait();
    follower.await_events(1);
    paris.put("unhooked", "blaise", "Pascal");
    paris.delete("users", "ada");

    assert!(follower.process.wait_for_exit().success());
    let events = follower.events();
    assert_eq!(column(&events, "key"), ["ada", "blaise", "ada"]);
    assert_eq!(column(&events, "bucket"), ["users", "unhooked", "users"]);
    assert_eq!(column(&events, "origin"), [&london.name, &paris.name, &paris.name]);
    assert_eq!(column(&events, "value"), ["Lovelace", "Pascal", "-"]);
    assert_eq!((&events[0]["deleted"], &events[2]["deleted"]), (&json!(false), &json!(true)));
}

#[test]
fn positions_hold_across_restarts_and_a_key_read_late_comes_once() {
    let mut site = lone_site();
    site.start();
    for key in ["a", "b", "c"] {
        site.put("letters", key, "first");
    }
    let before = tail(&site, &["--since", "0"]);
    site.put("letters", "d", "first");
    site.put("letters", "d", "second");
    site.kill().start();

    let after = tail(&site, &["--since", column(&before, "position")[0]]);
    assert_eq!(after[..2], before[1..]);
    assert_eq!(column(&after[2..], "value"), ["second"]);
}

#[test]
fn a_snapshot_under_load_and_the_stream_after_it_equal_the_store_despite_a_crash() {
    let mut site = lone_site();
    site.start();
    let load = Load::start(&[&site], "things", 1000);
    load.advance(600);
    let follower = Follower::tail(&site, &["--snapshot"]);
    eventually("the stream begins", || column(&follower.events(), "event").contains(&"change"));
    site.kill().start();
    load.advance(300);
    load.finish();

    assert_mirrors(&site, "things", || follower.events());
    let events = follower.events();
    let mut kinds = column(&events, "event");
    kinds.dedup();
    assert_eq!(kinds, ["snapshot", "snapshot_end", "change"]);
    let offsets = events.iter().filter_map(|event| event["position"].as_str()?.rsplit('-').next());
    assert!(offsets.map(|offset| offset.parse::<u64>().unwrap()).is_sorted_by(|a, b| a < b));
}

#[test]
fn a_position_that_is_gone_or_foreign_is_an_error() {
    let mut site = lone_site();
    site.set("change_log.retain", "0s").start();
    let start = tail(&site, &["--snapshot"]);
    let start = column(&start, "position")[0];
    site.put("letters", "a", "trimmed");
    let since = |position: &str| site.ctl(&["tail", "--no-follow", "--since", position]);
    eventually_eq("the log is trimmed", || since(start).code, 1);

    for (position, code, message) in [
        (start, 1, "is gone"),
        ("0", 1, "--snapshot"),
        ("00000000000000aa-00000000000000bb-1", 1, "another change log"),
        (&format!("{start}999"), 1, "not in this change log's past"),
        ("17", 2, "not a position"),
    ] {
        let output = since(position).exits(code);
        assert!(output.stdout.is_empty() && output.stderr.contains(message), "{output:?}");
    }
    send(site.admin(Method::GET, "/api/tail?since=0")).expect(410);
    assert_eq!(since("oldest").ok(), "");
}

#[test]
fn binary_data_siblings_metadata_and_gaps_are_shown() {
    let mut site = lone_site();
    site.start();
    let put = |site: &Site, path, value: Vec<u8>| {
        let request = site.http(Method::PUT, path).header("content-type", "text/plain");
        send(request.header("x-riak-meta-team", "red").body(value)).expect(204);
    };
    put(&site, "/buckets/raw/keys/%FF%00%1B", noise(1, 3 << 20));
    put(&site, "/types/web/buckets/carts/keys/ada", "tea".into());
    put(&site, "/types/web/buckets/carts/keys/ada", "\x1b[2Jwine".into());
    put(&site, "/buckets/raw/keys/loud", "\x1b[2J".into());
    site.ctl(&["add-hook", "raw"]).ok();
    site.kill().start();

    let events = tail(&site, &["--since", "0"]);
    let [raw, cart, _, gap] = &events[..] else { panic!("{:?}", column(&events, "key")) };
    assert_eq!(bytes_of(raw, "key"), b"\xff\0\x1b");
    assert!(bytes_of(raw, "value") == noise(1, 3 << 20));
    assert_eq!(
        (&cart["type"], &cart["meta"]),
        (&json!("web"), &json!({"x-riak-meta-team": "red"}))
    );
    assert_eq!(column(cart["siblings"].as_array().unwrap(), "value"), ["\x1b[2Jwine", "tea"]);
    assert_eq!((&gap["event"], &gap["bucket"]), (&json!("gap"), &json!("raw")));

    let for_people = site.ctl(&["tail", "--since", "0", "--no-follow"]).ok();
    assert!(for_people.contains("web/carts/ada  (2 siblings)") && !for_people.contains('\x1b'));
}

#[test]
fn a_filter_chooses_events_and_a_bad_one_is_refused() {
    let mut site = lone_site();
    site.start();
    site.put("users", "ada", r#"{"age": 36}"#);
    site.put("users", "kid", r#"{"age": 7}"#);
    site.put("users", "blob", [0xff]);
    site.put("users", "gone", r#"{"age": 50}"#);
    site.put("pets", "tortoise", r#"{"age": 150}"#);
    site.delete("users", "gone");
    site.kill().start();

    let adults = "bucket == 'users' && json.age >= 18";
    assert_eq!(column(&tail(&site, &["--since", "0", "--filter", adults]), "key"), ["ada", "gone"]);
    assert_eq!(column(&tail(&site, &["--snapshot", "--filter", adults]), "key"), ["ada", "-"]);
    assert_eq!(column(&tail(&site, &["--since", "0", "--bucket", "pets"]), "key"), ["tortoise"]);
    let refusal = site.ctl(&["tail", "--filter", "deleted || bukket == 'a'"]).exits(2).stderr;
    assert!(refusal.contains("column 12: `bukket`"), "{refusal}");
}

#[test]
fn http_gives_json_lines_or_server_sent_events_that_resume() {
    let mut site = lone_site();
    site.start();
    site.put("letters", "a", "one\ntwo");
    site.put("letters", "b", "three");
    let path = "/api/tail?since=0&follow=false";
    send(client().get(site.admin_url(path))).expect(401);
    send(site.admin(Method::GET, "/api/tail?sinse=0")).expect(400);

    let lines = send(site.admin(Method::GET, path)).expect(200).text();
    assert_eq!(column(&parse(&lines), "value"), ["one\ntwo", "three"]);
    let events = parse(&lines);
    let [first, second] = column(&events, "position")[..] else { panic!("{lines}") };

    let request = site.admin(Method::GET, path).header("accept", "text/event-stream");
    let reply = send(request.header("last-event-id", first)).expect(200);
    assert_eq!(reply.header("content-type"), Some("text/event-stream"));
    let last_line = lines.lines().last().unwrap();
    assert_eq!(reply.text(), format!("id: {first}\n\nid: {second}\ndata: {last_line}\n\n"));
}

#[test]
fn stalled_tails_hold_little_memory_and_no_one_up() {
    const TAILS: usize = 40;
    const MIB_WRITTEN: u64 = 24;
    let mut site = lone_site();
    site.start();
    for number in 0..MIB_WRITTEN * 16 {
        site.put("big", &number.to_string(), vec![b'x'; 64 << 10]);
    }
    let before = site.peak_memory_mib();
    let stall = |_| {
        let mut socket = TcpStream::connect(("127.0.0.1", site.admin_port)).unwrap();
        let headers = format!("host: 127.0.0.1\r\nauthorization: Bearer {}", site.token());
        write!(socket, "GET /api/tail?since=0 HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        socket
    };
    let stalled: Vec<_> = (0..TAILS).map(stall).collect();
    await_tails(&site, TAILS);

    site.put("big", "last", "written");
    assert_eq!(tail(&site, &["--since", "0"]).len() as u64, MIB_WRITTEN * 16 + 1);
    let grown = site.peak_memory_mib() - before;
    assert!(grown < TAILS as u64 * MIB_WRITTEN / 6, "it grew by {grown} MiB");
    drop(stalled);
    await_tails(&site, 0);
}

#[test]
fn tails_that_take_turns_each_get_their_own_events() {
    let mut site = lone_site();
    site.start();
    let follow = |number| {
        let filter = format!("value == 'for {number}'");
        Follower::tail(&site, &["--limit", "1", "--filter", &format!("!deleted && {filter}")])
    };
    let followers: Vec<_> = (0..8).map(follow).collect();
    await_tails(&site, 8);
    let load = Load::start(&[&site], "noise", 1000);
    load.advance(200);
    for (number, follower) in followers.iter().enumerate() {
        site.put("letters", &number.to_string(), format!("for {number}"));
        assert_eq!(column(&follower.await_events(1), "key"), [number.to_string()]);
    }
}
