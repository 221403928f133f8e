//! The suite that every store passes, on the first node of the first cluster.

use std::sync::Arc;

use rabl::{
    config::Config,
    object::Bucket,
    store::{self, Local, Store},
};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    clusters::{Description, Node, create_type, unique},
    suite::Fixture,
};

pub struct Riak {
    store: Arc<dyn Store>,
    local: Local,
    folder: TempDir,
}

impl Riak {
    pub async fn unhook_all(node: &Node) {
        let riak = Self::at(node, TempDir::new().unwrap()).await;
        for bucket in riak.store.hooks().await.unwrap() {
            riak.store.unhook(&bucket).await.unwrap();
        }
        riak.store.close().await;
    }

    async fn at(Node { dir, .. }: &Node, folder: TempDir) -> Self {
        let text = format!("cluster_name = 'london'\n[store]\nkind = 'riak'\ndir = {dir:?}");
        let config = Config::parse(&text, &folder.path().join("rabl.toml")).unwrap();
        let local = Local::open(config.into()).unwrap();
        Self { store: store::open(&local).await.unwrap().store, local, folder }
    }
}

impl Fixture for Riak {
    const EXACT_OBJECTS: bool = false;
    const QUIET_DUPLICATES: bool = false;

    async fn open() -> Self {
        Self::at(&Description::load().london[0], TempDir::new().unwrap()).await
    }

    async fn reopen(self) -> Self {
        self.store.close().await;
        drop((self.store, self.local));
        Self::at(&Description::load().london[0], self.folder).await
    }

    fn local(&self) -> &Local {
        &self.local
    }

    fn store(&self) -> &dyn Store {
        &*self.store
    }

    async fn bucket(&self, name: &str) -> Bucket {
        Bucket::untyped(name)
    }

    async fn sibling_bucket(&self, name: &str) -> Option<Bucket> {
        let kind = unique("type");
        let bucket = Bucket::new(&kind, name);
        store::blocking(move || {
            create_type(&Description::load().london, &kind, json!({"allow_mult": true}))
        })
        .await;
        Some(bucket)
    }
}

conformance_tests!(
    #[ignore = "needs Riak"]
    Riak
);
