//! The change feed: every change to this site's store, for systems other than its peers.
//!
//! Each consumer is a [`reader`], one more cursor on the change log. A [`tail`] streams one to a
//! client, which keeps its own place. A [`target`] drives one into a broker or a file, and keeps
//! its place in the data directory. Writers never wait for either.

mod crowd;
pub mod event;
mod filter;
mod reader;
mod source;
mod start;
mod tail;
mod target;

use std::{collections::BTreeMap, sync::Arc};

use crowd::Crowd;
pub use filter::{BadFilter, Filter};
pub use reader::Selection;
use source::Source;
pub use start::Start;
pub use tail::{Framing, Tail, TailRequest};
use target::{Plan, Target};
pub use target::{TargetState, TargetStatus};

use crate::{
    config::Config,
    object::Site,
    store::{self, Local, Store, StoreError, blocking},
    tasks::Tasks,
};

pub struct Feed {
    source: Source,
    crowd: Arc<Crowd>,
    targets: BTreeMap<Site, Arc<Target>>,
    tasks: Tasks,
}

#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error("{0}")]
    BadRequest(String),
    /// The changes after a position cannot be had.
    #[error("{0}")]
    Gone(String),
    #[error("{0}")]
    Unavailable(String),
}

impl FeedError {
    /// The message for a tail's client. A target mends a lost position by itself.
    pub fn with_mend(&self) -> String {
        match self {
            Self::Gone(cause) => format!(
                "{cause}; start again from a snapshot (`--snapshot`), or accept the gap (`--since oldest`)"
            ),
            other => other.to_string(),
        }
    }
}

impl From<StoreError> for FeedError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Trimmed { offset, floor } => start::trimmed(offset, floor),
            StoreError::Refused(reason) => Self::BadRequest(reason),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// Refuses targets that could never work, such as one with a bad filter. Blocks.
pub fn check(config: &Config) -> anyhow::Result<()> {
    Plan::all(config).map(drop)
}

impl Feed {
    pub async fn start(
        local: &Local,
        store: &Arc<dyn Store>,
        tasks: &Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let site = local.config.cluster_name.clone();
        let source = Source { site, log: local.log.clone(), store: store.clone() };
        let (config, mut targets) = (local.config.clone(), BTreeMap::new());
        for plan in blocking(move || Plan::all(&config)).await? {
            let name = plan.name.clone();
            targets.insert(name, Target::start(plan, &source, &local.disk, tasks).await?);
        }
        let crowd = Arc::new(Crowd::new(local.log.clone()));
        Ok(Arc::new(Self { source, crowd, targets, tasks: tasks.clone() }))
    }

    pub fn targets(&self) -> Vec<TargetStatus> {
        self.targets.values().map(|target| target.status()).collect()
    }

    pub fn has_target(&self, name: &str) -> bool {
        self.targets.contains_key(name)
    }

    /// Stops or starts a target durably, and returns once that is in effect.
    pub async fn set_paused(&self, name: &str, paused: bool) -> store::Result<()> {
        let unknown = || StoreError::Refused(format!("there is no target named {name:?}"));
        self.targets.get(name).ok_or_else(unknown)?.set_paused(paused).await
    }
}
