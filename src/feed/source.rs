//! What the feed reads from, and how a stored object becomes what a client would see of it.

use std::{collections::HashMap, sync::Arc};

use super::event::{Event, Gap, State};
use crate::{
    clock::now_us,
    object::{Bucket, Content, Object, Site},
    store::{ChangeLog, Found, Result, Store, log::Change},
};

#[derive(Clone)]
pub(super) struct Source {
    pub site: Site,
    pub log: Arc<ChangeLog>,
    pub store: Arc<dyn Store>,
}

/// Lives for one batch, in which it asks the store about each bucket at most once.
pub(super) struct Views<'a> {
    source: &'a Source,
    shows_siblings: HashMap<Bucket, bool>,
}

impl Source {
    pub fn views(&self) -> Views<'_> {
        Views { source: self, shows_siblings: HashMap::new() }
    }

    pub async fn snapshot_events(&self, page: Vec<Found>) -> Result<Vec<Event>> {
        let (mut views, mut events) = (self.views(), Vec::with_capacity(page.len()));
        for found in page {
            match found {
                Found::Object(object) => {
                    events.push(Event::Snapshot(views.of(&object, now_us()).await?));
                }
                Found::Damaged(id) => events.push(Event::Gap(Gap::damaged(id, None))),
                Found::Missing => {}
            }
        }
        Ok(events)
    }
}

impl Views<'_> {
    /// The state that a change led to. Without an object, the store has forgotten a deleted key.
    pub async fn after(
        &mut self,
        change: &Change,
        logged_us: u64,
        object: Option<&Object>,
    ) -> Result<State> {
        let mut state = match object {
            // A later expiry is a change of its own.
            Some(object) => self.of(object, logged_us).await?,
            None => State {
                id: change.id.clone(),
                origin: None,
                time_us: logged_us,
                values: Vec::new(),
            },
        };
        state
            .origin
            .get_or_insert_with(|| change.origin.as_ref().unwrap_or(&self.source.site).clone());
        Ok(state)
    }

    async fn of(&mut self, object: &Object, at_us: u64) -> Result<State> {
        let Object { id, siblings, .. } = object;
        let all = siblings.len() > 1 && self.shows_siblings(&id.bucket).await?;
        let shown = siblings.iter().rev().take(if all { siblings.len() } else { 1 });
        let live = shown.filter(|sibling| sibling.is_live(at_us));
        let latest = live.clone().next().or(siblings.last());
        let values = live.map(|sibling| Content {
            content_type: sibling.content.content_type.clone(),
            meta: self.source.store.metadata(&sibling.content),
            value: sibling.content.value.clone(),
        });
        Ok(State {
            id: id.clone(),
            origin: latest.map(|sibling| sibling.origin.clone()).filter(|site| !site.is_empty()),
            time_us: latest.map_or(at_us, |sibling| sibling.time_us),
            values: values.collect(),
        })
    }

    async fn shows_siblings(&mut self, bucket: &Bucket) -> Result<bool> {
        if !self.shows_siblings.contains_key(bucket) {
            let settings = self.source.store.settings(bucket).await?;
            let shows = settings.get("allow_mult").is_some_and(|allowed| allowed == "true");
            self.shows_siblings.insert(bucket.clone(), shows);
        }
        Ok(self.shows_siblings[bucket])
    }
}
