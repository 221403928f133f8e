//! Damage, expiry, large values, indexes and snapshots in the embedded store.

use std::{collections::BTreeMap, path::Path, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;
use rabl::{
    object::{Bucket, Content, Name, Object, ObjectId},
    store::{
        Found, Store, StoreError,
        embedded::{Over, Query, Term},
    },
};

use crate::fixture::Opened;

fn id(key: &str) -> ObjectId {
    Bucket::untyped("b").key(key)
}

fn coloured(colour: &str, value: impl Into<Bytes>) -> Content {
    Content {
        content_type: "text/plain".into(),
        meta: vec![("x-riak-index-colour_bin".into(), colour.into())],
        value: value.into(),
    }
}

fn noise(bytes: usize, seed: u64) -> Bytes {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise.into()
}

const LARGE: usize = 3 << 20;

impl Opened {
    async fn put(&self, id: &ObjectId, content: Content) {
        self.store.put(id.clone(), Some(content)).await.unwrap();
    }

    async fn found(&self, id: &ObjectId) -> Found {
        self.store.fetch(vec![id.clone()], 0).await.unwrap().remove(0)
    }

    async fn object(&self, id: &ObjectId) -> Object {
        let Found::Object(object) = self.found(id).await else {
            panic!("{id} is missing or damaged");
        };
        object
    }

    async fn receive(&self, object: Object) {
        assert_eq!(self.store.apply(&"peer".into(), vec![object]).await.unwrap(), []);
    }

    async fn set(&self, bucket: &Bucket, name: &str, value: &str) {
        let settings = [(name.into(), value.into())].into();
        self.store.configure(bucket, &settings).await.unwrap();
    }

    async fn keys(&self, bucket: &Bucket, over: Over) -> Vec<String> {
        let query = Query { bucket: bucket.clone(), over, after: None, limit: usize::MAX };
        let hits = self.store.query(query).try_concat().await.unwrap();
        hits.iter().map(|hit| hit.key.to_string()).collect()
    }

    async fn keys_coloured(&self, bucket: &Bucket, colour: &str) -> Vec<String> {
        let term = Term::Bin(colour.into());
        let (field, from, to) = (Name::from("colour_bin"), term.clone(), term);
        self.keys(bucket, Over::Field { field, from, to }).await
    }

    fn gauge(&self, name: &str) -> u64 {
        BTreeMap::from_iter(self.store.gauges())[name]
    }

    fn table(&self, name: &str) -> fjall::Keyspace {
        self.local.disk.keyspace(name).unwrap()
    }

    /// Flips a bit of `value` in the files that hold the values.
    async fn damage(self, value: &[u8]) -> Self {
        for name in ["objects", "pieces"] {
            self.table(name).rotate_memtable_and_wait().unwrap();
        }
        let flip = |folder: &tempfile::TempDir| {
            assert_eq!(flip(&folder.path().join("data/db/keyspaces"), &value[100..132]), 1);
        };
        self.restart(flip).await
    }
}

async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), waiting).await.unwrap();
}

