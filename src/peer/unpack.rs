//! Reading a message from the link's queue, as far as that needs nothing but the message.

use bytes::Bytes;

use super::Peer;
use crate::{
    object::Object,
    wire::{Body, Envelope, Message, Parcel, Piece, Transmission, decompress},
};

pub(super) struct Unpacked {
    /// As it came, to be parked if need be.
    pub message: Bytes,
    pub contents: Result<Contents, String>,
}

pub(super) struct Contents {
    pub envelope: Envelope,
    pub transmission: Transmission,
    /// The piece's bytes, if it is one of several.
    pub plain: Bytes,
    /// The parcel, if it came in one piece.
    pub parcel: Option<Parcel>,
}

impl Unpacked {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let contents = self.contents.as_ref().ok();
        let objects =
            contents.and_then(|contents| contents.parcel.as_ref()).map(|parcel| &parcel.objects);
        let object_bytes: usize =
            objects.into_iter().flatten().map(|object| object.size() + size_of::<Object>()).sum();
        self.message.len() + contents.map_or(0, |contents| contents.plain.len()) + object_bytes
    }
}

impl Peer {
    pub(super) fn unpack(&self, message: Bytes) -> Unpacked {
        Unpacked { contents: self.contents_of(&message), message }
    }

    fn contents_of(&self, message: &Bytes) -> Result<Contents, String> {
        let Message { envelope, payload } = self.unseal(message)?;
        let own_store = self.local.config.store.kind();
        if envelope.store != own_store {
            return Err(format!(
                "it comes from a {:.64?} store and this site runs {own_store}; both ends must use the same kind",
                envelope.store
            ));
        }
        let read = match envelope.body {
            Body::Probe(transmission) => Ok((transmission, Bytes::new(), None)),
            Body::Piece(Piece { transmission, index: 0, last: true, .. }) => {
                let parcel = decompress(&payload).and_then(|plain| Parcel::unpack(&plain));
                parcel.map(|parcel| (transmission, Bytes::new(), Some(parcel)))
            }
            Body::Piece(Piece { transmission, .. }) => {
                decompress(&payload).map(|plain| (transmission, plain, None))
            }
            _ => return Err("it is a control message, which does not belong in this queue".into()),
        };
        let (transmission, plain, parcel) = read.map_err(|error| error.to_string())?;
        Ok(Contents { envelope, transmission, plain, parcel })
    }
}
