//! The embedded store: the suite that every store passes, and what is its alone.

mod embedded;
mod fixture;
#[macro_use]
mod suite;

use rabl::{
    object::Bucket,
    store::{Local, Store},
};

use fixture::Opened;

impl suite::Fixture for Opened {
    async fn open() -> Self {
        Self::with("").await
    }

    async fn reopen(self) -> Self {
        self.restart(|_| ()).await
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
        Some(Bucket::new("typed", name))
    }
}

conformance_tests!(Opened);
