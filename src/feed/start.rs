//! Where a reader starts, and whether the log can still serve it from there.

use std::str::FromStr;

use super::FeedError;
use crate::{
    object::{History, Position},
    store::ChangeLog,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    /// The log's first entry. It fails once that has gone.
    Beginning,
    /// Whatever the log still holds.
    Oldest,
    After(Position),
    /// The store's contents, and then the changes that follow them.
    Snapshot,
}

impl FromStr for Start {
    type Err = FeedError;

    fn from_str(text: &str) -> Result<Self, FeedError> {
        match text {
            "now" => Ok(Self::Now),
            "0" => Ok(Self::Beginning),
            "oldest" => Ok(Self::Oldest),
            _ => text.parse().map(Self::After).map_err(|bad| {
                FeedError::BadRequest(format!("{bad}, or one of `0`, `oldest` and `now`"))
            }),
        }
    }
}

impl Start {
    /// The offset to read after. A snapshot's own is known only later, and is no lower.
    pub(super) fn offset(self, log: &ChangeLog) -> Result<u64, FeedError> {
        let (floor, head) = (log.extent().floor.offset, log.extent().head.offset);
        let offset = match self {
            Self::Now | Self::Snapshot => head,
            Self::Beginning => 0,
            Self::Oldest => floor,
            Self::After(position) if position.log != log.history().log => {
                return Err(gone(
                    "is from another change log: another daemon's, or one that was wiped",
                ));
            }
            Self::After(position)
                if !log.history().contains(position) || position.offset > head =>
            {
                return Err(gone("is not in this change log's past, as happens after a restore"));
            }
            Self::After(position) => position.offset,
        };
        if offset < floor { Err(trimmed(offset, floor)) } else { Ok(offset) }
    }
}

pub(super) fn trimmed(offset: u64, floor: u64) -> FeedError {
    let lost = floor.saturating_sub(offset);
    gone(&format!("is gone: the change log no longer retains the {lost} entries after it"))
}

fn gone(cause: &str) -> FeedError {
    FeedError::Gone(format!("the position {cause}"))
}

/// Names an offset by the epoch that wrote it, so that an event keeps its position across restarts.
pub(super) fn position(history: &History, offset: u64) -> Position {
    let writer = history.epochs.partition_point(|epoch| epoch.start < offset).saturating_sub(1);
    let epoch = history.epochs.get(writer).map_or(0, |epoch| epoch.id);
    Position { log: history.log, epoch, offset }
}
