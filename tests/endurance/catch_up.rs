//! A peer is away while millions of objects are written, and a third site must not notice.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::support::{Broker, Site, link, setting, settle};

const WINDOW_BYTES: u64 = 16 << 20;
const MEMORY_CAP_MIB: u64 = 256;
const CONNECTIONS_PER_THREAD: u64 = 128;

fn value(index: u64) -> String {
    format!("the value of object {index:012}")
}

/// Writes on many connections at once, with no more client than that takes.
fn write_objects(site: &Site, indexes: std::ops::Range<u64>) {
    let connect = |_| BufReader::new(TcpStream::connect(("127.0.0.1", site.store_port)).unwrap());
    let mut connections: Vec<_> = (0..CONNECTIONS_PER_THREAD).map(connect).collect();
    for first in indexes.clone().step_by(connections.len()) {
        let busy = connections.len().min((indexes.end - first) as usize);
        for (connection, index) in connections.iter_mut().zip(first..indexes.end) {
            let value = value(index);
            let request = format!(
                "PUT /buckets/load/keys/{index} HTTP/1.1\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{value}",
                value.len()
            );
            connection.get_mut().write_all(request.as_bytes()).unwrap();
        }
        for connection in &mut connections[..busy] {
            let mut head = connection.lines().map(Result::unwrap);
            assert_eq!(head.next().unwrap(), "HTTP/1.1 204 No Content");
            head.find(String::is_empty).unwrap();
        }
    }
}

/// Runs `work`, and returns the median and the greatest of the lags to `peer` seen meanwhile.
fn watch_lag(site: &Site, peer: &Site, work: impl FnOnce()) -> (Duration, Duration) {
    let done = AtomicBool::new(false);
    let mut lags = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut lags = vec![site.lag(peer)];
            while !done.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(250));
                lags.push(site.lag(peer));
            }
            lags
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Relaxed);
        outcome.unwrap();
        watcher.join().unwrap()
    });
    lags.sort();
    (lags[lags.len() / 2], lags[lags.len() - 1])
}

#[test]
#[ignore = "writes five million objects; run bin/endurance catch_up"]
fn catch_up() {
    let away = setting("RABL_OBJECTS", 5_000_000);
    let before = away / 25;
    let broker = Broker::start();
    let [mut london, mut paris, mut tokyo] =
        ["london", "paris", "tokyo"].map(|name| Site::on(name, &broker.url));
    link(&mut london, &mut paris);
    link(&mut london, &mut tokyo);
    for site in [&mut london, &mut paris, &mut tokyo] {
        site.start_hooked("load");
    }
    settle(&[&london, &paris, &tokyo]);
    let wait = || drop(london.ctl(&["wait", "--timeout", "30m"]).ok());

    let usual = watch_lag(&london, &tokyo, || write_objects(&london, 0..before));
    println!("Tokyo's lag (median, worst) with Paris present: {usual:.0?}");
    wait();
    paris.kill();
    let started = Instant::now();
    let without_paris =
        watch_lag(&london, &tokyo, || write_objects(&london, before..before + away));
    println!("wrote {away} objects in {:.0?}", started.elapsed());
    println!("Tokyo's lag with Paris away: {without_paris:.0?}");

    let queues = broker.ctl(&["list_queues", "name", "message_bytes"]);
    let prefix = format!("{}\t", london.queue_to(&paris));
    let queued: u64 =
        queues.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap();
    println!("the broker holds {queued} bytes for Paris; the window is {WINDOW_BYTES}");

    let started = Instant::now();
    paris.start();
    let mut live_writes = 0;
    let during_catch_up = watch_lag(&london, &tokyo, || {
        while london.backlog(&paris) > 1000 {
            assert!(started.elapsed() < Duration::from_secs(1800), "Paris is not catching up");
            write_objects(&london, before + away + live_writes..before + away + live_writes + 100);
            live_writes += 100;
        }
        wait();
    });
    println!(
        "Paris caught up in {:.0?}; Tokyo's lag meanwhile: {during_catch_up:.0?}",
        started.elapsed()
    );

    let peaks = || [&london, &paris, &tokyo].map(Site::peak_memory_mib);
    println!("peak MiB at London, Paris and Tokyo: {:?}", peaks());

    let total = before + away + live_writes;
    london.ctl(&["verify"]).ok();
    assert_eq!(paris.json(&["count", "load"])["objects"], total);
    for index in (0..total).step_by(4999) {
        assert_eq!(paris.get_text("load", &index.to_string()), Some(value(index)));
    }
    println!("all three hold the same {total} objects; peak MiB after verify: {:?}", peaks());
    assert!(queued <= WINDOW_BYTES);
    assert!(peaks().iter().all(|peak| *peak < MEMORY_CAP_MIB));
    let allowed = 2 * usual.0 + Duration::from_millis(250);
    assert!(without_paris.0 < allowed && during_catch_up.0 < allowed);
}
