//! From a dump into a store.

use std::{collections::BTreeSet, future::ready};

use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;
use tokio_util::codec::FramedRead;

use super::format::{BucketInfo, DumpError, Reader, Record};
use crate::{
    config::Config,
    object::{Bucket, Site},
    store::{Result, Store, StoreError},
};

const MAX_NOTES: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    /// The site that was dumped, and the position in its log.
    pub site: Site,
    pub position: String,
    /// How many were merged in, and how many the store would not take.
    pub objects: u64,
    pub refused: u64,
    /// What is left for the operator to do.
    pub notes: Vec<String>,
}

impl Loaded {
    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        }
    }
}

/// Merges a dump in, as if a peer had sent it. So it undoes no later write, and is safe to repeat.
pub async fn load(
    config: &Config,
    store: &dyn Store,
    dump: impl AsyncRead + Unpin,
) -> Result<Loaded, DumpError> {
    let (mut records, mut loaded) = (FramedRead::new(dump, Reader::default()), Loaded::default());
    let configured = BTreeSet::from_iter(store.configured());
    while let Some(record) = records.try_next().await? {
        match record {
            Record::Header(header) if header.store != config.store.kind() => {
                return Err(DumpError::OtherStore {
                    dumped: header.store,
                    own: config.store.kind(),
                });
            }
            Record::Header(header) => {
                (loaded.site, loaded.position) = (header.site, header.position.to_string());
            }
            Record::Bucket(info) => {
                let is_own = loaded.site == config.cluster_name;
                match set_up(store, &info, is_own, configured.contains(&info.bucket)).await {
                    Err(StoreError::Refused(cause)) => {
                        loaded.note(format!("{}: {cause}", info.bucket))
                    }
                    other => other?,
                }
            }
            Record::Objects(objects) => {
                let count = objects.len();
                let refused = store.apply(&loaded.site, objects).await?;
                loaded.objects += (count - refused.len()) as u64;
                loaded.refused += refused.len() as u64;
                for refused in refused {
                    loaded.note(format!("{} was refused: {}", refused.object.id, refused.reason));
                }
            }
            Record::Ending(_) => {}
        }
    }
    Ok(loaded)
}

/// Only the site that was dumped takes its hooks. A bucket that is in use keeps its settings.
async fn set_up(
    store: &dyn Store,
    info: &BucketInfo,
    is_own: bool,
    is_configured: bool,
) -> Result<()> {
    let BucketInfo { bucket, hooked, settings } = info;
    // Peers may have begun to fill a bucket that is being restored.
    let (mut problems, mut is_restored) = (Vec::new(), is_own && !is_configured);
    if *hooked && !store.hooks().await?.contains(bucket) {
        if is_own {
            store.hook(bucket, &[]).await?;
            is_restored = true;
        } else {
            problems
                .push("it is not hooked here; to send this site's writes, run `rablctl add-hook`");
        }
    }
    if store.settings(bucket).await? != *settings {
        if is_restored || is_empty(store, bucket).await? {
            store.configure(bucket, settings).await?;
        }
        if store.settings(bucket).await? != *settings {
            problems.push("it keeps its settings, which differ from the dump's");
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(StoreError::Refused(problems.join("; "))) }
}

async fn is_empty(store: &dyn Store, bucket: &Bucket) -> Result<bool> {
    let pages = store.scan(Some(vec![bucket.clone()])).await?.pages;
    let first = pages.try_filter(|page| ready(!page.is_empty())).next().await;
    Ok(first.transpose()?.is_none())
}
