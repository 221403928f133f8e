//! How long each command and query takes, on a store that holds little and on one that holds much.

use std::{process::Stdio, time::Instant};

use anyhow::{Result, ensure};
use reqwest::{Method, RequestBuilder};

use crate::{
    drive::{self, CONNECTIONS, Load},
    measures::Meter,
    support::{Site, try_send},
    systems::{Rabl, System},
    workload::{Kind, Objects},
};

const FEW_OBJECTS: u64 = 100;

/// In an order in which each succeeds.
const COMMANDS: [&str; 25] = [
    "status",
    "health",
    "stats",
    "show-config",
    "dashboard",
    "doctor",
    "hooks",
    "setup",
    "put bench key value",
    "get bench key",
    "delete bench key",
    "wait",
    "stop",
    "start",
    "add-hook other",
    "remove-hook other",
    "conflicts list",
    "parked list",
    "completions bash",
    "count bench",
    "verify",
    "sync",
    "tail --snapshot --no-follow",
    "dump site.dump",
    "load site.dump",
];

/// Below `/buckets`, each with a name for it.
const QUERIES: [(&str, &str); 5] = [
    ("list buckets", "?buckets=true"),
    ("list keys", "/bench/keys?keys=true"),
    ("index, one term", "/bench/index/number_int/50"),
    ("index, a page of 100", "/bench/index/number_int/0/999999999?max_results=100"),
    ("index, every term", "/bench/index/number_int/0/999999999?return_terms=true"),
];

pub fn calls(meter: &mut Meter, many_objects: u64, size: usize) -> Result<()> {
    for count in [FEW_OBJECTS, many_objects] {
        let (rabl, objects) = (Rabl::pair(), Objects::new(Kind::Json(size)).indexed());
        let load = Load { connections: CONNECTIONS * 4, ..Load::of(count) };
        drive::run(drive::write(&rabl.endpoints()?[0], &objects, load))?;
        rabl.settle();

        let site = &rabl.sites[0];
        let mut time = |name: &str, call: &dyn Fn() -> Result<()>| {
            let began = Instant::now();
            call()?;
            let millis = began.elapsed().as_secs_f64() * 1e3;
            meter.report.add(&format!("{count} objects"), &format!("{name}, ms"), millis);
            anyhow::Ok(())
        };
        for (name, path) in QUERIES {
            time(name, &|| get(site.http(Method::GET, &format!("/buckets{path}"))))?;
        }
        for path in ["/", "/api/status", "/api/history", "/metrics"] {
            time(&format!("admin {path}"), &|| get(site.admin(Method::GET, path)))?;
        }
        for command in COMMANDS {
            time(command, &|| run(site, command))?;
        }
        let mut empty = Site::new("bench");
        std::fs::rename(site.dir().join("site.dump"), empty.start().dir().join("site.dump"))?;
        time("load into an empty site", &|| run(&empty, "load site.dump"))?;
    }
    Ok(())
}

fn get(request: RequestBuilder) -> Result<()> {
    let reply = try_send(request)?;
    ensure!(reply.status == 200, "a query was answered with {}", reply.text());
    Ok(())
}

fn run(site: &Site, command: &str) -> Result<()> {
    let mut rablctl = site.command("rablctl");
    rablctl.args(command.split(' ')).current_dir(site.dir()).stdout(Stdio::null());
    let output = rablctl.output()?;
    ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
