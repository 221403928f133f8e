//! Long reads, as streams of pages.

use std::future::ready;

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::tables::Tables;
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
    after(Vec::new(), Some(items), size)
}

/// The same for an iterator over the tables. Unless it ends in its first page, it takes a [moment](super::moments).
pub async fn of_one_moment<T: Send + 'static>(
    tables: &Tables,
    items: impl Iterator<Item = Result<T>> + Send + 'static,
    size: fn(&T) -> usize,
) -> Result<Pages<T>> {
    let (first, rest) = read_page(items, size).await?;
    let moment = rest.as_ref().map(|_| tables.moments.hold(&tables.objects)).transpose()?;
    let holding_it = move |_: &Result<T>| _ = &moment;
    Ok(after(first, rest.map(|rest| rest.inspect(holding_it)), size))
}

fn after<T: Send + 'static>(
    first: Vec<T>,
    rest: Option<impl Iterator<Item = Result<T>> + Send + 'static>,
    size: fn(&T) -> usize,
) -> Pages<T> {
    let later = stream::try_unfold(rest, move |rest| async move {
        let Some(items) = rest else { return Ok(None) };
        read_page(items, size).await.map(Some)
    });
    stream::iter([Ok(first)]).chain(later).try_filter(|page| ready(!page.is_empty())).boxed()
}

/// Gives the iterator back unless it has ended.
async fn read_page<T: Send + 'static, I: Iterator<Item = Result<T>> + Send + 'static>(
    mut items: I,
    size: fn(&T) -> usize,
) -> Result<(Vec<T>, Option<I>)> {
    blocking(move || {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES {
            let Some(item) = items.next().transpose()? else { return Ok((page, None)) };
            bytes += size(&item) + ITEM_BYTES;
            page.push(item);
        }
        Ok((page, Some(items)))
    })
    .await
}
