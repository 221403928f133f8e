//! `doctor`: checks, each with its mend.

mod links;
mod setup;
mod sites;

use std::sync::Arc;

use bytesize::ByteSize;
use futures_util::StreamExt;

pub use setup::check_setup;
use sites::{Profile, Route};

use super::{Reporter, SiteAnswer, survey::Survey};
use crate::{finding::Finding, store::Result};

impl Reporter {
    pub async fn diagnose(self: Arc<Self>) -> Vec<Finding> {
        let config = &self.daemon.local.config;
        let profiles = self.clone().survey(Survey::Profile).collect::<Vec<SiteAnswer<Profile>>>();
        let (mut findings, store, profiles) =
            tokio::join!(check_setup(config), self.check_store(), profiles);
        findings.extend(store);
        findings.push(self.check_disk());
        // Read after the survey, which has given a link that was still connecting its time.
        findings.extend(links::check(&self.status().await, &profiles));
        let profiles = profiles.into_iter().filter_map(|site| Some((site.site, site.answer?)));
        findings.extend(sites::compare(&config.cluster_name, &profiles.collect()));
        findings
    }

    /// What the other sites' doctors compare with their own.
    pub(super) async fn profile(&self) -> Result<Profile> {
        let (store, config) = (&self.daemon.store, &self.daemon.local.config);
        let mut hooks = Vec::new();
        for bucket in store.hooks().await? {
            let settings = store.settings(&bucket).await?;
            hooks.push((bucket, settings));
        }
        let sent_to = config.peers.iter().filter(|(_, peer)| peer.direction.sends());
        let routes =
            sent_to.map(|(to, peer)| Route { to: to.clone(), filter: peer.filter.clone() });
        Ok(Profile {
            hooks,
            routes: routes.collect(),
            max_object_bytes: config.limits.max_object.0,
        })
    }

    async fn check_store(&self) -> Vec<Finding> {
        if let Some(problem) = self.store_problem().await {
            return vec![failure("store", &problem, "see rabld's log and the store's own")];
        }
        let kind = self.daemon.local.config.store.kind();
        let mut findings = vec![Finding::ok("store", format!("the {kind} store works"))];
        findings.extend(self.daemon.store.diagnose().await);
        findings
    }

    fn check_disk(&self) -> Finding {
        let local = &self.daemon.local;
        let log_room = local.config.change_log.max_size.0.saturating_sub(self.log_bytes());
        let (reserve, path) = (local.config.limits.disk_reserve.0, local.disk.path().display());
        let mend = "free some space there, or move data_dir";
        match local.disk.free_bytes() {
            Err(error) => Finding::failure("disk", error.to_string(), mend),
            Ok(free) => {
                let detail = format!("{} is free under {path}", ByteSize(free));
                if free < reserve {
                    Finding::failure(
                        "disk",
                        format!("{detail}, less than limits.disk_reserve"),
                        mend,
                    )
                } else if free - reserve < log_room {
                    let detail =
                        format!("{detail}, and the change log may grow by {}", ByteSize(log_room));
                    Finding::warning(
                        "disk",
                        detail,
                        format!("{mend}, or lower change_log.max_size"),
                    )
                } else {
                    Finding::ok("disk", detail)
                }
            }
        }
    }
}

/// A failure from an error message, whose own mend follows its last semicolon if it has one.
pub fn failure(check: &str, message: &str, usual_mend: &str) -> Finding {
    let (detail, mend) = message.rsplit_once("; ").unwrap_or((message, usual_mend));
    Finding::failure(check, detail, mend)
}
