//! The MQTT target, against Mosquitto and read with `mosquitto_sub`.

use std::{fs, net::TcpStream, process::Command};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{
    consumer::{Follower, assert_mirrors, await_target, column, lone_site},
    support::{Load, Process, eventually, free_port, run, scratch_dir, spawn},
};

struct Mosquitto {
    port: u16,
    dir: TempDir,
}

impl Mosquitto {
    /// `settings` may name files in its folder. `user root` only stops it from dropping to another user.
    fn new(settings: &str) -> Self {
        let (port, dir) = (free_port(), scratch_dir());
        let common = "user root\nlog_dest none\nmax_queued_messages 0";
        let config = format!("{common}\nlistener {port} 127.0.0.1\n{settings}\n");
        fs::write(dir.path().join("conf"), config).unwrap();
        Self { port, dir }
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.dir.path());
        command
    }

    fn start(&self) -> Process {
        let process = spawn(&mut self.command("/usr/sbin/mosquitto -c conf"));
        eventually("Mosquitto listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        process
    }

    /// A subscriber whose session, and so whose undelivered messages, the broker keeps.
    fn subscriber(&self, options: &str) -> Command {
        self.command(&format!(
            "mosquitto_sub -h 127.0.0.1 -p {} -c -i test -q 1 {options}",
            self.port
        ))
    }
}

#[test]
fn killing_the_daemon_and_the_broker_misses_no_change() {
    let mosquitto = Mosquitto::new("allow_anonymous true\npersistence true");
    let (mut site, mut broker) = (lone_site(), mosquitto.start());
    let topic = format!("-t rabl/{}/things", site.name);
    run(&mut mosquitto.subscriber(&format!("{topic} -E"))).ok();
    // It saves the subscription as it ends.
    broker.signal(Signal::TERM);
    broker.wait_for_exit();
    let broker = mosquitto.start();
    let subscriber = Follower::start(&mut mosquitto.subscriber(&topic));

    site.set("targets.devices.mqtt.url", format!("mqtt://127.0.0.1:{}", mosquitto.port)).start();
    let load = Load::start(&[&site], "things", 500);
    load.advance(100);
    site.kill().start();
    load.advance(100);
    load.finish();
    // Mosquitto holds what it has acknowledged only in memory, so that must be out before it dies.
    await_target(&site, |row| row["backlog"] == 0);
    site.put("things", "marker", "x");
    eventually("all is passed on", || column(&subscriber.events(), "key").contains(&"marker"));

    // Frozen first, it dies with messages sent to it and not acknowledged.
    broker.signal(Signal::STOP);
    let load = Load::start(&[&site], "things", 500);
    load.advance(100);
    drop(broker);
    await_target(&site, |row| row["state"] == "disconnected");
    let _broker = mosquitto.start();
    load.advance(100);
    load.finish();
    assert_mirrors(&site, "things", || subscriber.events());
}

#[test]
fn a_message_that_the_broker_refuses_is_not_counted_as_delivered() {
    let mosquitto =
        Mosquitto::new("password_file passwords\nacl_file rules\ncertfile cert\nkeyfile key");
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                   -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(&mut mosquitto.command(certify)).ok();
    run(&mut mosquitto.command("mosquitto_passwd -b -c passwords ann hunter2")).ok();
    let rules = mosquitto.dir.path().join("rules");
    fs::write(&rules, "user ann\ntopic read shop/#\n").unwrap();
    let broker = mosquitto.start();
    let login = "--cafile cert -u ann -P hunter2 -t shop/users";
    run(&mut mosquitto.subscriber(&format!("{login} -E"))).ok();

    let mut site = lone_site();
    let target = format!(
        "url = 'mqtts://127.0.0.1:{}'\ntopic = 'shop'\nusername = 'ann'\npassword = 'hunter2'\ntls.ca_file = {:?}",
        mosquitto.port,
        mosquitto.dir.path().join("cert")
    );
    site.set_section("targets.devices.mqtt", &target).start().put("users", "ada", "Lovelace");
    let refused = |error: &str| error.contains("NotAuthorized");
    let row = await_target(&site, |row| row["last_error"].as_str().is_some_and(refused));
    assert!(row["delivered"] == 0 && row["backlog"] == 1, "{row}");

    fs::write(&rules, "user ann\ntopic readwrite shop/#\n").unwrap();
    broker.signal(Signal::HUP);
    let subscriber = Follower::start(&mut mosquitto.subscriber(login));
    assert_eq!(subscriber.await_events(1)[0]["value"], "Lovelace");
    assert!(!(site.log() + &site.ctl(&["show-config"]).ok()).contains("hunter2"));
}
