//! Seeding, `verify`, `sync` and `dump`, on sites that hold many objects.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    drive::{self, CONNECTIONS, Load},
    measures::Meter,
    support::{Broker, Proxy, Site, link, noise},
    systems::{BUCKET, Rabl, System},
    workload::{Kind, Objects},
};

const DIFFERENCES: u64 = 100;
/// A longer backlog could outgrow the change log, and be synced instead of drained.
const LONGEST_BACKLOG: u64 = 1_000_000;

/// Runs `rablctl` with no time limit of its own, and returns its answer and the seconds it took.
fn timed(site: &Site, arguments: &[&str]) -> Result<(Value, f64)> {
    let began = Instant::now();
    let output = site.command("rablctl").arg("--json").args(arguments).output()?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok((serde_json::from_slice(&output.stdout)?, seconds))
}

fn wait(site: &Site) -> Result<f64> {
    Ok(timed(site, &["wait", "--timeout", "1h"])?.1)
}

pub fn repair(meter: &mut Meter, count: u64, size: usize) -> Result<()> {
    let mut rabl = Rabl::pair();
    let objects = seed(meter, &mut rabl, count, size)?;

    // Nothing is passed on, so what a third site sends to the source is a difference from the sink.
    let (proxy, mut third) = (Proxy::to(Broker::shared().port), Site::new("bench"));
    let [source, sink] = &mut rabl.sites[..] else { unreachable!("it is a pair") };
    source.terminate().set_peer(sink, "brokers", vec![proxy.url.as_str()]);
    sink.terminate().set_peer(source, "brokers", vec![proxy.url.as_str()]);
    link(source, &mut third);
    source.set_peer(&third, "direction", "receive");
    third.set_peer(source, "direction", "send").start_hooked(BUCKET);
    sink.start();
    wait(source.start())?;

    let mut measure = |label: &str, command: &str, expected: u64| {
        let before = proxy.bytes_forwarded();
        let (summary, seconds) = timed(source, &[command, &sink.name])?;
        let report = &summary["peers"][0];
        ensure!(
            report["differences"] == expected && report["objects"] == count,
            "{label}: {report}"
        );
        meter.record(&format!("{label}, s"), seconds);
        meter.record(
            &format!("{label}, kB on the wire"),
            (proxy.bytes_forwarded() - before) as f64 / 1e3,
        );
        Ok(())
    };
    measure("Verify of equal sites", "verify", 0)?;
    let (differences, stored) = (DIFFERENCES.min(count), count.min(LONGEST_BACKLOG));
    for number in (0..differences).map(|step| step * stored / differences) {
        let key = format!("{:016x}", objects.key(number));
        third.put(BUCKET, &key, noise(number, size));
    }
    wait(&third)?;
    measure("Sync of 100 differences", "sync", differences)?;
    measure("Second sync", "sync", 0)?;
    meter.peak_memory("Verify and sync, peak memory", &rabl)?;

    let (dumped, seconds) = timed(&rabl.sites[0], &["dump", "/dev/null"])?;
    ensure!(dumped["objects"] == count, "the dump is short: {dumped}");
    meter.record("Dump, objects/s", count as f64 / seconds);
    Ok(())
}

/// Fills the source, and sets the drain of a backlog beside the seeding of an emptied sink.
fn seed(meter: &mut Meter, rabl: &mut Rabl, count: u64, size: usize) -> Result<Objects> {
    let ([endpoint, _], backlog) = (rabl.endpoints()?, count.min(LONGEST_BACKLOG));
    let [objects, rest] = [Kind::Json(size); 2].map(Objects::new);
    let store = |objects, count| {
        eprintln!("Storing {count} objects of {size} bytes");
        let load = Load { connections: CONNECTIONS * 4, ..Load::of(count) };
        drive::run(drive::write(&endpoint, objects, load))
    };
    rabl.set_replicating(false)?;
    store(&objects, backlog)?;
    rabl.set_replicating(true)?;
    let drain = backlog as f64 / wait(&rabl.sites[0])?;
    meter.record("Backlog drain, objects/s", drain);

    rabl.set_replicating(false)?;
    std::fs::remove_dir_all(rabl.sites[1].kill().data_dir())?;
    rabl.sites[0].ctl(&["remove-hook", BUCKET]).ok();
    store(&rest, count - backlog)?;
    rabl.sites[0].ctl(&["add-hook", BUCKET]).ok();
    rabl.sites[1].start();
    rabl.set_replicating(true)?;
    let seeding = count as f64 / wait(&rabl.sites[0])?;
    ensure!(rabl.sites[1].stat("consume") >= count, "the sink was not seeded");
    meter.record("Seeding, objects/s", seeding);
    meter.record("Seeding, % of the drain", 100.0 * seeding / drain);
    meter.peak_memory("Seeding, peak memory", rabl)?;
    Ok(objects)
}
