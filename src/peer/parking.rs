//! Setting aside what cannot be applied or sent, and trying it again.

use std::collections::HashMap;

use super::Peer;
use crate::{
    clock::now_us,
    object::{Object, ObjectId},
    store::{Parked, ParkedItem, Result, blocking},
};

impl Peer {
    /// Says how many of the items were not parked already.
    pub(super) async fn park(&self, items: Vec<ParkedItem>) -> Result<u64> {
        let Some(item) = items.last() else { return Ok(0) };
        let problem = format!("parked {item}");
        tracing::warn!(peer = %self.name, "{problem}");
        self.update(|state| match item {
            ParkedItem::Unsent(_) => state.last_send_error = Some(problem),
            _ => state.last_receive_error = Some(problem),
        });
        let parked = |item| Parked { peer: self.name.clone(), time_us: now_us(), item };
        let (parking, parked) =
            (self.local.parking.clone(), items.into_iter().map(parked).collect());
        blocking(move || parking.park(parked)).await
    }

    /// Records durably that these objects were damaged when they were due to the peer. A sync may
    /// bring back a copy, but nothing shows whether that is the latest, so `wait` fails until an
    /// operator has discarded the records.
    pub async fn park_unsent(&self, ids: Vec<ObjectId>) -> Result<()> {
        self.park(ids.into_iter().map(ParkedItem::Unsent).collect()).await.map(drop)
    }

    /// Tries parked items again, in one commit, and returns those that stay, with their reasons.
    pub async fn retry_all(&self, items: Vec<(u64, Parked)>) -> Result<Vec<(u64, String)>> {
        let (mut staying, mut tried, mut objects) = (Vec::new(), Vec::new(), Vec::new());
        for (number, parked) in items {
            match self.objects_of(parked.item) {
                Ok(own) => {
                    let ids: Vec<_> = own.iter().map(|object| object.id.clone()).collect();
                    tried.push((number, ids));
                    objects.extend(own);
                }
                Err(reason) => staying.push((number, reason)),
            }
        }
        let count = objects.len();
        let refused =
            if count == 0 { Vec::new() } else { self.store.apply(&self.name, objects).await? };
        self.meters.consume.add((count - refused.len()) as u64);
        let reasons: HashMap<_, _> =
            refused.iter().map(|refused| (&refused.object.id, &refused.reason)).collect();
        let mut done = Vec::new();
        for (number, ids) in tried {
            match ids.iter().find_map(|id| reasons.get(id)) {
                Some(&reason) => staying.push((number, reason.clone())),
                None => done.push(number),
            }
        }
        let parking = self.local.parking.clone();
        blocking(move || parking.discard(&done)).await?;
        Ok(staying)
    }

    /// Tries the objects that wait for an operator, a page at a time, and goes on while any get in.
    pub(super) async fn retry_waiting(&self, after: &mut u64) -> Result<()> {
        loop {
            let (parking, start) = (self.local.parking.clone(), *after);
            let mut items = blocking(move || parking.page(start)).await?;
            // A page that holds every item, or none, is followed by the first.
            let is_part = (items.len() as u64) < self.local.parking.shelf.counts().held;
            *after = items.last().filter(|_| is_part).map_or(0, |(number, _)| *number);
            items.retain(|(_, parked)| parked.item.is_waiting() && parked.peer == self.name);
            let tried = items.len();
            if self.retry_all(items).await?.len() == tried {
                return Ok(());
            }
        }
    }

    /// A message that holds no whole parcel yields nothing: its sender repeats what has no receipt.
    fn objects_of(&self, item: ParkedItem) -> Result<Vec<Object>, String> {
        match item {
            ParkedItem::Object(refused) => Ok(vec![refused.object]),
            ParkedItem::Message { bytes, .. } => {
                let parcel = self.unpack(bytes).contents?.parcel;
                Ok(parcel.map(|parcel| parcel.objects).unwrap_or_default())
            }
            ParkedItem::Oversize { .. } | ParkedItem::Unsent(_) => Err(item.reason().into()),
        }
    }
}
