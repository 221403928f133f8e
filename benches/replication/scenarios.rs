//! How rabl's rates hold in harder conditions. Each scenario takes its own baseline first.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::{
    drive::{self, Arrival, CONNECTIONS, Load},
    http::Connection,
    measures::Meter,
    support::{Broker, Proxy},
    systems::{Rabl, System},
    usage,
    workload::{KIB_OF_JSON, Kind, Objects},
};

const ONE_WAY_DELAY: Duration = Duration::from_millis(40);
const SLOW_LINK_BYTES_PER_SECOND: u64 = 10_000_000 / 8;
const HOT_KEYS: u64 = 8;

/// Two sites that reach each other's queues through a proxy.
fn distant_pair() -> (Rabl, Proxy) {
    let proxy = Proxy::to(Broker::shared().port);
    let rabl = Rabl::start(2, |site, peer| {
        site.set_peer(peer, "brokers", vec![proxy.url.as_str()]);
    });
    (rabl, proxy)
}

pub fn wan(meter: &mut Meter) -> Result<()> {
    let backlog = Load::lasting(meter.duration * 2);
    let near = Rabl::pair();
    let live = meter.live("Loopback live", &near, KIB_OF_JSON)?;
    let drain = meter.drain("Loopback drain", &near, KIB_OF_JSON, backlog)?;
    drop(near);

    let (far, proxy) = distant_pair();
    proxy.delay(ONE_WAY_DELAY);
    let far_drain = meter.drain("80 ms drain", &far, KIB_OF_JSON, backlog)?;
    meter.record("80 ms drain, % of loopback", 100.0 * far_drain / drain);

    let [lone, load, probes] = [KIB_OF_JSON; 3].map(Objects::new);
    let (ends, pause) = (far.endpoints()?, Duration::from_micros(1));
    let lags = drive::run(drive::time_single_writes(&ends, &lone, meter.duration, pause))?;
    meter.percentiles("80 ms lag of lone writes", &lags);

    let half_load = Load { per_second: Some(live / 2.0), ..Load::lasting(meter.duration) };
    let began = Instant::now();
    let lags = drive::run(async {
        let (count, lags) = tokio::try_join!(
            drive::write(&ends[0], &load, half_load),
            drive::time_single_writes(&ends, &probes, meter.duration, pause),
        )?;
        let arrival = Arrival::await_sample(&ends[1], &load, count, began).await?;
        arrival.check_all().await.map(|_| lags)
    })?;
    meter.percentiles("80 ms lag at half load", &lags);
    Ok(())
}

pub fn wire(meter: &mut Meter) -> Result<()> {
    let (rabl, proxy) = distant_pair();
    proxy.throttle(SLOW_LINK_BYTES_PER_SECOND);
    let count = SLOW_LINK_BYTES_PER_SECOND * meter.duration.as_millis() as u64 / 1000 / 1024;
    for (label, kind) in [("JSON", KIB_OF_JSON), ("noise", Kind::Noise(1024))] {
        let (label, before) = (format!("10 Mbit/s {label}"), proxy.bytes_forwarded());
        meter.drain(&label, &rabl, kind, Load::of(count))?;
        let share = (proxy.bytes_forwarded() - before) as f64 / (count * 1024) as f64;
        meter.record(&format!("{label}, % of its size on the wire"), 100.0 * share);
    }
    Ok(())
}

pub fn five_sites(meter: &mut Meter) -> Result<()> {
    let pair = meter.live("Two sites", &Rabl::pair(), KIB_OF_JSON)?;
    let rabl = Rabl::start(5, |_, _| {});
    let (ends, objects) = (rabl.all_endpoints()?, Objects::new(KIB_OF_JSON));
    let applied = drive::run(async {
        let (sinks, began) = (ends[1..].iter(), Instant::now());
        let count = drive::write(&ends[0], &objects, Load::lasting(meter.duration)).await?;
        let arrivals = sinks.map(|sink| Arrival::await_sample(sink, &objects, count, began));
        let arrivals = try_join_all(arrivals).await?;
        let times = try_join_all(arrivals.into_iter().map(Arrival::check_all)).await?;
        let slowest = times.iter().map(Duration::as_secs_f64).fold(0.0, f64::max);
        Ok((count * times.len() as u64) as f64 / slowest)
    })?;
    meter.record("Five sites, objects applied/s", applied);
    meter.record("Five sites, % of two", 100.0 * applied / pair);
    meter.peak_memory("Five sites, peak memory", &rabl)
}

