//! Places in a change log.
//!
//! An offset alone cannot be trusted: a site restored to offset 200 that writes on to 500 has a
//! different entry 400 than it once had. So each start opens an epoch, a position names its epoch,
//! and the log's history says how far each epoch went.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Just after the log's `offset`th entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub log: u64,
    pub epoch: u64,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub id: u64,
    /// The offset at which the epoch before it ended.
    pub start: u64,
}

/// A log's epochs, oldest first. The last is still open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub log: u64,
    pub epochs: Vec<Epoch>,
}

impl History {
    /// The position of `offset` as seen from the open epoch, which holds all that came before it.
    pub fn position(&self, offset: u64) -> Position {
        Position { log: self.log, epoch: self.epochs.last().map_or(0, |epoch| epoch.id), offset }
    }

    /// Whether everything up to `position` is part of this log's past. After a restore it is not.
    pub fn contains(&self, position: Position) -> bool {
        let index = self.epochs.iter().position(|epoch| epoch.id == position.epoch);
        self.log == position.log
            && index.is_some_and(|index| {
                self.epochs.get(index + 1).is_none_or(|next| position.offset <= next.start)
            })
    }

    /// The same history with at most the `count` latest epochs.
    pub fn latest(&self, count: usize) -> Self {
        Self {
            log: self.log,
            epochs: self.epochs[self.epochs.len().saturating_sub(count)..].to_vec(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{}", self.log, self.epoch, self.offset)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a position: give one as `tail` or `dump` printed it")]
pub struct BadPosition(String);

impl FromStr for Position {
    type Err = BadPosition;

    fn from_str(token: &str) -> Result<Self, BadPosition> {
        let mut parts = token.splitn(3, '-');
        let mut next = |radix| {
            let number = parts.next().and_then(|part| u64::from_str_radix(part, radix).ok());
            number.ok_or_else(|| BadPosition(token.to_owned()))
        };
        Ok(Self { log: next(16)?, epoch: next(16)?, offset: next(10)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restored_log_disowns_what_it_lost() {
        let before = History { log: 7, epochs: vec![Epoch { id: 1, start: 0 }] };
        let mut restored = before.clone();
        restored.epochs.push(Epoch { id: 2, start: 200 });
        assert!(restored.contains(before.position(200)));
        assert!(!restored.contains(before.position(400)));
        assert!(restored.contains(restored.position(400)));
        assert!(!History { log: 8, ..before.clone() }.contains(before.position(0)));
    }

    #[test]
    fn a_position_prints_as_one_token() {
        let position = Position { log: u64::MAX, epoch: 10, offset: 42 };
        assert_eq!(position.to_string().parse::<Position>().unwrap(), position);
        assert!("42".parse::<Position>().is_err());
    }
}
