//! What the daemon tells operators: how it stands, when it will catch up, and what to mend.

mod count;
pub mod doctor;
mod forecast;
mod gauges;
mod stats;
mod status;
mod summary;
mod survey;
mod trend;
mod version;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;

pub use count::Count;
pub use forecast::{Forecast, Outlook};
pub use stats::{Distribution, Figures, Stats};
pub use status::{Link, Status};
pub use summary::{Heard, PastCount};
pub use survey::SiteAnswer;
pub use trend::{Point, Recent};
pub use version::Version;

use crate::{daemon::Daemon, object::Site};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const STORE_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Reporter {
    pub daemon: Arc<Daemon>,
    trends: Mutex<BTreeMap<Site, trend::Trend>>,
    /// `None` until the first check. Kept, so that anyone's `/health` costs the store nothing.
    store_health: watch::Sender<Option<Result<(), String>>>,
    counter: count::Counter,
}

impl Reporter {
    /// Starts watching the links and the store, and answering the peers' questions.
    pub fn start(daemon: Arc<Daemon>) -> Arc<Self> {
        let reporter = Arc::new(Self {
            daemon: daemon.clone(),
            trends: Mutex::default(),
            store_health: watch::Sender::new(None),
            counter: count::Counter::default(),
        });
        reporter.answer_surveys();
        let (for_links, for_store) = (reporter.clone(), reporter.clone());
        daemon.tasks.supervise("link sampler", move || for_links.clone().watch_links());
        daemon.tasks.supervise("store check", move || for_store.clone().watch_store());
        reporter
    }

    /// Each link's last few minutes, a point a second.
    pub fn history(&self) -> BTreeMap<Site, Vec<Point>> {
        self.trends.lock().iter().map(|(name, trend)| (name.clone(), trend.history())).collect()
    }

    async fn watch_links(self: Arc<Self>) {
        loop {
            let readings = self.read_links().await;
            for reading in &readings {
                let mut trends = self.trends.lock();
                trends.entry(reading.status.name.clone()).or_default().observe(reading);
            }
            self.publish_summaries(&readings);
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    async fn watch_store(self: Arc<Self>) {
        loop {
            let checked =
                tokio::time::timeout(STORE_CHECK_TIMEOUT, self.daemon.store.health()).await;
            self.store_health.send_replace(Some(match checked {
                Ok(health) => health.map_err(|error| error.to_string()),
                Err(_) => Err(format!("the store has not answered for {STORE_CHECK_TIMEOUT:?}")),
            }));
            tokio::time::sleep(STORE_CHECK_INTERVAL).await;
        }
    }

    fn log_bytes(&self) -> u64 {
        let extent = self.daemon.local.log.extent();
        extent.head.stored_bytes.saturating_sub(extent.floor.stored_bytes)
    }

    async fn store_problem(&self) -> Option<String> {
        let mut health = self.store_health.subscribe();
        let checked = health.wait_for(Option::is_some).await.ok()?;
        checked.clone()?.err()
    }
}
