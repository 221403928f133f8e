//! An embedded store in a folder of its own.

use std::sync::Arc;

use rabl::{
    config::Config,
    store::{self, Local, Store, embedded::Embedded},
};
use tempfile::TempDir;

pub struct Opened {
    pub store: Arc<Embedded>,
    pub local: Local,
    pub folder: TempDir,
}

impl Opened {
    /// `settings` are added to the config file.
    pub async fn with(settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let text = format!("cluster_name = 'london'\n{settings}");
        let config = Config::parse(&text, &folder.path().join("rabl.toml")).unwrap();
        Self::at(Arc::new(config), folder).await
    }

    /// Closes the data directory, runs `meanwhile`, and opens it again.
    pub async fn restart(self, meanwhile: impl FnOnce(&TempDir)) -> Self {
        self.store.close().await;
        let config = self.local.config.clone();
        drop((self.store, self.local));
        meanwhile(&self.folder);
        Self::at(config, self.folder).await
    }

    async fn at(config: Arc<Config>, folder: TempDir) -> Self {
        let local = Local::open(config).unwrap();
        Self { store: store::open(&local).await.unwrap().embedded.unwrap(), local, folder }
    }
}
