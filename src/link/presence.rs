//! What heartbeats say of a peer's daemons: whether they are there, how far off, and whether to trust them.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::{
    object::Site,
    wire::{Echo, Envelope, Heartbeat, ParkedObjects},
};

/// A daemon that has not shown for this long that it hears us is taken to be gone.
pub const SILENT_AFTER_US: u64 = 8_000_000;

const MAX_NODES: usize = 256;
const CLOCK_SAMPLES: usize = 8;
/// One return of an older epoch can be a late message. Several are a second daemon.
const TWIN_AFTER_RETURNS: u32 = 3;

/// One of the peer's daemons.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub heartbeat: Heartbeat,
    pub summary: Bytes,
    pub heard_us: u64,
    /// The latest of our own stamps that it has echoed, and when.
    pub echoed_stamp_us: Option<u64>,
    answered_us: Option<u64>,
    /// Which of our broker connections last carried its heartbeat.
    pub route: usize,
    store: Site,
    epoch: u64,
    earlier_epochs: VecDeque<u64>,
    returns: u32,
    returned_us: u64,
    /// Recent (round trip, its wall clock less ours).
    clock_samples: VecDeque<(u64, i64)>,
}

impl Node {
    pub fn is_alive(&self, now_us: u64) -> bool {
        self.answered_us.is_some_and(|at| now_us.saturating_sub(at) < SILENT_AFTER_US)
    }

    /// The round trip and the clock skew, from the quickest recent exchange, which bounds the error.
    pub fn round_trip_and_skew_us(&self) -> Option<(u64, i64)> {
        self.clock_samples.iter().min().copied()
    }

    fn is_heard(&self, now_us: u64) -> bool {
        now_us.saturating_sub(self.heard_us) < SILENT_AFTER_US
    }

    fn has_twin(&self, now_us: u64) -> bool {
        self.returns >= TWIN_AFTER_RETURNS
            && now_us.saturating_sub(self.returned_us) < SILENT_AFTER_US
    }

    /// Says whether the epoch is one that this node has not had before.
    fn enter(&mut self, epoch: u64, now_us: u64) -> bool {
        if epoch == self.epoch {
            return false;
        }
        let returned = self.earlier_epochs.contains(&epoch);
        if returned {
            self.returns = if now_us.saturating_sub(self.returned_us) < SILENT_AFTER_US {
                self.returns + 1
            } else {
                1
            };
            self.returned_us = now_us;
        }
        self.earlier_epochs.push_front(std::mem::replace(&mut self.epoch, epoch));
        self.earlier_epochs.truncate(8);
        self.clock_samples.clear();
        !returned
    }
}

#[derive(Debug)]
pub struct Presence {
    peer: Site,
    own_store: Site,
    own_epoch: u64,
    nodes: BTreeMap<Site, Node>,
}

impl Presence {
    pub fn new(peer: Site, own_store: Site, own_epoch: u64) -> Self {
        Self { peer, own_store, own_epoch, nodes: BTreeMap::new() }
    }

    pub fn nodes(&self) -> &BTreeMap<Site, Node> {
        &self.nodes
    }

    pub fn alive(&self, now_us: u64) -> impl Iterator<Item = (&Site, &Node)> {
        self.nodes.iter().filter(move |(_, node)| node.is_alive(now_us))
    }

    /// Takes a heartbeat, and says whether to send one back at once.
    pub fn hear(
        &mut self,
        from: &Envelope,
        heartbeat: Heartbeat,
        summary: Bytes,
        route: usize,
        now_us: u64,
        wall_us: u64,
    ) -> bool {
        if self.nodes.len() >= MAX_NODES {
            self.nodes.retain(|_, node| node.is_heard(now_us));
        }
        if self.nodes.len() >= MAX_NODES && !self.nodes.contains_key(&from.node) {
            return false;
        }
        let node = self.nodes.entry(from.node.clone()).or_default();
        let is_news = node.enter(from.position.epoch, now_us) || !node.is_heard(now_us);
        if let Some(echo) = heartbeat
            .echoes
            .iter()
            .find(|echo| echo.epoch == self.own_epoch && echo.stamp_us <= now_us)
        {
            let round_trip_us = (now_us - echo.stamp_us).saturating_sub(echo.held_us);
            let skew_us =
                heartbeat.wall_us.wrapping_add(round_trip_us / 2).wrapping_sub(wall_us) as i64;
            node.clock_samples.push_front((round_trip_us, skew_us));
            node.clock_samples.truncate(CLOCK_SAMPLES);
            node.echoed_stamp_us = node.echoed_stamp_us.max(Some(echo.stamp_us));
            node.answered_us = node.answered_us.max(Some(now_us.saturating_sub(echo.held_us)));
        }
        let reply = is_news || heartbeat.wants_reply;
        (node.heartbeat, node.summary, node.store) = (heartbeat, summary, from.store.clone());
        (node.heard_us, node.route) = (now_us, route);
        reply
    }

