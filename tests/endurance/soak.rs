//! Random faults, often overlapping, under a write load at both sites.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::support::{Broker, Load, Proxy, Site, link, setting, settle};

/// 120 faults in ten minutes.
const SECONDS_PER_FAULT: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    PauseLink,
    KillBroker,
    WipeBroker,
    MemoryAlarm,
    PurgeQueue,
    DeleteQueue,
    BlackHole,
    FlipBytes,
    SlowLink,
    ResetConnections,
}

/// A broker's start takes longer than one fault's turn, so those faults are rarer.
const WEIGHTS: [(Fault, usize); 13] = [
    (Fault::KillDaemon, 6),
    (Fault::RestartDaemon, 2),
    (Fault::FreezeDaemon, 2),
    (Fault::PauseLink, 2),
    (Fault::KillBroker, 1),
    (Fault::WipeBroker, 1),
    (Fault::MemoryAlarm, 1),
    (Fault::PurgeQueue, 3),
    (Fault::DeleteQueue, 3),
    (Fault::BlackHole, 2),
    (Fault::FlipBytes, 3),
    (Fault::SlowLink, 2),
    (Fault::ResetConnections, 2),
];

struct Datacentre {
    site: Site,
    broker: Broker,
    /// How the other datacentre reaches this broker.
    wan: Proxy,
    queue: String,
}

impl Datacentre {
    fn new(name: &str) -> Self {
        let broker = Broker::start();
        let (site, wan) = (Site::on(name, &broker.url), Proxy::to(broker.port));
        Self { site, broker, wan, queue: String::new() }
    }

    fn reach(&mut self, other: &Self) {
        self.site.set_peer(&other.site, "brokers", vec![other.wan.url.as_str()]);
        self.queue = self.site.queue_to(&other.site);
    }

    /// Network faults stay until a later turn heals them. The others end after `length`.
    fn suffer(&mut self, fault: Fault, length: Duration) {
        let Self { site, broker, wan, queue } = self;
        let hold = || std::thread::sleep(length);
        assert_eq!(site.exit_status(), None, "{} ended by itself", site.name);
        match fault {
            Fault::KillDaemon => {
                site.kill();
                hold();
                site.start();
            }
            Fault::RestartDaemon => drop(site.terminate().start()),
            Fault::FreezeDaemon => {
                site.daemon().signal(Signal::STOP);
                hold();
                site.daemon().signal(Signal::CONT);
            }
            Fault::PauseLink => {
                site.ctl(&["stop"]).ok();
                hold();
                site.ctl(&["start"]).ok();
            }
            Fault::KillBroker => {
                broker.kill();
                broker.revive();
            }
            Fault::WipeBroker => {
                broker.wipe();
                broker.revive();
            }
            Fault::MemoryAlarm => {
                broker.set_memory_alarm(true);
                hold();
                broker.set_memory_alarm(false);
            }
            // An earlier fault may already have taken the queue.
            Fault::PurgeQueue => drop(broker.purge_queue(queue)),
            Fault::DeleteQueue => drop(broker.delete_queue(queue)),
            Fault::BlackHole => wan.black_hole(),
            Fault::FlipBytes => wan.flip_one_byte_in(20_000),
            Fault::SlowLink => {
                wan.delay(length / 10);
                wan.throttle(50_000);
            }
            Fault::ResetConnections => wan.reset_connections(),
        }
    }
}

#[test]
#[ignore = "takes ten minutes; run bin/endurance soak"]
fn soak() {
    let seed = setting("RABL_SEED", fastrand::u64(..));
    let faults = setting("RABL_SOAK_SECONDS", 600) / SECONDS_PER_FAULT;
    println!("RABL_SEED={seed}");
    let (mut london, mut paris) = (Datacentre::new("london"), Datacentre::new("paris"));
    link(&mut london.site, &mut paris.site);
    london.reach(&paris);
    paris.reach(&london);
    london.site.start_hooked("load");
    paris.site.start_hooked("load");
    settle(&[&london.site, &paris.site]);

    let rate = setting("RABL_SOAK_RATE", 200) as u32;
    let load = Load::start(&[&london.site, &paris.site], "load", rate);
    let choices: Vec<Fault> =
        WEIGHTS.iter().flat_map(|&(fault, weight)| vec![fault; weight]).collect();
    let (mut rng, mut tally, started) = (Rng::with_seed(seed), BTreeMap::new(), Instant::now());
    let mut datacentres = [london, paris];
    for turn in 1..=faults {
        datacentres.iter().filter(|_| rng.bool()).for_each(|datacentre| datacentre.wan.heal());
        let (victim, fault) = (&mut datacentres[rng.usize(..2)], *rng.choice(&choices).unwrap());
        println!(
            "{:4} s  {turn:3}  {fault:?} at {}",
            started.elapsed().as_secs(),
            victim.site.name
        );
        victim.suffer(fault, Duration::from_millis(rng.u64(..3000)));
        *tally.entry(fault).or_insert(0) += 1;
        std::thread::sleep(
            Duration::from_secs(turn * SECONDS_PER_FAULT).saturating_sub(started.elapsed()),
        );
    }

    let (writes, lasted) = (load.finish(), started.elapsed());
    datacentres.iter().for_each(|datacentre| datacentre.wan.heal());
    let sites = datacentres.each_ref().map(|datacentre| &datacentre.site);
    writes.assert_replicated(&sites);
    sites[0].ctl(&["verify"]).ok();
    println!("{faults} faults in {lasted:.0?}: {tally:?}");
    println!("{} acknowledged writes, none lost; the sites are identical", writes.acknowledged);
}
