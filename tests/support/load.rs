//! A write load that remembers what was acknowledged, and the check that none of it was lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::Method;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::http::exchange;
use super::{Site, block_on, client, eventually, runtime};

const WRITERS_PER_SITE: u32 = 4;
/// Keys that every site writes, so that conflicts happen.
const CONTESTED_KEYS: usize = 20;

/// Incompressible bytes, the same for the same seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The seed of a key's value, or `None` for no value.
type State = Option<u64>;

fn value(seed: u64) -> Vec<u8> {
    noise(seed, 16 + (seed % 1000) as usize)
}

/// Creates, overwrites and deletes objects at every site until it is finished or dropped.
pub struct Load {
    bucket: String,
    /// Acknowledged writes, for each site.
    acknowledged: Vec<Arc<AtomicU64>>,
    stop: CancellationToken,
    writers: Vec<JoinHandle<HashMap<String, Vec<State>>>>,
}

impl Load {
    /// Writes at most `per_second` objects at each site. Failed writes are part of the job.
    pub fn start(sites: &[&Site], bucket: &str, per_second: u32) -> Load {
        let mut load = Load {
            bucket: bucket.into(),
            acknowledged: Vec::new(),
            stop: CancellationToken::new(),
            writers: Vec::new(),
        };
        for site in sites {
            let acknowledged = Arc::<AtomicU64>::default();
            for _ in 0..WRITERS_PER_SITE {
                let writer = Writer {
                    keys_url: site.store_url(&format!("/buckets/{bucket}/keys")),
                    prefix: format!("{}-{:08x}", site.name, fastrand::u32(..)),
                    period: Duration::from_secs(WRITERS_PER_SITE.into()) / per_second,
                    acknowledged: acknowledged.clone(),
                    stop: load.stop.clone(),
                };
                load.writers.push(runtime().spawn(writer.run()));
            }
            load.acknowledged.push(acknowledged);
        }
        load
    }

    fn counts(&self) -> Vec<u64> {
        let counts = self.acknowledged.iter();
        counts.map(|count| count.load(Relaxed)).collect()
    }

    /// Waits until every site has acknowledged `writes` more.
    #[track_caller]
    pub fn advance(&self, writes: u64) {
        let before = self.counts();
        eventually("every site takes more writes", || {
            std::iter::zip(self.counts(), &before).all(|(now, before)| now >= before + writes)
        });
    }

    pub fn finish(mut self) -> Writes {
        self.stop.cancel();
        let writers = self.writers.drain(..);
        let allowed = writers.flat_map(|writer| block_on(writer).unwrap());
        Writes {
            allowed: allowed.collect(),
            acknowledged: self.counts().iter().sum(),
            bucket: self.bucket.clone(),
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

struct Writer {
    keys_url: String,
    prefix: String,
    period: Duration,
    acknowledged: Arc<AtomicU64>,
    stop: CancellationToken,
}

impl Writer {
    /// Returns the states in which each of its keys may end.
    async fn run(self) -> HashMap<String, Vec<State>> {
        let mut allowed = HashMap::<String, Vec<State>>::new();
        let mut settled_keys = Vec::new();
        let mut ticks = tokio::time::interval(self.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while self.stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let (choice, fresh) = (fastrand::u8(..10), Some(fastrand::u64(..)));
            if choice == 0 {
                let key = contested_key(fastrand::usize(..CONTESTED_KEYS));
                self.write(&key, fresh).await;
                continue;
            }
            let (key, state) = if choice <= 3 && !settled_keys.is_empty() {
                let key = settled_keys.swap_remove(fastrand::usize(..settled_keys.len()));
                let exists = allowed[&key] != [None];
                (key, if choice == 1 && exists { None } else { fresh })
            } else {
                (format!("{}-{}", self.prefix, allowed.len()), fresh)
            };
            if self.write(&key, state).await {
                allowed.insert(key.clone(), vec![state]);
                settled_keys.push(key);
            } else {
                // A failed write may take effect at any later time, so its key is left alone.
                allowed.entry(key).or_insert(vec![None]).push(state);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        allowed
    }

    async fn write(&self, key: &str, state: State) -> bool {
        let url = format!("{}/{key}", self.keys_url);
        let request = match state {
            Some(seed) => client().put(url).body(value(seed)),
            None => client().delete(url),
        };
        let request = request.header("content-type", "application/octet-stream");
        let acknowledged = exchange(request).await.is_ok_and(|reply| reply.status == 204);
        self.acknowledged.fetch_add(acknowledged.into(), Relaxed);
        acknowledged
    }
}

fn contested_key(index: usize) -> String {
    format!("contested-{index}")
}

/// What a finished [`Load`] wrote.
pub struct Writes {
    pub acknowledged: u64,
    bucket: String,
    allowed: HashMap<String, Vec<State>>,
}

impl Writes {
    /// Runs `rablctl wait` at each site, then asserts that each key is as its last acknowledged
    /// write left it, and the same everywhere.
    #[track_caller]
    pub fn assert_replicated(&self, sites: &[&Site]) {
        assert!(self.acknowledged > 0, "the load wrote nothing");
        sites.iter().for_each(|site| site.wait());
        let contested = (0..CONTESTED_KEYS).map(contested_key);
        let keys = self.allowed.keys().cloned().chain(contested);
        let faults = stream::iter(keys)
            .map(|key| self.check(key, sites))
            .buffer_unordered(8)
            .filter_map(async |result| result.err());
        let faults: Vec<String> = block_on(faults.collect());
        let some = &faults[..faults.len().min(10)];
        assert!(faults.is_empty(), "{} bad keys: {some:#?}", faults.len());
    }

    async fn check(&self, key: String, sites: &[&Site]) -> Result<(), String> {
        let mut first = None;
        for site in sites {
            let request = site.object(Method::GET, &self.bucket, &key);
            let reply = exchange(request).await.unwrap();
            let found = (reply.status != 404).then(|| Vec::from(reply.expect(200).body));
            if let Some(states) = self.allowed.get(&key)
                && !states.iter().any(|state| state.map(value) == found)
            {
                let fault = found.map_or("is missing", |_| "has a wrong value");
                return Err(format!("{key} {fault} at {}", site.name));
            }
            if *first.get_or_insert_with(|| found.clone()) != found {
                return Err(format!("{key} differs at {}", site.name));
            }
        }
        Ok(())
    }
}
