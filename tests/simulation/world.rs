//! One schedule: the sites, the faults that befall them, and the passing of time.

use std::collections::BTreeMap;

use fastrand::Rng;
use rabl::object::{Bucket, Content, Name, Object, Write};

use crate::{
    Break,
    link::{Link, Surroundings},
    network::{Channel, Weather},
    oracle::{Oracle, Verdict},
    site::{Disk, name},
    sync::{Ends, Run},
};

const SECOND_US: u64 = 1_000_000;
const HOUR_US: u64 = 3600 * SECOND_US;
const TICK_US: u64 = SECOND_US / 4;
/// Long enough for every site to hear every other's heartbeat, and to act on it.
const REST_US: u64 = 2 * SECOND_US;
const LONGEST_RECOVERY_US: u64 = 180 * SECOND_US;
const BUCKETS: [&str; 2] = ["early", "late"];

struct Daemon {
    actor: Name,
    links: BTreeMap<usize, Link>,
}

#[derive(Default)]
struct Machine {
    daemon: Option<Daemon>,
    down_until_us: u64,
    skew_us: u64,
    backup: Option<Disk>,
}

pub struct World {
    random: Rng,
    broken: Option<Break>,
    is_verbose: bool,
    now_us: u64,
    weather: Weather,
    disks: Vec<Disk>,
    machines: Vec<Machine>,
    /// From each site to each site.
    channels: Vec<Channel>,
    runs: Vec<Run>,
    /// What clients have read, and may write back much later, at any site.
    reads: Vec<Object>,
    oracle: Oracle,
}

impl World {
    pub fn new(seed: u64, broken: Option<Break>, is_verbose: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let sites = random.choice([2, 2, 2, 3, 3, 3, 4, 5]).unwrap();
        let mut chance = || if random.bool() { random.f64() * 0.3 } else { 0.0 };
        let weather = Weather { loss: chance(), duplication: chance(), reordering: chance() };
        let machine = |_| Machine { skew_us: random.u64(..12 * HOUR_US), ..Machine::default() };
        Self {
            machines: (0..sites).map(machine).collect(),
            disks: vec![Disk::default(); sites],
            channels: (0..sites * sites).map(|_| Channel::default()).collect(),
            random,
            broken,
            is_verbose,
            now_us: SECOND_US,
            weather,
            runs: Vec::new(),
            reads: Vec::new(),
            oracle: Oracle::default(),
        }
    }

    pub fn run(mut self) -> Verdict {
        self.tell(0, format_args!("is one of {} sites, in {:?}", self.disks.len(), self.weather));
        // A sync hides what the link drops, so some schedules give no cause for one.
        let (fault_rate, has_syncs) = (self.random.f64() * 0.5, self.random.u8(..3) > 0);
        let hooked = &BUCKETS[..if has_syncs { 1 } else { 2 }];
        for disk in &mut self.disks {
            hooked.iter().for_each(|bucket| disk.hook(&Bucket::untyped(bucket)));
        }
        for _ in 0..self.random.usize(8..48) {
            self.tick()?;
            (0..self.random.usize(..3)).for_each(|_| self.write());
            if self.random.f64() < fault_rate {
                self.fault(has_syncs);
            }
        }
        self.recover()?;
        self.oracle.check(&self.disks)
    }

