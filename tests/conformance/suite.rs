//! The cases that every store must pass. A store's tests implement [`Fixture`], and then say:
//!
//! ```ignore
//! #[path = "../conformance/suite.rs"]
//! #[macro_use]
//! mod suite;
//!
//! conformance_tests!(MyFixture);
//! ```

use futures_util::{TryStreamExt, future::try_join_all};
use rabl::{
    clock::now_us,
    object::{Bucket, Content, Name, Object, ObjectId, Sibling, Site, Write},
    store::{
        Found, Local, Store,
        log::{Change, Entry, Event},
    },
};

/// One site's store. Its server may hold other cases' buckets.
pub trait Fixture: Sized {
    /// Whether a key may be any bytes, and not only text.
    const BINARY_KEYS: bool = true;
    /// Whether a peer's object comes back exactly, with its origins, metadata and losing siblings.
    const EXACT_OBJECTS: bool = true;
    /// Whether it can tell that an apply changed nothing, and so logs none.
    const QUIET_DUPLICATES: bool = true;

    async fn open() -> Self;
    /// Closes the store and the data directory, and opens both again.
    async fn reopen(self) -> Self;
    fn local(&self) -> &Local;
    fn store(&self) -> &dyn Store;

    /// Makes an empty bucket that shows one winner. The name is unique, and plain.
    async fn bucket(&self, name: &str) -> Bucket;
    /// The same for one that shows siblings, if the store has such.
    async fn sibling_bucket(&self, name: &str) -> Option<Bucket>;

    /// A content for `key` that says `text`, with the value that reading it back gives.
    fn content(_key: &[u8], text: &str) -> Content {
        Content {
            content_type: "text/plain".into(),
            value: text.to_owned().into(),
            ..Content::default()
        }
    }
}

