//! Choosing the next parcel from a page of the log.

use std::collections::{HashMap, hash_map::Entry};

use super::Lane;
use crate::object::ObjectId;

/// A log entry, as far as the choice depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// `None` if it is not for this peer.
    pub id: Option<&'a ObjectId>,
    pub size: usize,
    /// It must be applied together with the entry before it.
    pub joined: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Selection {
    pub lane: Lane,
    /// How many of the page's first entries the parcel accounts for.
    pub entries: usize,
    /// Which of those to send: the last for each key, so that a hot key goes once. They are in the
    /// order of each key's first entry.
    pub picked: Vec<usize>,
}

/// Takes whole transactions until `max_bytes` are picked. One that is larger goes alone: as
/// bulk if it is a single object, and otherwise in turn, since a change that overtook it could
/// show part of it.
pub fn select(page: &[Candidate], max_bytes: usize) -> Selection {
    let mut selection = Selection { lane: Lane::Live, entries: 0, picked: Vec::new() };
    let mut slots: HashMap<u64, usize> = HashMap::with_capacity(page.len().min(1024));
    let mut bytes = 0;
    for transaction in page.chunk_by(|_, next| next.joined) {
        let size: usize =
            transaction.iter().filter(|entry| entry.id.is_some()).map(|entry| entry.size).sum();
        let overflows = bytes + size > max_bytes;
        if overflows && selection.entries > 0 {
            break;
        }
        for (index, entry) in (selection.entries..).zip(transaction) {
            let Some(id) = entry.id else { continue };
            match slots.entry(id.digest()) {
                Entry::Occupied(slot) if page[selection.picked[*slot.get()]].id == entry.id => {
                    let earlier = std::mem::replace(&mut selection.picked[*slot.get()], index);
                    bytes -= page[earlier].size;
                }
                slot => {
                    slot.insert_entry(selection.picked.len());
                    selection.picked.push(index);
                }
            }
            bytes += entry.size;
        }
        selection.entries += transaction.len();
        if overflows {
            if transaction.len() == 1 {
                selection.lane = Lane::Bulk;
            }
            break;
        }
    }
    selection
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Bucket;

    /// Entries are (key, size, joined); an empty key is not for the peer.
    fn choose(entries: &[(&str, usize, bool)]) -> (Lane, usize, Vec<usize>) {
        let ids: Vec<_> = entries.iter().map(|(key, ..)| Bucket::untyped("b").key(key)).collect();
        let page = entries.iter().zip(&ids).map(|(&(key, size, joined), id)| Candidate {
            id: (!key.is_empty()).then_some(id),
            size,
            joined,
        });
        let Selection { lane, entries, picked } = select(&page.collect::<Vec<_>>(), 100);
        (lane, entries, picked)
    }

    #[test]
    fn a_hot_key_goes_once_and_others_entries_cost_nothing() {
        let page = [
            ("hot", 40, false),
            ("", 900, false),
            ("hot", 40, false),
            ("cold", 10, false),
            ("hot", 40, false),
        ];
        assert_eq!(choose(&page), (Lane::Live, 5, vec![4, 3]));
    }

    #[test]
    fn a_transaction_is_never_cut() {
        let page = [("a", 50, false), ("b", 40, false), ("c", 70, true), ("d", 1, false)];
        assert_eq!(choose(&page), (Lane::Live, 1, vec![0]));
        assert_eq!(choose(&page[1..]), (Lane::Live, 2, vec![0, 1]));
        assert_eq!(choose(&[("large", 101, false), ("a", 1, false)]), (Lane::Bulk, 1, vec![0]));
    }
}
