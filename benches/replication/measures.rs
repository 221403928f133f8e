//! The measures that every system takes.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    drive::{self, Arrival, Load},
    report::Report,
    systems::System,
    usage,
    workload::{KIB_OF_JSON, Kind, Objects},
};

/// Takes measures of one system, and files them under its name.
pub struct Meter<'a> {
    pub name: &'a str,
    pub report: &'a mut Report,
    /// How long a measure writes.
    pub duration: Duration,
}

impl Meter<'_> {
    pub fn record(&mut self, measure: &str, value: f64) {
        self.report.add(self.name, measure, value);
    }

    /// Waits for the link, and lets caches and JIT compilers see the work once.
    pub fn warm_up(&self, system: &dyn System) -> Result<()> {
        let objects = Objects::new(KIB_OF_JSON);
        let ([source, sink], began) = (system.endpoints()?, Instant::now());
        drive::run(async {
            let count = drive::write(&source, &objects, Load::of(200)).await?;
            let arrival = Arrival::await_sample(&sink, &objects, count, began).await?;
            arrival.check_all().await.map(drop)
        })
    }

    pub fn latency(&mut self, system: &dyn System) -> Result<()> {
        let (ends, objects) = (system.endpoints()?, Objects::new(KIB_OF_JSON));
        let writes = drive::time_single_writes(&ends, &objects, self.duration, Duration::ZERO);
        self.percentiles("Latency", &drive::run(writes)?);
        Ok(())
    }

    pub fn percentiles(&mut self, label: &str, sorted: &[Duration]) {
        for percent in [50, 99] {
            let time = sorted[sorted.len() * percent / 100];
            self.record(&format!("{label} p{percent}, ms"), time.as_secs_f64() * 1e3);
        }
    }

    /// Objects a second, from the first write until the sink has them all.
    pub fn live(&mut self, label: &str, system: &dyn System, kind: Kind) -> Result<f64> {
        let (objects, [source, _]) = (Objects::new(kind), system.endpoints()?);
        let start = Start::now(system)?;
        let count = drive::run(drive::write(&source, &objects, Load::lasting(self.duration)))?;
        self.finish(label, system, &objects, count, start)
    }

    /// Objects a second, from the order to resume until the sink has the whole backlog.
    pub fn drain(
        &mut self,
        label: &str,
        system: &dyn System,
        kind: Kind,
        backlog: Load,
    ) -> Result<f64> {
        let (objects, [source, _]) = (Objects::new(kind), system.endpoints()?);
        system.set_replicating(false)?;
        let count = drive::run(drive::write(&source, &objects, backlog))?;
        let start = Start::now(system)?;
        system.set_replicating(true)?;
        self.finish(label, system, &objects, count, start)
    }

    fn finish(
        &mut self,
        label: &str,
        system: &dyn System,
        objects: &Objects,
        count: u64,
        start: Start,
    ) -> Result<f64> {
        let [_, sink] = system.endpoints()?;
        let arrival = drive::run(Arrival::await_sample(&sink, objects, count, start.time))?;
        let cpu = Start::now(system)?.cpu.into_iter().zip(start.cpu);
        let rate = count as f64 / drive::run(arrival.check_all())?.as_secs_f64();
        self.record(&format!("{label}, objects/s"), rate);
        for (role, (after, before)) in ["generator", "source", "sink"].iter().zip(cpu) {
            let micros = (after - before).as_secs_f64() * 1e6 / count as f64;
            self.record(&format!("{label}, {role} CPU µs/object"), micros);
        }
        Ok(rate)
    }

    pub fn peak_memory(&mut self, label: &str, system: &dyn System) -> Result<()> {
        for (role, pid) in ["source", "sink"].iter().zip(system.pids()) {
            self.record(&format!("{label}, {role} MiB"), usage::peak_mib(pid)?);
        }
        Ok(())
    }
}

struct Start {
    time: Instant,
    /// Of this process, and then of the system's.
    cpu: Vec<Duration>,
}

impl Start {
    fn now(system: &dyn System) -> Result<Self> {
        let pids = [std::process::id()].into_iter().chain(system.pids());
        Ok(Self { cpu: pids.map(usage::cpu_time).collect::<Result<_>>()?, time: Instant::now() })
    }
}
