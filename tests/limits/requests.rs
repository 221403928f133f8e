//! HTTP requests.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use reqwest::Method;

use crate::support::{PATIENCE, Site, block_on, eventually, noise, running_pair, send};
use crate::{MEMORY_CAP_MIB, assert_within_memory_cap};

const MAX_OBJECT_BYTES: usize = 64 << 20;

fn running_site() -> Site {
    let mut site = Site::new("london");
    site.start();
    site
}

fn begin(port: u16, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn begin_put(site: &Site, framing: &str) -> TcpStream {
    let head = "PUT /buckets/b/keys/k HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/plain";
    begin(site.store_port, &format!("{head}\r\n{framing}\r\n\r\n"))
}

fn status_of(mut stream: TcpStream) -> String {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).into()
}

#[test]
fn a_body_declared_too_large_is_refused_before_it_is_sent() {
    let site = running_site();
    for length in [MAX_OBJECT_BYTES as u64 + 1, 1 << 62] {
        assert_eq!(status_of(begin_put(&site, &format!("Content-Length: {length}"))), "413");
    }
    assert_eq!(site.get("b", "k"), None);
}

#[test]
fn endless_bodies_are_cut_off_under_the_memory_cap() {
    let site = running_site();
    let chunk = format!("100000\r\n{}\r\n", "x".repeat(0x10_0000));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut stream = begin_put(&site, "Transfer-Encoding: chunked");
                let mut chunks = 0..2 * MAX_OBJECT_BYTES / 0x10_0000;
                assert!(chunks.any(|_| stream.write_all(chunk.as_bytes()).is_err()));
            });
        }
    });
    assert_eq!(site.get("b", "k"), None);
    assert_within_memory_cap(&site);
}

#[test]
fn an_oversized_head_or_key_is_refused() {
    let site = running_site();
    for port in [site.store_port, site.admin_port] {
        let head =
            format!("GET /ping HTTP/1.1\r\nHost: localhost\r\nPadding: {}", "x".repeat(66 << 10));
        assert_eq!(status_of(begin(port, &head)), "431");
    }
    let too_long = site.object(Method::PUT, "b", &"k".repeat(4097));
    let reply = send(too_long.header("content-type", "text/plain"));
    assert!((400..500).contains(&reply.status) && reply.text().contains("4096"), "{reply:?}");
}

#[test]
fn the_longest_names_replicate() {
    let (bucket, key) = ("b".repeat(4096), "k".repeat(4096));
    let (london, paris) = running_pair(&bucket);
    london.put(&bucket, &key, "value");
    london.wait();
    assert_eq!(paris.get_text(&bucket, &key).unwrap(), "value");
}

#[test]
fn the_largest_objects_replicate_in_bounded_memory() {
    let (london, paris) = running_pair("b");
    for seed in 0..3 {
        london.put("b", &seed.to_string(), noise(seed, MAX_OBJECT_BYTES));
    }
    london.wait();
    assert!(paris.get("b", "2") == Some(noise(2, MAX_OBJECT_BYTES)));
    // One object can be arriving from a client while the one before is packed for the peer.
    let cap_mib = MEMORY_CAP_MIB + 2 * (MAX_OBJECT_BYTES >> 20) as u64;
    let peaks = [&london, &paris].map(Site::peak_memory_mib);
    assert!(peaks.iter().all(|peak| *peak < cap_mib), "the daemons took {peaks:?} MiB");
}

#[test]
fn trickling_clients_are_dropped_and_hold_up_nobody() {
    let site = running_site();
    let mut trickling = Vec::new();
    for _ in 0..30 {
        trickling.push(begin(site.store_port, "GET /ping HTTP/1.1\r\nPadding: "));
        trickling.push(begin(site.admin_port, "GET /health HTTP/1.1\r\nPadding: "));
        trickling.push(begin_put(&site, "Content-Length: 10000"));
    }
    trickling.push(begin_put(&site, &format!("Content-Length: {MAX_OBJECT_BYTES}")));
    site.put("b", "other", noise(1, 100_000));
    assert!(site.is_healthy());

    eventually("the daemon has hung up on all of them", || {
        std::thread::sleep(Duration::from_millis(100));
        trickling.retain_mut(|stream| stream.write_all(b"x").is_ok());
        trickling.is_empty()
    });
    assert_eq!(site.get("b", "k"), None);
    assert_within_memory_cap(&site);
}

#[test]
fn a_stalled_snapshot_does_not_keep_later_writes_in_memory() {
    let site = running_site();
    let value = noise(1, 1 << 20);
    // More than the socket's buffers take.
    (0..40).for_each(|key| site.put("b", &key.to_string(), &value));
    let dump = async { site.admin(Method::GET, "/api/dump").send().await };
    let stalled = block_on(dump).unwrap().error_for_status().unwrap();
    (0..MEMORY_CAP_MIB + 50).for_each(|_| site.put("b", "0", &value));
    assert_within_memory_cap(&site);
    drop(stalled);
}