pub fn hot_keys(meter: &mut Meter) -> Result<()> {
    let new_keys = meter.live("New keys", &Rabl::pair(), KIB_OF_JSON)?;
    let rabl = Rabl::pair();
    let objects = Objects::new(KIB_OF_JSON).over_keys(HOT_KEYS);
    let half = Load { connections: CONNECTIONS / 2, ..Load::lasting(meter.duration) };
    let (ends, began) = (rabl.endpoints()?, Instant::now());
    let writers = ends.iter().map(|site| drive::write(site, &objects, half));
    let count: u64 = drive::run(try_join_all(writers))?.iter().sum();
    rabl.settle();
    let rate = count as f64 / began.elapsed().as_secs_f64();

    drive::run(async {
        let mut one = Connection::open(&ends[0]).await?;
        let mut other = Connection::open(&ends[1]).await?;
        for key in (0..HOT_KEYS).map(|number| objects.key(number)) {
            let values = (one.get(key).await?, other.get(key).await?);
            ensure!(values.0.is_some() && values.0 == values.1, "the sites differ at {key:016x}");
        }
        Ok(())
    })?;
    meter.record("Hot keys, writes/s", rate);
    meter.record("Hot keys, % of new keys", 100.0 * rate / new_keys);
    meter.peak_memory("Hot keys, peak memory", &rabl)
}

pub fn idle(meter: &mut Meter) -> Result<()> {
    let rabl = Rabl::pair();
    meter.warm_up(&rabl)?;
    let (pid, period) = (rabl.pids()[0], meter.duration * 4);
    let before = usage::cpu_time(pid)?;
    std::thread::sleep(period);
    let share = (usage::cpu_time(pid)? - before).div_duration_f64(period);
    meter.record("Idle, % of a core", 100.0 * share);
    meter.record("Idle, MiB", usage::resident_mib(pid)?);
    Ok(())
}

/// Rates and restart times of sites that hold `count` objects of `size` bytes.
pub fn full(meter: &mut Meter, count: u64, size: usize) -> Result<()> {
    let mut rabl = Rabl::pair();
    let (filling, [source, sink]) = (Objects::new(Kind::Json(size)), rabl.endpoints()?);
    eprintln!("Storing {count} objects of {size} bytes");
    let load = Load { connections: CONNECTIONS * 4, ..Load::of(count) };
    drive::run(drive::write(&source, &filling, load))?;
    drive::run(Arrival::await_sample(&sink, &filling, count, Instant::now()))?;
    eprintln!("Stored");

    let backlog = Load::lasting(meter.duration);
    let live = meter.live("Full live", &rabl, KIB_OF_JSON)?;
    let drain = meter.drain("Full drain", &rabl, KIB_OF_JSON, backlog)?;
    meter.peak_memory("Full, peak memory", &rabl)?;

    for (label, crash) in [("kill -9", true), ("a clean stop", false)] {
        let site = &mut rabl.sites[0];
        let site = if crash { site.kill() } else { site.terminate() };
        let began = Instant::now();
        site.start();
        drive::run(async {
            let mut connection = Connection::open(&source).await?;
            let value = connection.get(filling.key(0)).await?;
            ensure!(value.is_some_and(|body| filling.value(0).is(body)), "{label} lost an object");
            Ok(())
        })?;
        meter.record(&format!("Full, start after {label}, s"), began.elapsed().as_secs_f64());
    }
    drop(rabl);

    let empty = Rabl::pair();
    let empty_live = meter.live("Empty live", &empty, KIB_OF_JSON)?;
    let empty_drain = meter.drain("Empty drain", &empty, KIB_OF_JSON, backlog)?;
    meter.record("Full live, % of empty", 100.0 * live / empty_live);
    meter.record("Full drain, % of empty", 100.0 * drain / empty_drain);
    Ok(())
}
