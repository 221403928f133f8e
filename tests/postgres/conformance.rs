//! The suite that every store passes.

use std::sync::OnceLock;

use rabl::{
    object::{Bucket, Content},
    store::{Local, Store},
};
use tokio::task::block_in_place;

use crate::{
    node::{Node, table},
    suite::Fixture,
};

/// What the store says of a row of these tables, apart from its value.
static DESCRIPTION: OnceLock<Content> = OnceLock::new();

impl Fixture for Node {
    const BINARY_KEYS: bool = false;

    async fn open() -> Self {
        let node = block_in_place(|| Node::new("london", "", ""));
        if DESCRIPTION.get().is_none() {
            let id = node.bucket("sample").await.key("k");
            let row = Content { value: "{}".into(), ..Content::default() };
            node.store.put(id.clone(), Some(row)).await.unwrap();
            let _ = DESCRIPTION.set(node.store.get(id).await.unwrap().remove(0).content);
        }
        node
    }

    async fn reopen(self) -> Self {
        block_in_place(|| self.restart())
    }

    fn local(&self) -> &Local {
        &self.local
    }

    fn store(&self) -> &dyn Store {
        &*self.store
    }

    async fn bucket(&self, name: &str) -> Bucket {
        let sql = format!(
            "CREATE TABLE {name} (key text PRIMARY KEY, text text);
             GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON {name} TO {}",
            self.db.role
        );
        block_in_place(|| self.db.run(&sql));
        table(name)
    }

    async fn sibling_bucket(&self, _name: &str) -> Option<Bucket> {
        None
    }

    fn content(key: &[u8], text: &str) -> Content {
        let row = serde_json::json!({ "key": str::from_utf8(key).unwrap(), "text": text });
        Content { value: row.to_string().into(), ..DESCRIPTION.get().unwrap().clone() }
    }
}

conformance_tests!(Node);
