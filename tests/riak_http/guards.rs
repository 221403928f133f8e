//! Requests that must be refused.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rabl::config::Config;
use reqwest::Method;

use crate::{Server, support::send};

const KEY: &str = "/buckets/b/keys/k";

#[test]
fn bad_requests_name_their_cause() {
    let server = Server::start();
    let long = format!("/buckets/b/keys/{}", "k".repeat(4097));
    for (path, status, cause) in [
        (long.as_str(), 400, "4096"),
        ("/buckets//keys/k", 400, "bucket name"),
        ("/buckets/b/keys/k?w=many", 400, "quorum"),
        ("/buckets/b/keys/k?asis=true", 400, "asis"),
        ("/buckets/b/keys", 400, "keys=true"),
        ("/buckets/b/keys/a/b", 404, "%2F"),
        ("/buckets/b/index/a_bin/a/b?term_regex=a", 400, "term_regex"),
        ("/buckets/b/index/a_bin/a?max_results=0", 400, "max_results"),
        ("/buckets/b/index/a_bin/a?continuation=AAAA", 400, "continuation"),
        ("/types/t/buckets/b/datatypes/k", 501, "nothing else"),
    ] {
        assert!(server.get(path).expect(status).text().contains(cause), "{path}");
    }
    let untyped = send(server.request(Method::PUT, KEY, &[]).body("v"));
    assert!(untyped.expect(400).text().contains("Content-Type"));
    server.put(KEY, &[("x-riak-index-n_int", "1, two")], "v").expect(400);
    server.put("/types/t/props", &[], "{}").expect(405);
    server.get(KEY).expect(404);
    server.put(&format!("{KEY}?w=3&dw=quorum&pw=0&timeout=100"), &[], "v").expect(204);
}

#[test]
fn an_oversized_body_is_refused_without_waiting_for_it() {
    let server = Server::with("[limits]\nmax_object = '1 KiB'");
    server.put(KEY, &[], vec![0; 1024]).expect(204);
    let chunk = format!("Transfer-Encoding: chunked\r\n\r\n401\r\n{}", "x".repeat(1025));
    for framing in ["Content-Length: 99999999999\r\n\r\n", &chunk] {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        let request =
            format!("PUT {KEY} HTTP/1.1\r\nHost: localhost\r\nContent-Type: a/b\r\n{framing}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}

#[test]
fn a_full_disk_refuses_writes() {
    let server = Server::with("[limits]\ndisk_reserve = '1000 PB'");
    assert!(server.put(KEY, &[], "v").expect(507).text().contains("free some space"));
    server.get(KEY).expect(404);
}

#[test]
fn a_token_guards_everything_and_is_needed_beyond_loopback() {
    let server = Server::with("token = 'open:sesame'");
    let ping = || server.request(Method::GET, "/ping", &[]);
    server.put(KEY, &[], "v").expect(401);
    send(ping().bearer_auth("open")).expect(401);
    send(ping().basic_auth("open", Some("sesame"))).expect(401);
    send(ping().bearer_auth("open:sesame")).expect(200);
    send(ping().basic_auth("anyone", Some("open:sesame"))).expect(200);

    let exposed = "cluster_name = 'london'\n[store]\nlisten = '0.0.0.0:8098'";
    let error = Config::parse(exposed, "rabl.toml".as_ref()).unwrap_err();
    assert!(error.to_string().contains("set store.token"));
}

#[test]
fn web_pages_can_neither_call_nor_be_served() {
    let server = Server::start();
    for header in [
        ("origin", "https://page.example"),
        ("sec-fetch-site", "cross-site"),
        ("host", "page.example"),
    ] {
        server.put(KEY, &[header], "v").expect(403);
    }
    server.get(KEY).expect(404);
    let page = server.request(Method::PUT, KEY, &[("content-type", "text/html")]);
    send(page.body("<script></script>")).expect(204);
    let served = server.get(KEY);
    assert!(served.header("content-security-policy").unwrap().starts_with("sandbox;"));
    assert_eq!(served.header("x-content-type-options"), Some("nosniff"));
}
