//! An object as a client sees it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{
    large::{Reader, Reference},
    pages::in_pages,
};
use crate::{
    object::{Name, Object, Sibling},
    store::Result,
};

pub struct View {
    /// Read a sibling's metadata and value through the view: a large value is not in here.
    pub object: Arc<Object>,
    pub(super) allow_mult: bool,
    pub(super) reader: Option<Reader>,
}

pub enum Value {
    Whole(Bytes),
    /// It ends with an error at the first piece that is damaged.
    Pieces {
        bytes: usize,
        pieces: BoxStream<'static, Result<Bytes>>,
    },
}

impl View {
    /// The winner, or all siblings with any tombstones among them. Empty if none is a value.
    pub fn shown(&self) -> &[Sibling] {
        shown(&self.object, self.allow_mult)
    }

    pub fn meta<'a>(
        &self,
        sibling: &'a Sibling,
    ) -> impl Iterator<Item = &'a (Name, Name)> + use<'a> {
        let meta = sibling.content.meta.iter();
        meta.filter(|(name, _)| !name.is_empty())
    }

    pub fn value(&self, sibling: &Sibling) -> Value {
        match Reference::of(&sibling.content).zip(self.reader.as_ref()) {
            None => Value::Whole(sibling.content.value.clone()),
            Some((reference, reader)) => Value::Pieces {
                bytes: reference.bytes,
                pieces: in_pages(reader.pieces(&self.object.id, reference), Bytes::len)
                    .map_ok(|page| stream::iter(page).map(Ok))
                    .try_flatten()
                    .boxed(),
            },
        }
    }
}

/// For an object whose expired values have been turned into tombstones.
pub(super) fn shown(object: &Object, allow_mult: bool) -> &[Sibling] {
    let siblings = &object.siblings[..];
    let shown = if allow_mult { siblings } else { &siblings[siblings.len().saturating_sub(1)..] };
    if shown.iter().all(|sibling| sibling.deleted) { &[] } else { shown }
}
