//! Objects and properties, beyond what the recording shows.

use rabl::{object::Bucket, store::Store};
use reqwest::Method;

use crate::{
    Server,
    support::{block_on, noise, run, send},
};

const PLAIN: &str = "/buckets/b/keys/k";
const TYPED: &str = "/types/t/buckets/b/keys/k";

fn vclock(server: &Server, path: &str) -> String {
    server.get(path).header("x-riak-vclock").unwrap().into()
}

#[test]
fn the_manuals_example_resolves_siblings() {
    let manual = include_str!("../../docs/riak-api.md");
    let section = manual.split_once("## Resolving siblings").unwrap().1;
    let block = |language: &str| {
        let start = section.split_once(&format!("```{language}\n")).unwrap().1;
        start.split_once("```").unwrap().0
    };
    let server = Server::start();
    let script = block("sh").replace("http://127.0.0.1:8098", &server.url(""));
    let mut shell = std::process::Command::new("sh");
    let output = run(shell.env("no_proxy", "127.0.0.1").args(["-ec", &script]));
    assert_eq!(output.ok().trim(), block("text").trim());
}

#[test]
fn another_keys_vclock_is_refused() {
    let (server, other) = (Server::start(), "/types/t/buckets/b/keys/other");
    server.put(other, &[], "v").expect(204);
    server.put(TYPED, &[], "unseen").expect(204);
    for token in [&vclock(&server, other), "not base64!", "AAAA"] {
        let refusal = server.put(TYPED, &[("x-riak-vclock", token)], "v").expect(400);
        assert!(refusal.text().contains("another key"));
        server.delete(TYPED, &[("x-riak-vclock", token)]).expect(400);
    }
    assert_eq!(server.get(TYPED).expect(200).body, "unseen");
}

#[test]
fn a_vclock_from_another_site_supersedes_what_has_not_arrived_yet() {
    let (london, paris) = (Server::start(), Server::start());
    london.put(TYPED, &[], "old").expect(204);
    paris.put(TYPED, &[("x-riak-vclock", &vclock(&london, TYPED))], "new").expect(204);
    let id = Bucket::new("t", "b").key("k");
    let old = london.site.store.read(&id).unwrap().object;
    block_on(paris.site.store.apply(&"london".into(), vec![(*old).clone()])).unwrap();
    assert_eq!(paris.get(TYPED).expect(200).body, "new");
}

#[test]
fn a_stale_write_to_a_one_winner_bucket_wins_and_keeps_the_loser() {
    let server = Server::start();
    server.put(PLAIN, &[], "first").expect(204);
    let stale = vclock(&server, PLAIN);
    server.put(PLAIN, &[], "unseen").expect(204);
    server.put(PLAIN, &[("x-riak-if-not-modified", &stale)], "no").expect(409);
    server.put(PLAIN, &[("x-riak-vclock", &stale)], "last").expect(204);
    assert_eq!(server.get(PLAIN).expect(200).body, "last");
    let conflict = server.site.local.conflicts.shelf.get(1).unwrap().unwrap();
    assert_eq!(conflict.loser.content.value, "unseen");
}

#[test]
fn of_racing_creates_exactly_one_succeeds() {
    let server = Server::start();
    let create = || server.put(PLAIN, &[("if-none-match", "*")], "v").status;
    let mut statuses = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(create)).map(|thread| thread.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [204, 412, 412, 412, 412, 412, 412, 412]);
}

#[test]
fn dates_and_tags_are_conditions() {
    let server = Server::start();
    server.put(PLAIN, &[("if-match", "*")], "v").expect(412);
    server.put(PLAIN, &[], "v").expect(204);
    let (read, long_ago) = (server.get(PLAIN), "Sat, 01 Jan 2000 00:00:00 GMT");
    let since = |date| send(server.request(Method::GET, PLAIN, &[("if-modified-since", date)]));
    since(read.header("last-modified").unwrap()).expect(304);
    since(long_ago).expect(200);
    server.put(PLAIN, &[("if-unmodified-since", long_ago)], "v").expect(412);
    server.delete(PLAIN, &[("if-match", "\"other\"")]).expect(412);
    server.delete(PLAIN, &[("if-match", read.header("etag").unwrap())]).expect(204);
    server.delete(PLAIN, &[]).expect(404);
}

#[test]
fn siblings_stop_at_a_hundred() {
    let server = Server::start();
    for number in 0..100 {
        server.put(TYPED, &[], number.to_string()).expect(204);
    }
    assert!(server.put(TYPED, &[], "v").expect(400).text().contains("resolve"));
    server.put(TYPED, &[("x-riak-vclock", &vclock(&server, TYPED))], "v").expect(204);
}

#[test]
fn large_values_come_back_whole_and_as_parts() {
    let (server, value) = (Server::start(), noise(1, 5 << 20));
    let chunks: Vec<std::io::Result<_>> =
        value.chunks(70_000).map(|chunk| Ok(chunk.to_vec())).collect();
    let chunked = reqwest::Body::wrap_stream(futures_util::stream::iter(chunks));
    let written =
        server.put(&format!("{TYPED}?returnbody=true"), &[("x-riak-meta-a", "b")], chunked);
    assert_eq!(written.header("x-riak-meta-a"), Some("b"));
    assert!(written.expect(200).body == value);
    let head = send(server.request(Method::HEAD, TYPED, &[]));
    assert_eq!(head.header("content-length"), Some("5242880"));

    server.put(TYPED, &[], "small").expect(204);
    let both =
        send(server.request(Method::GET, TYPED, &[("accept", "multipart/mixed, */*;q=0.5")]));
    let body = both.expect(300).body;
    let start = body.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
    assert!(body[start..].starts_with(&value));
}

#[test]
fn the_postcommit_property_is_the_hook() {
    let (server, path) = (Server::start(), "/buckets/b/props");
    let hooks = || block_on(server.site.store.hooks()).unwrap();
    let hook = r#"{"props": {"postcommit": [{"mod": "rabl_hook", "fun": "rablicate"}], "ttl": 90, "n_val": 1}}"#;
    server.put(path, &[], hook).expect(204);
    assert_eq!(hooks(), [Bucket::untyped("b")]);
    let read = server.get(path);
    assert_eq!(
        (&read.json()["props"]["ttl"], &read.json()["props"]["n_val"]),
        (&"1m 30s".into(), &1.into())
    );
    server.put(path, &[], read.body).expect(204);

    for unsupported in [
        r#""last_write_wins": true"#,
        r#""precommit": [{}]"#,
        r#""datatype": "map""#,
        r#""ttl": -1"#,
    ] {
        server
            .put(path, &[], format!(r#"{{"props": {{"postcommit": [], {unsupported}}}}}"#))
            .expect(400);
    }
    assert_eq!(hooks().len(), 1);
    server.delete(path, &[]).expect(204);
    assert_eq!(hooks(), []);
}