    /// Ends the faults, and waits until the sites have exchanged only heartbeats for a while.
    fn recover(&mut self) -> Verdict {
        self.weather = Weather::default();
        self.channels.iter_mut().for_each(|channel| channel.cut_until_us = 0);
        self.machines.iter_mut().for_each(|machine| machine.down_until_us = 0);
        self.tick()?;
        for disk in &mut self.disks {
            BUCKETS.iter().for_each(|bucket| disk.hook(&Bucket::untyped(bucket)));
        }
        let (deadline_us, mut busy_us, mut sent) =
            (self.now_us + LONGEST_RECOVERY_US, self.now_us, 0);
        while self.now_us < busy_us + REST_US {
            self.tick()?;
            let ends = self.machines.iter().zip(&self.disks).flat_map(|(machine, disk)| {
                machine
                    .daemon
                    .iter()
                    .flat_map(|daemon| daemon.links.values())
                    .map(move |link| (link, disk))
            });
            let total = ends.clone().map(|(link, _)| link.transmissions).sum();
            let is_busy = std::mem::replace(&mut sent, total) != total
                || !self.runs.is_empty()
                || self.channels.iter().any(|channel| !channel.queue.is_empty())
                || ends.clone().any(|(link, disk)| !link.is_at_rest(disk));
            if is_busy {
                busy_us = self.now_us;
            }
            if self.now_us > deadline_us {
                return Err("delivery: the links never come to rest".into());
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Verdict {
        self.now_us += TICK_US;
        let sites = self.disks.len();
        for site in 0..sites {
            if self.machines[site].daemon.is_none()
                && self.machines[site].down_until_us <= self.now_us
            {
                self.start(site);
            }
            let wall_us = self.wall_us(site);
            let Some(daemon) = &mut self.machines[site].daemon else { continue };
            for (peer, link) in &mut daemon.links {
                let places = [site * sites + peer, peer * sites + site];
                let [outward, inward] = self.channels.get_disjoint_mut(places).unwrap();
                link.step(&mut Surroundings {
                    disk: &mut self.disks[site],
                    outward,
                    inward,
                    weather: self.weather,
                    random: &mut self.random,
                    now_us: self.now_us,
                    wall_us,
                    broken: self.broken,
                })?;
            }
            let owed = daemon
                .links
                .iter()
                .filter_map(|(peer, link)| Some((*peer, link.ledger.debt()?.buckets.clone())));
            for (peer, buckets) in owed.collect::<Vec<_>>() {
                self.begin_sync(site, peer, buckets.map(Vec::from_iter));
            }
        }
        for run in &mut self.runs {
            for own in [0, 1].into_iter().filter(|_| self.random.u8(..4) > 0) {
                let (site, peer) = (run.sites()[own], run.sites()[1 - own]);
                let [disk, peer_disk] = self.disks.get_disjoint_mut([site, peer]).unwrap();
                let links = &mut self.machines[site].daemon.as_mut().unwrap().links;
                run.step(own, Ends { links, disk, peer_disk }, self.now_us, self.broken);
            }
        }
        self.runs.retain(|run| !run.is_done());
        Ok(())
    }

    fn start(&mut self, site: usize) {
        self.tell(site, format_args!("starts"));
        let (disk, start) = (&mut self.disks[site], self.random.u64(..));
        disk.open_epoch(start);
        let life = if self.broken == Some(Break::ActorOutlivesRestore) { 0 } else { start as u32 };
        let peers = (0..self.machines.len()).filter(|peer| *peer != site);
        let link = |peer| (peer, Link::start(site, peer, disk, &mut self.random, self.broken));
        let (actor, links) =
            (Name::new(format!("{}{life}", name(site))), peers.map(link).collect());
        self.machines[site].daemon = Some(Daemon { actor, links });
        self.inward_channels(site).for_each(Channel::lose_consumer);
    }

    fn crash(&mut self, site: usize) {
        self.machines[site].daemon = None;
        self.machines[site].down_until_us = self.now_us + self.random.u64(..3 * SECOND_US);
        self.runs.retain(|run| !run.sites().contains(&site));
    }

    fn begin_sync(&mut self, site: usize, peer: usize, buckets: Option<Vec<Bucket>>) {
        let end = |site: usize, peer: usize| {
            let link = &self.machines[site].daemon.as_ref()?.links[&peer];
            let is_open = self.channels[site * self.disks.len() + peer].cut_until_us <= self.now_us;
            let debt = link.ledger.debt().cloned();
            (is_open && link.is_usable(self.now_us)).then_some((site, &self.disks[site], debt))
        };
        let is_taken =
            self.runs.iter().any(|run| [[site, peer], [peer, site]].contains(&run.sites()));
        if !is_taken && let (Some(own), Some(other)) = (end(site, peer), end(peer, site)) {
            self.tell(site, format_args!("syncs {buckets:?} with {}", name(peer)));
            self.runs.push(Run::begin(self.random.u64(..), buckets, [own, other]));
        }
    }

    fn write(&mut self) {
        let site = self.random.usize(..self.disks.len());
        let (wall_us, random) = (self.wall_us(site), &mut self.random);
        let Some(daemon) = self.machines[site].daemon.as_ref().filter(|_| !self.oracle.is_full())
        else {
            return;
        };
        let id = Bucket::untyped(BUCKETS[random.usize(..4) / 3]).key([b'a' + random.u8(..6)]);
        let read = match random.u8(..8) {
            0 => Object::empty(id),
            1 if !self.reads.is_empty() => self.reads[random.usize(..self.reads.len())].clone(),
            _ => self.disks[site].copy(&id),
        };
        let mut value = vec![0; if random.u8(..8) == 0 { random.usize(600..2000) } else { 8 }];
        random.fill(&mut value);
        let write = Write {
            content: (random.u8(..5) > 0)
                .then(|| Content { value: value.into(), ..Content::default() }),
            context: read.clock.clone(),
            time_us: self.oracle.write(&read, wall_us),
            origin: name(site),
            expires_us: (random.u8(..6) == 0).then(|| wall_us + random.u64(..4 * SECOND_US)),
        };
        let number = write.time_us % 128;
        self.disks[site].write(&read.id, &daemon.actor, write);
        self.tell(site, format_args!("takes write {number}, to {}", read.id));
        self.reads.push(read);
    }

    fn fault(&mut self, has_syncs: bool) {
        let sites = self.disks.len();
        let site = self.random.usize(..sites);
        let peer = (site + self.random.usize(1..sites)) % sites;
        let event = match self.random.u8(..if has_syncs { 16 } else { 8 }) {
            0..3 => {
                self.crash(site);
                "crashes"
            }
            3 | 4 => {
                let until_us = self.now_us + self.random.u64(..10 * SECOND_US);
                self.channels[site * sites + peer].cut_until_us = until_us;
                if self.random.bool() {
                    self.channels[peer * sites + site].cut_until_us = until_us;
                }
                self.runs.retain(|run| ![[site, peer], [peer, site]].contains(&run.sites()));
                "is cut off from a peer"
            }
            5 => {
                self.channels[site * sites..][..sites].iter_mut().for_each(Channel::wipe);
                "has its broker wiped"
            }
            6 => {
                self.machines[site].skew_us = self.random.u64(..12 * HOUR_US);
                "has its clock stepped"
            }
            7 => {
                let wall_us = self.wall_us(site);
                self.disks[site].expire(wall_us);
                "expires values"
            }
            8 => {
                self.disks[site].floor = self.disks[site].head().offset;
                "has its log capped"
            }
            9 => {
                self.disks[site].hook(&Bucket::untyped(BUCKETS[1]));
                "hooks a bucket"
            }
            10 => {
                self.begin_sync(site, peer, None);
                "is told to sync"
            }
            11..14 => {
                self.machines[site].backup = Some(self.disks[site].clone());
                "is backed up"
            }
            _ => self.restore(site),
        };
        self.tell(site, format_args!("{event}"));
    }

    fn restore(&mut self, site: usize) -> &'static str {
        self.crash(site);
        let backup = self.machines[site].backup.clone();
        let event = if backup.is_some() { "is restored" } else { "is emptied" };
        self.disks[site] = backup.unwrap_or_default();
        self.disks[site].hook(&Bucket::untyped(BUCKETS[0]));
        self.oracle.disk_was_lost(&self.disks);
        event
    }

    fn inward_channels(&mut self, site: usize) -> impl Iterator<Item = &mut Channel> {
        self.channels.iter_mut().skip(site).step_by(self.disks.len())
    }

    fn wall_us(&self, site: usize) -> u64 {
        self.now_us + self.machines[site].skew_us
    }

    fn tell(&self, site: usize, event: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{:6.2} s: {} {event}", self.now_us as f64 / 1e6, name(site));
        }
    }
}