/// Makes a test of each case. Attributes given before the type go on each.
macro_rules! conformance_tests {
    ($(#[$attribute:meta])* $fixture:ty) => {
        conformance_tests!(@cases {$(#[$attribute])*} $fixture:
            a_write_is_read_overwritten_and_deleted
            hooks_are_repeatable_and_survive_a_restart
            only_hooked_writes_replicate
            hooking_a_full_bucket_logs_a_gap
            an_applied_object_is_logged_but_never_replicates
            duplicates_and_stale_copies_change_nothing
            any_order_of_arrival_gives_the_same_object
            the_loser_of_a_conflict_is_recorded_once
            siblings_are_shown_until_a_write_resolves_them
            a_tombstone_outlives_a_stale_copy_but_not_a_new_write
            a_local_write_supersedes_a_peers
            a_restart_never_reuses_a_version
            fetch_answers_in_order
            a_scan_holds_what_was_logged
            concurrent_writes_are_all_logged
            odd_keys_stay_apart
        );
    };
    (@cases $attributes:tt $fixture:ty: $($case:ident)*) => {
        $(conformance_tests!(@case $attributes $fixture: $case);)*
    };
    (@case {$($attributes:tt)*} $fixture:ty: $case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $($attributes)*
        async fn $case() {
            let case = crate::suite::Case::<$fixture>::start().await;
            case.$case().await.finish().await;
        }
    };
}

/// A store with one hooked bucket.
pub struct Case<F> {
    site: F,
    bucket: Bucket,
}

fn unique_name() -> String {
    format!("case_{:012x}", rabl::clock::random_id() >> 16)
}

fn paris() -> Site {
    "paris".into()
}

/// The actors and counters, without what a store may add to them.
fn version(object: &Object) -> Vec<(Name, u64)> {
    let entries = object.clock.entries().iter();
    entries.map(|entry| (entry.actor.clone(), entry.counter)).collect()
}

impl<F: Fixture> Case<F> {
    pub async fn start() -> Self {
        let site = F::open().await;
        let bucket = site.bucket(&unique_name()).await;
        site.store().hook(&bucket, &[]).await.unwrap();
        Self { site, bucket }
    }

    pub async fn finish(self) {
        self.store().close().await;
    }

    fn store(&self) -> &dyn Store {
        self.site.store()
    }

    async fn reopen(self) -> Self {
        Self { site: self.site.reopen().await, bucket: self.bucket }
    }

    async fn put(&self, id: &ObjectId, text: Option<&str>) {
        let content = text.map(|text| F::content(&id.key, text));
        self.store().put(id.clone(), content).await.unwrap();
    }

    /// What a peer's `actor` makes by writing over `seen`, `later_s` from now.
    fn rewritten(seen: &Object, actor: u8, text: Option<&str>, later_s: u64) -> Object {
        let mut object = seen.clone();
        let write = Write {
            content: text.map(|text| F::content(&seen.id.key, text)),
            context: seen.clock.clone(),
            time_us: now_us() + later_s * 1_000_000,
            origin: paris(),
            expires_us: None,
        };
        object.write(&Name::new([actor; 8]), write);
        object
    }

    fn remote(id: &ObjectId, actor: u8, text: &str, later_s: u64) -> Object {
        Self::rewritten(&Object::empty(id.clone()), actor, Some(text), later_s)
    }

    async fn apply(&self, objects: &[&Object]) {
        let objects = objects.iter().copied().cloned().collect();
        assert_eq!(self.store().apply(&paris(), objects).await.unwrap(), []);
    }

    async fn fetch(&self, id: &ObjectId) -> Object {
        let found = self.store().fetch(vec![id.clone()], usize::MAX).await;
        match &found.unwrap()[..] {
            [Found::Object(object)] => object.clone(),
            other => panic!("fetching {id} gave {other:?}"),
        }
    }

    async fn assert_shows(&self, id: &ObjectId, texts: &[&str]) {
        let shown = self.store().get(id.clone()).await.unwrap();
        let value = |sibling: Sibling| sibling.content.value;
        let mut shown: Vec<_> = shown.into_iter().map(value).collect();
        let mut expected: Vec<_> =
            texts.iter().map(|text| F::content(&id.key, text).value).collect();
        shown.sort();
        expected.sort();
        assert_eq!(shown, expected, "for {id}");
    }

    async fn log(&self) -> Vec<Entry> {
        self.store().settle().await.unwrap();
        let (log, mut entries) = (&self.site.local().log, Vec::new());
        loop {
            let page = log.read(entries.len() as u64, usize::MAX).await.unwrap();
            if page.is_empty() {
                return entries;
            }
            entries.extend(page);
        }
    }

    async fn changes(&self, id: &ObjectId) -> Vec<Change> {
        let log = self.log().await;
        let changes = log.iter().filter_map(Entry::change);
        changes.filter(|change| change.id == *id).cloned().collect()
    }

    async fn replicated(&self, id: &ObjectId) -> usize {
        let changes = self.changes(id).await;
        changes.iter().filter(|change| change.replicate).count()
    }
}

/// The cases.
impl<F: Fixture> Case<F> {
    pub async fn a_write_is_read_overwritten_and_deleted(self) -> Self {
        let id = self.bucket.key("k");
        self.assert_shows(&id, &[]).await;
        for text in ["one", "two"] {
            self.put(&id, Some(text)).await;
            self.assert_shows(&id, &[text]).await;
        }
        self.put(&id, None).await;
        self.assert_shows(&id, &[]).await;
        self.store().settle().await.unwrap();
        assert!(self.fetch(&id).await.winner().unwrap().deleted);
        self.store().health().await.unwrap();
        self
    }

    pub async fn hooks_are_repeatable_and_survive_a_restart(mut self) -> Self {
        self.store().hook(&self.bucket, &[]).await.unwrap();
        self = self.reopen().await;
        let hooks = self.store().hooks().await.unwrap();
        assert!(hooks.is_sorted());
        assert_eq!(hooks.iter().filter(|hook| **hook == self.bucket).count(), 1);
        for _ in 0..2 {
            self.store().unhook(&self.bucket).await.unwrap();
        }
        self = self.reopen().await;
        assert!(!self.store().hooks().await.unwrap().contains(&self.bucket));
        self
    }

    pub async fn only_hooked_writes_replicate(self) -> Self {
        let (during, after) = (self.bucket.key("during"), self.bucket.key("after"));
        let never = self.site.bucket(&unique_name()).await.key("never");
        self.put(&during, Some("v")).await;
        assert_eq!(self.replicated(&during).await, 1);
        self.put(&during, None).await;
        self.put(&never, Some("v")).await;
        assert_eq!(self.replicated(&during).await, 2);
        self.store().unhook(&self.bucket).await.unwrap();
        self.put(&after, Some("v")).await;
        assert_eq!(self.replicated(&never).await + self.replicated(&after).await, 0);
        self
    }

    pub async fn hooking_a_full_bucket_logs_a_gap(self) -> Self {
        let bucket = self.site.bucket(&unique_name()).await;
        let id = bucket.key("early");
        self.put(&id, Some("v")).await;
        let before = self.log().await.len();
        self.store().hook(&bucket, &[]).await.unwrap();
        let gap = Event::Gap(Some(bucket));
        assert!(self.log().await[before..].iter().any(|entry| entry.event == gap));
        assert!(!self.fetch(&id).await.winner().unwrap().deleted);
        self
    }

    pub async fn an_applied_object_is_logged_but_never_replicates(mut self) -> Self {
        let id = self.bucket.key("k");
        let object = Self::remote(&id, 1, "theirs", 0);
        self.apply(&[&object]).await;
        self = self.reopen().await;
        self.assert_shows(&id, &["theirs"]).await;
        let changes = self.changes(&id).await;
        let logged: Vec<_> =
            changes.into_iter().map(|change| (change.origin, change.replicate)).collect();
        assert_eq!(logged, [(Some(paris()), false)]);
        let stored = self.fetch(&id).await;
        assert_eq!(version(&stored), version(&object));
        assert!(!F::EXACT_OBJECTS || stored == object, "{stored:?}");
        self
    }

    pub async fn duplicates_and_stale_copies_change_nothing(self) -> Self {
        let id = self.bucket.key("k");
        let old = Self::remote(&id, 1, "old", 60);
        let new = Self::rewritten(&old, 1, Some("new"), 0);
        self.apply(&[&old, &new, &old, &new]).await;
        let (stored, logged) = (self.fetch(&id).await, self.changes(&id).await.len());
        self.apply(&[&new, &old, &stored]).await;
        self.assert_shows(&id, &["new"]).await;
        assert_eq!(self.fetch(&id).await.digest(), stored.digest());
        assert!(!F::QUIET_DUPLICATES || self.changes(&id).await.len() == logged);
        self
    }

    pub async fn any_order_of_arrival_gives_the_same_object(self) -> Self {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let id = self.bucket.key(format!("{order:?}"));
            let first = Self::remote(&id, 1, "first", 0);
            let second = Self::rewritten(&first, 2, Some("second"), 10);
            let copies = [first, second, Self::remote(&id, 3, "rival", 20)];
            let mut merged = Object::empty(id.clone());
            for index in order {
                self.apply(&[&copies[index]]).await;
                merged.merge(copies[index].clone());
            }
            self.assert_shows(&id, &["rival"]).await;
            let stored = self.fetch(&id).await;
            assert_eq!(version(&stored), version(&merged));
            assert!(!F::EXACT_OBJECTS || stored == merged, "{stored:?}");
        }
        self
    }

    pub async fn the_loser_of_a_conflict_is_recorded_once(self) -> Self {
        let id = self.bucket.key("k");
        self.put(&id, Some("ours")).await;
        let theirs = Self::remote(&id, 1, "theirs", 60);
        for _ in 0..2 {
            self.apply(&[&theirs]).await;
        }
        self.assert_shows(&id, &["theirs"]).await;
        let conflicts = self.site.local().conflicts.shelf.after(0);
        let conflicts = conflicts.map(|item| item.unwrap().1).filter(|conflict| conflict.id == id);
        let losers: Vec<_> = conflicts.map(|conflict| conflict.loser.content.value).collect();
        assert_eq!(losers, [F::content(&id.key, "ours").value]);
        self
    }

    pub async fn siblings_are_shown_until_a_write_resolves_them(self) -> Self {
        let Some(bucket) = self.site.sibling_bucket(&unique_name()).await else {
            return self;
        };
        let id = bucket.key("k");
        self.put(&id, Some("ours")).await;
        let theirs = Self::remote(&id, 1, "theirs", 0);
        self.apply(&[&theirs, &theirs]).await;
        self.assert_shows(&id, &["ours", "theirs"]).await;
        self.put(&id, Some("both")).await;
        self.apply(&[&theirs]).await;
        self.assert_shows(&id, &["both"]).await;
        assert!(self.site.local().conflicts.shelf.after(0).all(|item| item.unwrap().1.id != id));
        self
    }

    pub async fn a_tombstone_outlives_a_stale_copy_but_not_a_new_write(self) -> Self {
        let id = self.bucket.key("k");
        let value = Self::remote(&id, 1, "stale", 0);
        let tombstone = Self::rewritten(&value, 1, None, 1);
        self.apply(&[&tombstone]).await;
        self.apply(&[&value]).await;
        self.assert_shows(&id, &[]).await;
        self.put(&id, Some("again")).await;
        self.apply(&[&tombstone]).await;
        self.assert_shows(&id, &["again"]).await;
        self
    }

    pub async fn a_local_write_supersedes_a_peers(self) -> Self {
        let id = self.bucket.key("k");
        let mut theirs = Self::remote(&id, 1, "from a fast clock", 3600);
        self.apply(&[&theirs]).await;
        self.put(&id, Some("ours")).await;
        assert_eq!(self.replicated(&id).await, 1);
        self.assert_shows(&id, &["ours"]).await;
        theirs.merge(self.fetch(&id).await);
        assert_eq!(theirs.siblings.len(), 1, "{theirs:?}");
        self
    }

    pub async fn a_restart_never_reuses_a_version(mut self) -> Self {
        let id = self.bucket.key("k");
        self.put(&id, Some("before")).await;
        self.store().settle().await.unwrap();
        let before = self.fetch(&id).await;
        self = self.reopen().await;
        self.assert_shows(&id, &["before"]).await;
        self.put(&id, Some("after")).await;
        assert!(self.replicated(&id).await >= 2);
        let after = self.fetch(&id).await;
        assert!(after.clock.descends(&before.clock) && !before.clock.descends(&after.clock));
        self
    }

    pub async fn fetch_answers_in_order(self) -> Self {
        let ids = ["z", "missing", "a"].map(|key| self.bucket.key(key));
        for id in [&ids[0], &ids[2]] {
            self.put(id, Some("v")).await;
        }
        self.store().settle().await.unwrap();
        let [z, a] = [self.fetch(&ids[0]).await, self.fetch(&ids[2]).await].map(Found::Object);
        let expected = [z, Found::Missing, a];
        assert_eq!(self.store().fetch(ids.to_vec(), usize::MAX).await.unwrap(), expected);
        let some = self.store().fetch(ids.to_vec(), 1).await.unwrap();
        assert!(!some.is_empty() && expected.starts_with(&some));
        self
    }

    pub async fn a_scan_holds_what_was_logged(self) -> Self {
        let ids = ["applied", "deleted", "written"].map(|key| self.bucket.key(key));
        self.apply(&[&Self::remote(&ids[0], 1, "v", 0)]).await;
        self.put(&ids[1], Some("v")).await;
        self.put(&ids[1], None).await;
        self.put(&ids[2], Some("v")).await;
        let other = self.site.bucket(&format!("{}_2", self.bucket.name)).await;
        self.put(&other.key("elsewhere"), Some("v")).await;
        let logged = self.log().await.len() as u64;

        let scan = self.store().scan(Some(vec![self.bucket.clone()])).await.unwrap();
        assert!(scan.position.offset >= logged);
        assert!(self.site.local().log.history().contains(scan.position));
        let found: Vec<Found> = scan.pages.try_concat().await.unwrap();
        assert_eq!(found.len(), ids.len(), "{found:?}");
        for id in &ids {
            assert!(found.contains(&Found::Object(self.fetch(id).await)), "{id}");
        }
        self
    }

    pub async fn concurrent_writes_are_all_logged(self) -> Self {
        let ids: Vec<_> = (0..50).map(|number| self.bucket.key(number.to_string())).collect();
        let put = |id: &ObjectId| self.store().put(id.clone(), Some(F::content(&id.key, "v")));
        try_join_all(ids.iter().map(put)).await.unwrap();
        let log = self.log().await;
        let logged: Vec<_> =
            log.iter().filter_map(Entry::to_replicate).map(|change| &change.id).collect();
        assert!(ids.iter().all(|id| logged.contains(&id)));
        self
    }

    pub async fn odd_keys_stay_apart(self) -> Self {
        let long = "k".repeat(1024);
        let text = ["a", "A", "a ", "a/b", "café", "'; \"\\%_", &long].map(str::as_bytes);
        let binary: [&[u8]; 3] = [b"a\0", b"\0\x01", b"\xff\xfe"];
        let keys = text.into_iter().chain(binary.into_iter().filter(|_| F::BINARY_KEYS));
        let ids: Vec<_> = keys.map(|key| self.bucket.key(key)).collect();
        for (number, id) in ids.iter().enumerate() {
            self.put(id, Some(&number.to_string())).await;
        }
        for (number, id) in ids.iter().enumerate() {
            self.assert_shows(id, &[&number.to_string()]).await;
            assert_eq!(self.replicated(id).await, 1, "{id}");
        }
        self
    }
}
