//! Long reads, as streams of pages.

use futures_util::{StreamExt, stream, stream::BoxStream};

use crate::store::{Result, blocking};

const PAGE_BYTES: usize = 1 << 20;
/// What an item costs in memory beside its bytes.
const ITEM_BYTES: usize = 128;

pub type Pages<T> = BoxStream<'static, Result<Vec<T>>>;

/// Runs a blocking iterator off the async threads, no faster than its pages are taken.
pub fn in_pages<T: Send + 'static>(
    items: impl Iterator<Item = Result<T>> + Send + 'static,
    size: fn(&T) -> usize,
) -> Pages<T> {
    let next_page = move |mut items: std::iter::Fuse<_>| {
        blocking(move || {
            let (mut page, mut bytes) = (Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(item) = items.next()
            {
                let item: T = item?;
                bytes += size(&item) + ITEM_BYTES;
                page.push(item);
            }
            Ok((!page.is_empty()).then_some((page, items)))
        })
    };
    stream::try_unfold(items.fuse(), next_page).boxed()
}
