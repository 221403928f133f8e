//! Loading a dump. Its objects fire no hook, so only a sync takes them to the peers.

use tokio::io::AsyncRead;

use super::Daemon;
use crate::{
    dump::{self, DumpError, Loaded},
    store::{Result, blocking},
};

/// The record that is true from a load's start until the peers are owed their syncs.
const LOADING: &str = "loading";

impl Daemon {
    pub async fn load(&self, dump: impl AsyncRead + Unpin) -> Result<Loaded, DumpError> {
        let (_turn, disk) = (self.loading.lock().await, self.local.disk.clone());
        blocking(move || disk.save(LOADING, &true)).await?;
        let loaded = dump::load(&self.local.config, &*self.store, dump).await;
        self.pass_on_load().await?;
        loaded
    }

    /// Also called at start, for a load that the last stop cut short.
    pub(super) async fn pass_on_load(&self) -> Result<()> {
        let disk = self.local.disk.clone();
        if blocking(move || disk.load(LOADING)).await? == Some(true) {
            for peer in self.peers.values() {
                peer.owe("a dump was loaded").await?;
            }
            let disk = self.local.disk.clone();
            blocking(move || disk.save_lazily(LOADING, &false)).await?;
        }
        Ok(())
    }
}
