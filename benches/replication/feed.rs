//! How fast the change feed is, and what its readers cost replication.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lapin::{options::QueueDeclareOptions, types::FieldTable};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    drive::{self, Load},
    measures::Meter,
    support::{self, Broker, Site},
    systems::{Rabl, System},
    usage,
    workload::{KIB_OF_JSON, Objects},
};

const READERS: usize = 100;
/// What makes a reader idle: it must parse every value, only to find that none matches.
const MATCHES_NOTHING: &str = "json.no_such_field == 1";
/// Enough to fill a stalled reader's socket, and leave it that far behind.
const HEAD_START: u64 = 10_000;
const TARGETS: [&str; 3] = ["amqp", "file", "mqtt"];

/// One backlog, as the sink drains it, as a tail reads it, and as each kind of target takes it.
pub fn backlog(meter: &mut Meter) -> Result<()> {
    let port = support::free_port().to_string();
    let mut mosquitto = Command::new("/usr/sbin/mosquitto");
    let _mosquitto = support::spawn(mosquitto.args(["-p", &port]).stderr(Stdio::null()));
    let mut rabl = Rabl::pair();
    let site = rabl.sites[0].terminate();
    site.set_section("targets.amqp.amqp", "").set("targets.file.file.path", "changes.jsonl");
    site.set("targets.mqtt.mqtt.url", format!("mqtt://127.0.0.1:{port}")).start();
    let site = &rabl.sites[0];
    let row = |index: usize| site.json(&["status"])["targets"][index].take();
    for (index, name) in TARGETS.iter().enumerate() {
        support::eventually("the target connects", || row(index)["state"] == "connected");
        site.ctl(&["stop", name]).ok();
    }
    let queue = bind_queue(site)?;
    let drain = meter.drain("Drain", &rabl, KIB_OF_JSON, Load::lasting(meter.duration))?;
    let count = row(0)["backlog"].as_u64().context("status shows no backlog")?;

    let tail = time_tail(site, &["--since", "0"], count)?;
    meter.record("Tail, events/s", tail);
    meter.record("Tail, % of drain", 100.0 * tail / drain);
    let filtered = time_tail(site, &["--since", "0", "--filter", "json.orders != ''"], count)?;
    meter.record("Tail with a filter on JSON, events/s", filtered);
    meter.record("Snapshot, objects/s", time_tail(site, &["--snapshot"], count + 1)?);

    for (index, name) in TARGETS.iter().enumerate() {
        let began = Instant::now();
        site.ctl(&["start", name]).ok();
        support::eventually("the target catches up", || row(index)["delivered"] == count);
        let rate = count as f64 / began.elapsed().as_secs_f64();
        meter.record(&format!("Target of kind {name}, events/s"), rate);
    }
    let queued = Broker::shared().delete_queue(&queue)?;
    ensure!(u64::from(queued) == count, "the queue got {queued} events, not {count}");
    Ok(())
}

fn bind_queue(site: &Site) -> Result<String> {
    let name = format!("{}.feed.amqp", site.name);
    Broker::shared().with_channel(async |channel| {
        let (name, none) = (|| name.as_str().into(), FieldTable::default);
        channel.queue_declare(name(), QueueDeclareOptions::durable(), none()).await?;
        channel.queue_bind(name(), name(), "#".into(), Default::default(), none()).await
    })?;
    Ok(name)
}

fn time_tail(site: &Site, arguments: &[&str], expected_lines: u64) -> Result<f64> {
    let (mut command, began) = (site.command("rablctl"), Instant::now());
    command.args(["--json", "tail", "--no-follow"]).args(arguments).stdout(Stdio::piped());
    let mut tail = support::spawn(&mut command);
    let mut output = BufReader::with_capacity(1 << 16, tail.0.stdout.take().context("no pipe")?);
    let mut lines = 0;
    while output.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    ensure!(lines == expected_lines, "tail printed {lines} lines, not {expected_lines}");
    Ok(lines as f64 / began.elapsed().as_secs_f64())
}

/// The live rate with no readers, with stalled ones and with idle ones, each on fresh sites.
pub fn readers(meter: &mut Meter) -> Result<()> {
    let idle = format!("filter={}", utf8_percent_encode(MATCHES_NOTHING, NON_ALPHANUMERIC));
    let mut alone = None;
    for (label, count, query) in [
        ("No readers", 0, ""),
        ("100 stalled readers", READERS, ""),
        ("100 idle readers", READERS, &idle),
    ] {
        let rabl = Rabl::pair();
        let readers = (0..count).map(|_| connect(&rabl.sites[0], query));
        let _readers = readers.collect::<Result<Vec<_>>>()?;
        let [source, _] = rabl.endpoints()?;
        drive::run(drive::write(&source, &Objects::new(KIB_OF_JSON), Load::of(HEAD_START)))?;
        rabl.settle();
        let rate = meter.live(label, &rabl, KIB_OF_JSON)?;
        meter.record(&format!("{label}, % of none"), 100.0 * rate / *alone.get_or_insert(rate));
        meter.record(&format!("{label}, peak MiB"), usage::peak_mib(rabl.pids()[0])?);
    }
    Ok(())
}

/// Opens a tail, and reads no further than its status line.
fn connect(site: &Site, query: &str) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(("127.0.0.1", site.admin_port))?;
    let headers = format!("host: 127.0.0.1\r\nauthorization: Bearer {}", site.token());
    socket.write_all(format!("GET /api/tail?{query} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut status = String::new();
    BufReader::new(&socket).read_line(&mut status)?;
    ensure!(status.contains("200"), "the daemon answered {status}");
    Ok(socket)
}