fn bytes_in(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn flip(path: &Path, needle: &[u8]) -> usize {
    if let Ok(entries) = path.read_dir() {
        return entries.map(|entry| flip(&entry.unwrap().path(), needle)).sum();
    }
    let mut bytes = std::fs::read(path).unwrap();
    let place = bytes.windows(needle.len()).position(|window| window == needle);
    place.map_or(0, |place| {
        bytes[place] ^= 1;
        std::fs::write(path, bytes).unwrap();
        1
    })
}

#[tokio::test]
async fn a_damaged_value_is_withheld_reported_and_repaired() {
    for bytes in [1000, LARGE] {
        let (mut site, id, value) = (Opened::with("").await, id("k"), noise(bytes, 1));
        site.put(&id, coloured("red", value.clone())).await;
        let good = site.object(&id).await;
        site = site.damage(&value).await;

        assert!(matches!(site.store.get(id.clone()).await, Err(StoreError::Damaged(_))));
        assert!(site.found(&id).await == Found::Damaged(id.clone()));
        let scan = site.store.scan(None).await.unwrap().pages.try_concat().await;
        assert!(scan.unwrap() == [Found::Damaged(id.clone())]);
        assert_eq!(site.gauge("damaged"), 1);
        assert!(site.store.diagnose().await[0].detail.contains("b/k"));

        site.receive(good.clone()).await;
        assert!(site.object(&id).await == good);
        assert_eq!(site.keys_coloured(&id.bucket, "red").await, ["k"]);
        assert_eq!(site.gauge("damaged"), 0);
    }
}

#[tokio::test]
async fn a_write_after_damage_is_not_taken_for_an_old_one() {
    for repaired_first in [false, true] {
        let (site, id) = (Opened::with("").await, id("k"));
        site.put(&id, coloured("red", "first")).await;
        let stale = site.object(&id).await;
        site.put(&id, coloured("green", "second")).await;
        let mut at_peer = site.object(&id).await;
        let objects = site.table("objects");
        let key = objects.first_key_value().unwrap().key().unwrap();
        objects.insert(key, "not a record").unwrap();

        if repaired_first {
            site.receive(stale).await;
        }
        site.put(&id, coloured("blue", "third")).await;
        at_peer.merge(site.object(&id).await);
        let values: Vec<_> =
            at_peer.siblings.iter().map(|sibling| &sibling.content.value).collect();
        assert_eq!(values, ["second", "third"]);
        assert!(site.keys_coloured(&id.bucket, "green").await.is_empty());
    }
}

#[tokio::test]
async fn large_values_conflict_whole_and_leave_no_pieces_behind() {
    let (london, paris, id) = (Opened::with("").await, Opened::with("").await, id("k"));
    let (loser, winner) = (coloured("red", noise(LARGE, 1)), coloured("blue", noise(LARGE + 1, 2)));
    london.put(&id, loser.clone()).await;
    paris.put(&id, winner.clone()).await;
    london.receive(paris.object(&id).await).await;
    paris.receive(london.object(&id).await).await;
    for site in [&london, &paris] {
        assert!(site.store.get(id.clone()).await.unwrap()[0].content == winner);
        assert!(site.local.conflicts.shelf.get(1).unwrap().unwrap().loser.content == loser);
    }
    assert_eq!(london.object(&id).await.digest(), paris.object(&id).await.digest());

    let (scan, before) = (london.store.scan(None).await.unwrap(), paris.found(&id).await);
    for site in [&london, &paris] {
        site.put(&id, coloured("red", "small")).await;
    }
    until(|| paris.table("pieces").is_empty().unwrap()).await;
    let as_it_was: Vec<Found> = scan.pages.try_concat().await.unwrap();
    assert!(as_it_was == [before]);
    until(|| london.table("pieces").is_empty().unwrap()).await;
}

#[tokio::test]
async fn an_expired_value_becomes_a_tombstone_everywhere_and_stays_one() {
    let (mut london, paris, id) = (Opened::with("").await, Opened::with("").await, id("k"));
    london.set(&id.bucket, "ttl", "1h").await;
    london.put(&id.bucket.key("lasting"), coloured("red", "v")).await;
    london.set(&id.bucket, "ttl", "300ms").await;
    london.put(&id, coloured("red", "v")).await;
    let written = london.object(&id).await;
    paris.receive(written.clone()).await;
    london = london.restart(|_| ()).await;

    for site in [&london, &paris] {
        until(|| site.gauge("tombstones") == 1).await;
        site.receive(written.clone()).await;
        let expired = site.object(&id).await;
        assert!(expired.siblings[0].deleted && expired.siblings[0].content.value.is_empty());
        assert_eq!(expired.siblings[0].dot, written.siblings[0].dot);
        assert_eq!(expired.digest(), written.digest());
    }
    assert_eq!(london.keys(&id.bucket, Over::Keys(None)).await, ["lasting"]);
    assert_eq!(london.keys_coloured(&id.bucket, "red").await, ["lasting"]);
    assert_eq!(london.store.settings(&id.bucket).await.unwrap()["ttl"], "300ms");
    assert!(paris.table("expiry").is_empty().unwrap());
}

#[tokio::test]
async fn indexes_follow_a_peers_objects_and_what_the_bucket_shows() {
    let (london, paris) = (Opened::with("").await, Opened::with("").await);
    let id = Bucket::new("typed", "b").key("k");
    let colours = async || {
        let mut found = Vec::new();
        for colour in ["red", "blue"] {
            found.extend(london.keys_coloured(&id.bucket, colour).await.first().map(|_| colour));
        }
        found
    };
    london.put(&id, coloured("red", "ours")).await;
    paris.put(&id, coloured("blue", "theirs")).await;
    london.receive(paris.object(&id).await).await;
    assert_eq!(colours().await, ["red", "blue"]);

    london.set(&id.bucket, "allow_mult", "false").await;
    assert_eq!(colours().await, ["blue"]);
    let hidden = london.local.conflicts.shelf.get(1).unwrap().unwrap();
    assert_eq!(hidden.loser.content.value, "ours");

    paris.receive(london.object(&id).await).await;
    paris.store.put(id.clone(), None).await.unwrap();
    london.receive(paris.object(&id).await).await;
    assert!(london.table("index").is_empty().unwrap());
}

#[tokio::test]
async fn tombstones_are_counted_across_a_restart() {
    let mut site = Opened::with("").await;
    for key in ["a", "b", "c"] {
        site.put(&id(key), coloured("red", "v")).await;
        site.store.put(id(key), None).await.unwrap();
    }
    site.put(&id("a"), coloured("red", "again")).await;
    site = site.restart(|_| ()).await;
    assert_eq!(site.gauge("tombstones"), 2);
    assert_eq!(site.store.scan(None).await.unwrap().estimate, Some(3));
}

#[tokio::test]
async fn an_object_that_cannot_be_held_is_refused_and_the_rest_go_in() {
    let (london, paris) = (Opened::with("").await, Opened::with("").await);
    paris.put(&id("good"), coloured("red", "v")).await;
    let good = paris.object(&id("good")).await;
    let bad = Object { id: id(&"k".repeat(70_000)), ..good.clone() };
    let refused = london.store.apply(&"paris".into(), vec![bad, good.clone()]).await.unwrap();
    assert!(matches!(&refused[..], [one] if one.reason.contains("the key has 70000 bytes")));
    assert_eq!(london.object(&good.id).await, good);
}

#[tokio::test]
async fn space_comes_back_even_from_a_file_with_a_damaged_value() {
    let mut site = Opened::with("").await;
    let (ids, value) = ((0..48).map(|number| id(&number.to_string())), noise(1 << 20, 0));
    let ids: Vec<_> = ids.collect();
    let damaged = noise(1000, 1);
    site.put(&id("damaged"), coloured("red", damaged.clone())).await;
    site.put(&ids[0], coloured("red", value.clone())).await;
    site = site.damage(&damaged).await;
    for id in &ids[1..] {
        site.put(id, coloured("red", value.clone())).await;
    }
    site.table("objects").rotate_memtable_and_wait().unwrap();
    // Some survive in every file, so none can simply be dropped.
    let (kept, deleted): (Vec<_>, Vec<_>) = ids.iter().enumerate().partition(|(n, _)| n % 8 == 0);
    let delete = |(_, id): &(_, &ObjectId)| site.store.put((*id).clone(), None);
    futures_util::future::try_join_all(deleted.iter().map(delete)).await.unwrap();

    until(|| bytes_in(site.table("objects").path()) < 10 << 20).await;
    for (_, id) in kept {
        assert!(site.object(id).await.siblings[0].content.value == value);
    }
    assert!(site.found(&id("damaged")).await == Found::Damaged(id("damaged")));
    site.put(&id("damaged"), coloured("red", "anew")).await;
}

#[tokio::test]
async fn an_idle_store_frees_a_deleted_large_value() {
    let site = Opened::with("").await;
    site.put(&id("k"), coloured("red", vec![0; 33 << 20])).await;
    site.store.put(id("k"), None).await.unwrap();
    until(|| site.table("pieces").sealed_memtable_count() == 0).await;
    until(|| bytes_in(site.table("pieces").path()) < 1 << 20).await;
}

#[tokio::test]
async fn pieces_that_await_removal_go_at_the_next_start() {
    let site = Opened::with("").await;
    site.put(&id("k"), coloured("red", noise(LARGE, 1))).await;
    site.put(&id("k"), coloured("red", "small")).await;
    assert!(site.restart(|_| {}).await.table("pieces").is_empty().unwrap());
}

#[tokio::test]
async fn long_reads_are_refused_past_eight_moments_and_short_ones_never() {
    let site = Opened::with("").await;
    let mut open = Vec::new();
    for key in 0..8 {
        site.put(&id(&key.to_string()), coloured("red", noise(1 << 20, key))).await;
        for _ in 0..3 {
            open.push(site.store.scan(None).await.unwrap());
        }
        site.table("objects").rotate_memtable_and_wait().unwrap();
    }
    let refusal = site.store.scan(None).await.err().unwrap().to_string();
    assert!(refusal.contains("8 earlier moments"), "{refusal}");
    assert_eq!(site.keys_coloured(&id("0").bucket, "red").await.len(), 8);

    open.drain(..3);
    let all: Vec<Found> = site.store.scan(None).await.unwrap().pages.try_concat().await.unwrap();
    assert_eq!(all.len(), 8);
}
