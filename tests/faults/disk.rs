//! A disk that fills up.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use tempfile::TempDir;

use crate::start_both;
use crate::support::{Load, Process, Site};
use crate::support::{eventually, eventually_ok, linked_pair, noise, scratch_dir, send, spawn};

/// A small tmpfs. Any user may mount one in a namespace of their own, and reach it through `/proc`.
struct SmallDisk {
    root: PathBuf,
    _namespace: Process,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn mount() -> Self {
        let mount_point = scratch_dir();
        let script =
            r#"mount -t tmpfs -o size=192m tmpfs "$0" && : >"$0/ready" && exec sleep 1000000"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        let mut namespace = spawn(command.arg(mount_point.path()));
        let (pid, path) = (namespace.0.id(), mount_point.path().display());
        let root = PathBuf::from(format!("/proc/{pid}/root{path}"));
        eventually("the disk is mounted", || {
            let ended = namespace.0.try_wait().unwrap();
            assert!(
                ended.is_none(),
                "this test needs user namespaces: see `unshare --map-root-user --mount true`"
            );
            root.join("ready").exists()
        });
        Self { root, _namespace: namespace, _mount_point: mount_point }
    }

    fn hold_data_of(&self, site: &mut Site) {
        site.set("data_dir", self.root.join("data").to_str().unwrap());
    }

    /// Takes every free byte, as a runaway neighbour would.
    fn fill(&self) {
        let mut filler = File::create(self.root.join("filler")).unwrap();
        let block = vec![1; 1 << 20];
        let error = std::iter::repeat_with(|| filler.write_all(&block)).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.root.join("filler")).unwrap();
    }
}

/// Writes until one is refused, and checks that the refusal says why.
fn write_until_refused(site: &Site, bytes: usize) -> u64 {
    for index in 0..1000 {
        let request = site.object(Method::PUT, "load", &format!("bulk-{index}"));
        let request = request.header("content-type", "application/octet-stream");
        let reply = send(request.body(noise(index, bytes)));
        if reply.status != 204 {
            let reason = reply.text().to_lowercase();
            assert!([503, 507].contains(&reply.status), "{reply:?}");
            assert!(reason.contains("disk") || reason.contains("space"), "{reason}");
            return index;
        }
    }
    panic!("no write was refused");
}

#[test]
fn a_disk_filled_by_a_neighbour_refuses_writes_loses_nothing_and_recovers() {
    let disk = SmallDisk::mount();
    let (mut london, mut paris) = linked_pair();
    disk.hold_data_of(&mut paris);
    start_both(&mut london, &mut paris);
    let load = Load::start(&[&london, &paris], "load", 200);
    load.advance(100);

    disk.fill();
    write_until_refused(&paris, 100_000);
    eventually("Paris is unhealthy", || !paris.is_healthy());
    // What Paris cannot store it must neither acknowledge nor park.
    london.put("load", "while-full", noise(1, 100_000));
    london.ctl(&["wait", "--timeout", "2s"]).exits(1);

    disk.free();
    load.advance(100);
    load.finish().assert_replicated(&[&london, &paris]);
    assert!(paris.get("load", "while-full") == Some(noise(1, 100_000)));
    assert_eq!(paris.parked(&london), (0, 0));
    eventually("Paris is healthy", || paris.is_healthy());
}

#[test]
fn a_disk_filled_by_writes_still_serves_reads_and_survives_a_crash() {
    const BYTES: usize = 2 << 20;
    let disk = SmallDisk::mount();
    let mut london = Site::new("london");
    disk.hold_data_of(&mut london);
    fs::write(disk.root.join("filler"), vec![1; 120 << 20]).unwrap();
    london.start_hooked("load");
    let acknowledged = write_until_refused(&london, BYTES);
    assert!(acknowledged > 0);

    london.kill().start();
    for index in 0..acknowledged {
        let found = london.get("load", &format!("bulk-{index}"));
        assert!(found == Some(noise(index, BYTES)), "object {index}");
    }
    disk.free();
    eventually_ok("writes are taken again", || {
        let output = london.ctl(&["put", "load", "after", "value"]);
        (output.code == 0).then_some(()).ok_or(output)
    });
}
