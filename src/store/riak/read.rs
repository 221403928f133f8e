//! Reading many objects, a bounded amount at a time.

use std::{pin::pin, sync::Arc};

use futures_util::{Stream, TryStreamExt};

use super::node::Node;
use crate::{
    object::{Bucket, ObjectId},
    store::{Found, Result},
};

const PAGE_BYTES: usize = 1 << 20;

/// How many keys to ask for next. Sizes are unknown until read, so it goes by the last answer.
struct Stride(usize);

impl Stride {
    const FIRST: Self = Self(8);
    const MOST: usize = 256;

    fn take<'a, T>(&self, items: &mut &'a [T]) -> &'a [T] {
        items.split_off(..self.0.min(items.len())).unwrap_or_default()
    }

    fn learn(&mut self, found: &[Found]) -> usize {
        let size = |found: &Found| {
            if let Found::Object(object) = found { object.size() } else { 0 }
        };
        let bytes: usize = found.iter().map(size).sum();
        self.0 = (found.len() * PAGE_BYTES / bytes.max(1)).clamp(1, Self::MOST.min(self.0 * 4));
        bytes
    }
}

pub async fn fetch(node: &Node, ids: &[ObjectId], max_bytes: usize) -> Result<Vec<Found>> {
    let (mut all, mut bytes, mut stride) = (Vec::new(), 0, Stride::FIRST);
    let runs: Vec<&[ObjectId]> = ids.chunk_by(|a, b| a.bucket == b.bucket).collect();
    for mut run in runs {
        while let ids @ [first, ..] = stride.take(&mut run) {
            let keys: Vec<_> = ids.iter().map(|id| &id.key).collect();
            let found = node.read(&first.bucket, &keys).await?;
            bytes += stride.learn(&found);
            all.extend(found);
            if bytes >= max_bytes {
                return Ok(all);
            }
        }
    }
    Ok(all)
}

pub fn scan(node: Arc<Node>, buckets: Vec<Bucket>) -> impl Stream<Item = Result<Vec<Found>>> {
    async_stream::try_stream! {
        for bucket in buckets {
            if node.props(&bucket).await?.missing_type(&bucket).is_some() {
                continue;
            }
            let mut stride = Stride::FIRST;
            let listing = node.keys(&bucket).await?;
            let mut listing = pin!(listing);
            while let Some(listed) = listing.try_next().await? {
                let mut listed = &listed[..];
                while !listed.is_empty() {
                    let mut found = node.read(&bucket, stride.take(&mut listed)).await?;
                    stride.learn(&found);
                    found.retain(|found| *found != Found::Missing);
                    yield found;
                }
            }
        }
    }
}
