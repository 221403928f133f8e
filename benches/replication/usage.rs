//! What a process has used, from Linux's /proc.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// /proc counts in hundredths of a second, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = read(pid, "stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("a malformed stat file")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<_, _>>()?)
}

pub fn peak_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmHWM:")
}

pub fn resident_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmRSS:")
}

fn status_mib(pid: u32, field: &str) -> Result<f64> {
    let status = read(pid, "status")?;
    let mut words = status.split_whitespace().skip_while(|word| *word != field);
    let kib: f64 = words.nth(1).context("the process has ended")?.parse()?;
    Ok(kib / 1024.0)
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}
