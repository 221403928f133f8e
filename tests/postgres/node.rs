//! A store with its database and data directory, but no link.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use futures_util::TryStreamExt;
use rabl::{
    config::Config,
    object::{Bucket, Object},
    store::{self, Found, Local, Refused, Store, log::Entry},
};
use tempfile::TempDir;

use crate::{
    server::{Database, Server},
    support::{block_on, eventually_ok, scratch_dir},
};

pub const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name text);";
pub const LIST_ITEMS: &str = "SELECT string_agg(id || name, ' ' ORDER BY id) FROM items";

pub struct Node {
    pub db: Database,
    pub store: Arc<dyn Store>,
    pub local: Local,
    /// How much of the log has been taken.
    cursor: Cell<u64>,
    _dir: TempDir,
}

pub fn table(name: &str) -> Bucket {
    Bucket::new("public", name)
}

/// London and Paris with the same schema, and `tables` hooked at both.
pub fn pair(schema: &str, tables: &[&str]) -> (Node, Node) {
    let nodes = ["london", "paris"].map(|name| Node::new(name, schema, ""));
    for node in &nodes {
        tables.iter().for_each(|name| node.hook(&table(name)));
    }
    nodes.into()
}

/// The data directory of a site whose config ends, within `[store]`, with `more`.
pub fn local(name: &str, url: &str, more: &str) -> (Local, TempDir) {
    let dir = scratch_dir();
    let text =
        format!("cluster_name = {name:?}\n[store]\nkind = 'postgres'\nurl = {url:?}\n{more}");
    let config = Config::parse(&text, &dir.path().join("rabl.toml")).unwrap();
    (Local::open(Arc::new(config)).unwrap(), dir)
}

fn open(local: &Local) -> Arc<dyn Store> {
    let store = block_on(store::open(local)).unwrap().store;
    eventually_ok("the store connects", || block_on(store.hooks()));
    store
}

impl Node {
    pub fn new(name: &str, schema: &str, more: &str) -> Node {
        Node::on(Server::shared().database(schema), name, more)
    }

    pub fn on(db: Database, name: &str, more: &str) -> Node {
        let (local, dir) = local(name, &db.rabl_url, more);
        Node { store: open(&local), db, local, cursor: Cell::new(0), _dir: dir }
    }

    #[track_caller]
    pub fn hook(&self, bucket: &Bucket) {
        block_on(self.store.hook(bucket, &[])).unwrap();
    }

    pub fn while_stopped(&mut self, meanwhile: impl FnOnce(&Node)) {
        block_on(self.store.close());
        meanwhile(self);
        self.store = open(&self.local);
    }

    /// Opens the data directory again too.
    pub fn restart(self) -> Node {
        block_on(self.store.close());
        let config = self.local.config.clone();
        drop((self.store, self.local));
        let local = Local::open(config).unwrap();
        Node { store: open(&local), local, db: self.db, cursor: self.cursor, _dir: self._dir }
    }

    /// What has been logged since the last call.
    pub fn entries(&self) -> Vec<Entry> {
        let entries = block_on(self.local.log.read(self.cursor.get(), usize::MAX)).unwrap();
        self.cursor.set(self.cursor.get() + entries.len() as u64);
        entries
    }

    /// The entries for everything committed since the last call.
    #[track_caller]
    pub fn settled_entries(&self) -> Vec<Entry> {
        block_on(self.store.settle()).unwrap();
        let pages = std::iter::repeat_with(|| self.entries());
        pages.take_while(|page| !page.is_empty()).flatten().collect()
    }

    /// What a link would send now.
    #[track_caller]
    pub fn changes(&self) -> Vec<Object> {
        let entries = self.settled_entries();
        let object = |change: &store::log::Change| match &change.object {
            Some(object) => Object::clone(object),
            None => {
                objects(block_on(self.store.fetch(vec![change.id.clone()], 1)).unwrap()).remove(0)
            }
        };
        entries.iter().filter_map(Entry::to_replicate).map(object).collect()
    }

    #[track_caller]
    pub fn apply(&self, objects: Vec<Object>) -> Vec<Refused> {
        block_on(self.store.apply(&"peer".into(), objects)).unwrap()
    }

    #[track_caller]
    pub fn send_to(&self, peer: &Node) {
        assert_eq!(peer.apply(self.changes()), []);
    }

    /// Each sends what it had before it heard from the other.
    #[track_caller]
    pub fn exchange(&self, peer: &Node) {
        let theirs = peer.changes();
        self.send_to(peer);
        assert_eq!(self.apply(theirs), []);
    }

    #[track_caller]
    pub fn scan(&self) -> Vec<Object> {
        let pages = block_on(self.store.scan(None)).unwrap().pages;
        objects(block_on(pages.try_concat()).unwrap())
    }

    /// What `verify` compares.
    #[track_caller]
    pub fn digests(&self) -> BTreeMap<String, u64> {
        self.scan().iter().map(|object| (object.id.to_string(), object.digest())).collect()
    }

    #[track_caller]
    pub fn assert_same(&self, peer: &Node, table: &str) {
        assert_eq!(self.db.checksum(table), peer.db.checksum(table));
        assert_eq!(self.digests(), peer.digests());
    }

    pub fn losers(&self) -> Vec<String> {
        let conflicts = self.local.conflicts.shelf.after(0).map(|pair| pair.unwrap().1);
        conflicts
            .map(|conflict| String::from_utf8_lossy(&conflict.loser.content.value).into())
            .collect()
    }
}

fn objects(found: Vec<Found>) -> Vec<Object> {
    let object = |found| match found {
        Found::Object(object) => object,
        other => panic!("{other:?}"),
    };
    found.into_iter().map(object).collect()
}

/// The keys of the entries, with `+` between those that travel together, and `gap` for a gap.
pub fn story(entries: &[Entry]) -> String {
    let told = |entry: &Entry| match entry.change() {
        Some(change) => format!("{}{}", if change.joined { "+" } else { " " }, change.id.key),
        None => " gap".into(),
    };
    entries.iter().map(told).collect::<String>().trim().into()
}