    /// Receipts bring fresher news of parked objects than heartbeats do.
    pub fn hear_of_parked(&mut self, node: &Site, parked: &ParkedObjects) {
        if self.nodes.len() < MAX_NODES || self.nodes.contains_key(node) {
            self.nodes.entry(node.clone()).or_default().heartbeat.parked.clone_from(parked);
        }
    }

    pub fn echoes(&self, now_us: u64) -> Vec<Echo> {
        let heard = self.nodes.values().filter(|node| node.is_heard(now_us));
        heard
            .map(|node| Echo {
                epoch: node.epoch,
                stamp_us: node.heartbeat.stamp_us,
                held_us: now_us.saturating_sub(node.heard_us),
            })
            .collect()
    }

    /// Our objects that are parked at any of the peer's daemons.
    pub fn parked(&self) -> ParkedObjects {
        let all = || self.nodes.values().map(|node| &node.heartbeat.parked);
        ParkedObjects {
            count: all().fold(0, |count, parked| parked.count.saturating_add(count)),
            example: all().find_map(|parked| parked.example.clone()),
        }
    }

    /// Why we will not replicate with this peer.
    pub fn own_refusal(&self, now_us: u64) -> Option<String> {
        let peer = &self.peer;
        self.nodes.iter().filter(|(_, node)| node.is_heard(now_us)).find_map(|(name, node)| {
            if node.has_twin(now_us) {
                Some(format!(
                    "two running daemons share the name {peer} (node {name}); give each site its own cluster_name, and each daemon of a site its own node_name"
                ))
            } else {
                (!node.store.is_empty() && node.store != self.own_store).then(|| {
                    format!("the link mixes a {} store with {peer}'s {} store; both ends must use the same kind", self.own_store, node.store)
                })
            }
        })
    }

    /// Why either side will not replicate with the other.
    pub fn refusal(&self, now_us: u64) -> Option<String> {
        let heard = self.nodes.values().filter(|node| node.is_heard(now_us));
        self.own_refusal(now_us)
            .or_else(|| heard.into_iter().find_map(|node| node.heartbeat.refusal.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{object::Position, wire::Body};

    const SECOND: u64 = 1_000_000;
    const OWN_EPOCH: u64 = 99;

    fn presence() -> Presence {
        Presence::new("paris".into(), "embedded".into(), OWN_EPOCH)
    }

    fn hear(presence: &mut Presence, epoch: u64, heartbeat: Heartbeat, now_us: u64) {
        let position = Position { log: 1, epoch, offset: 0 };
        let body = Body::Heartbeat(Heartbeat::default());
        let from = Envelope {
            site: "paris".into(),
            node: "main".into(),
            to: "london".into(),
            store: "embedded".into(),
            position,
            body,
        };
        presence.hear(&from, heartbeat, Bytes::new(), 0, now_us, now_us);
    }

    #[test]
    fn a_peer_is_alive_only_while_it_echoes_us() {
        let mut presence = presence();
        hear(&mut presence, 1, Heartbeat::default(), SECOND);
        assert_eq!(presence.alive(SECOND).count(), 0);

        let echo = Echo { epoch: OWN_EPOCH, stamp_us: SECOND, held_us: SECOND - 80_000 };
        let wall_us = 3600 * SECOND + 2 * SECOND - 40_000;
        hear(
            &mut presence,
            1,
            Heartbeat { wall_us, echoes: vec![echo], ..Heartbeat::default() },
            2 * SECOND,
        );
        let (_, node) = presence.alive(2 * SECOND).next().unwrap();
        assert_eq!(node.round_trip_and_skew_us(), Some((80_000, 3_600_000_000)));
        assert_eq!(presence.alive(2 * SECOND + SILENT_AFTER_US).count(), 0);
    }

    #[test]
    fn restarts_are_welcome_and_twins_are_refused_until_one_goes() {
        let mut presence = presence();
        (1..=6).for_each(|epoch| hear(&mut presence, epoch, Heartbeat::default(), epoch * SECOND));
        assert_eq!(presence.refusal(6 * SECOND), None);
        (7..=10).for_each(|second| {
            hear(&mut presence, 5 + (second + 1) % 2, Heartbeat::default(), second * SECOND)
        });
        assert!(presence.refusal(10 * SECOND).unwrap().contains("share the name paris"));
        hear(&mut presence, 6, Heartbeat::default(), 20 * SECOND);
        assert_eq!(presence.refusal(20 * SECOND), None);
    }
}
