//! What the change log records.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::object::{Bucket, Object, ObjectId, Site};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// When it was committed here, by this site's clock.
    pub time_us: u64,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Change(Change),
    /// This bucket, or any, holds changes that the log does not name. Only a sync finds them.
    Gap(Option<Bucket>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub id: ObjectId,
    /// The peer it came from; `None` for a local write.
    pub origin: Option<Site>,
    /// Set by the hook. An applied object never has it, so nothing echoes.
    pub replicate: bool,
    /// The object's [`Object::size`].
    pub size: u32,
    /// It was committed with the entry before it, and must be applied with it.
    pub joined: bool,
    /// The object as this change left it. A reader that finds none fetches the current one.
    #[serde(skip)]
    pub object: Option<Arc<Object>>,
}

/// Whether the objects attached to entries are written with them, or only cached for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Keys,
    Objects,
}

impl Change {
    /// A local write. `hooked` says whether its bucket replicates.
    pub fn local(object: Arc<Object>, hooked: bool) -> Self {
        let size = u32::try_from(object.size()).unwrap_or(u32::MAX);
        Self {
            id: object.id.clone(),
            origin: None,
            replicate: hooked,
            size,
            joined: false,
            object: Some(object),
        }
    }

    pub fn applied(object: Arc<Object>, origin: &Site) -> Self {
        Self { origin: Some(origin.clone()), ..Self::local(object, false) }
    }

    pub fn at(self, time_us: u64) -> Entry {
        Entry { time_us, event: Event::Change(self) }
    }
}

impl Entry {
    pub fn change(&self) -> Option<&Change> {
        match &self.event {
            Event::Change(change) => Some(change),
            Event::Gap(_) => None,
        }
    }

    /// The change, if peers are to get it.
    pub fn to_replicate(&self) -> Option<&Change> {
        self.change().filter(|change| change.replicate)
    }

    pub fn is_joined(&self) -> bool {
        self.change().is_some_and(|change| change.joined)
    }

    pub fn size(&self) -> usize {
        self.change().map_or(0, |change| change.size as usize)
    }

    pub(super) fn concerns_peers(&self) -> bool {
        self.change().is_none_or(|change| change.replicate)
    }
}
