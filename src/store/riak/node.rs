//! What the daemon can ask of the Riak node beside it.

use std::{collections::HashMap, path::Path, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::{
    client::{Client, unexpected},
    codec,
    fields::split,
    member::{Member, Notice, State, Status},
    rules::{Props, UNSAFE_PROPS},
    spool::Place,
};
use crate::{
    object::{Bucket, Name},
    store::{Found, Result, decode, encode},
};

/// A node that takes longer over a question that touches no data is not healthy.
const PROMPTLY: Duration = Duration::from_secs(10);
/// Riak reads every key to list buckets.
const LISTING: Duration = Duration::from_secs(6 * 3600);
/// Together these keep the vnodes busy, with queues short enough that local clients hardly wait.
const ITEMS_PER_CALL: usize = 128;
const CALLS_AT_ONCE: usize = 3;

pub struct Node(Client);

impl Node {
    pub fn new(dir: &Path) -> Self {
        Self(Client::new(dir))
    }

    /// Puts a bucket's encoded objects as they are. Each outcome is `ok`, `contested` if a conflict
    /// was spooled too, `unsafe` if the bucket's properties have an objection, or Riak's error.
    pub async fn merge(&self, bucket: &Bucket, objects: &[Vec<u8>]) -> Result<Vec<String>> {
        let unsafe_props = UNSAFE_PROPS.map(|(name, _)| name).join(" ");
        let mut request = about(b"merge", bucket);
        request.push(unsafe_props.as_bytes());
        Ok(self.for_each(&request, objects).await?.iter().map(text).collect())
    }

    /// Puts an encoded object as a client would, with its clock as the context.
    pub async fn write(&self, object: &[u8]) -> Result<String> {
        Ok(text(&exactly(1, self.0.call(&[b"write", object]).await?)?[0]))
    }

    /// Each key as all its replicas together hold it, tombstones included.
    pub async fn read(&self, bucket: &Bucket, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Found>> {
        let copies = self.for_each(&about(b"read", bucket), keys).await?;
        let found = keys.iter().zip(copies).map(|(key, copy)| {
            if copy.is_empty() {
                return Found::Missing;
            }
            codec::decode(&copy).map_or_else(|_| Found::Damaged(bucket.key(key)), Found::Object)
        });
        Ok(found.collect())
    }

    /// Makes a request that has one result for each of its items.
    async fn for_each(&self, start: &[&[u8]], items: &[impl AsRef<[u8]>]) -> Result<Vec<Bytes>> {
        let mut calls = Vec::new();
        for items in items.chunks(ITEMS_PER_CALL) {
            let mut request = start.to_vec();
            request.extend(items.iter().map(AsRef::as_ref));
            let count = items.len();
            calls.push(async move { exactly(count, self.0.call(&request).await?) });
        }
        stream::iter(calls).buffered(CALLS_AT_ONCE).try_concat().await
    }

    pub async fn keys(
        &self,
        bucket: &Bucket,
    ) -> Result<impl Stream<Item = Result<Vec<Bytes>>> + use<>> {
        self.0.stream(&about(b"keys", bucket)).await
    }

    /// The buckets of a type that hold objects. It costs Riak a pass over all its keys.
    pub async fn buckets(&self, kind: &Name) -> Result<Vec<Bucket>> {
        let names = self.0.call_within(LISTING, &[b"buckets", kind]).await?;
        Ok(names.iter().map(|name| Bucket::new(kind, name)).collect())
    }

    /// The active bucket types, `default` included, and whether each has the hook itself.
    pub async fn types(&self) -> Result<Vec<(Name, bool)>> {
        Ok(rows(&self.0.call(&[b"types"]).await?)
            .map(|[kind, hooked]| (Name::new(kind), hooked == "true"))
            .collect())
    }

    pub async fn props(&self, bucket: &Bucket) -> Result<Props> {
        let fields = self.0.call(&about(b"props", bucket)).await?;
        // Of a property that is listed twice, Riak uses the first.
        Ok(Props(rows(&fields).rev().map(|[name, value]| (text(name), text(value))).collect()))
    }

    pub async fn set_hook(&self, bucket: &Bucket, wanted: bool) -> Result<()> {
        let mut request = about(b"hook", bucket);
        request.push(if wanted { b"true" } else { b"false" });
        self.0.call(&request).await.map(drop)
    }

    /// Whether each running node has the bucket hooked. Properties spread by gossip.
    pub async fn hooked_by_node(&self, bucket: &Bucket) -> Result<Vec<bool>> {
        Ok(self
            .0
            .call(&about(b"hooked_by_node", bucket))
            .await?
            .iter()
            .map(|hooked| hooked == "true")
            .collect())
    }

    /// The buckets whose own properties name the hook.
    pub async fn hooks(&self) -> Result<Vec<Bucket>> {
        Ok(rows(&self.0.call(&[b"hooks"]).await?)
            .map(|[kind, name]| Bucket::new(kind, name))
            .collect())
    }

    /// This node, then the other members of its cluster.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let member = |[name, outcome, fields]: &[Bytes; 3]| {
            let state = match (&outcome[..], split(fields).as_deref()) {
                (b"ok", Ok([spools, delete_mode, notice, age])) => State::Up(Status {
                    spools: spools == "true",
                    delete_mode: text(delete_mode),
                    notice: decode(notice).ok(),
                    notice_age: Duration::from_secs(text(age).parse().unwrap_or_default()),
                }),
                (b"missing", _) => State::LacksModule,
                _ => State::Down,
            };
            Member { name: text(name), state }
        };
        Ok(rows(&self.0.call_within(PROMPTLY, &[b"status_by_node"]).await?).map(member).collect())
    }

    /// Leaves word for the daemons of the other nodes.
    pub async fn post(&self, notice: &Notice) -> Result<()> {
        self.0.call_within(PROMPTLY, &[b"notice", &encode(notice)]).await.map(drop)
    }

    /// [`Node::flush`] on every member that answers, by name.
    pub async fn flush_all(&self) -> Result<HashMap<String, Place>> {
        let end = |[name, _, fields]: &[Bytes; 3]| Some((text(name), place(&split(fields).ok()?)?));
        Ok(rows(&self.0.call(&[b"flush_by_node"]).await?).filter_map(end).collect())
    }

    /// The spool's end, once the hook has run for every put that this node has answered.
    pub async fn flush(&self) -> Result<Place> {
        place(&self.0.call(&[b"flush"]).await?).ok_or_else(unexpected)
    }

    /// The spool's end, as soon as that is not `known`. `None` after an idle second.
    pub async fn end_beyond(&self, known: Place) -> Result<Option<Place>> {
        let (segment, offset) = (known.segment.to_string(), known.offset.to_string());
        Ok(place(&self.0.call(&[b"beyond", segment.as_bytes(), offset.as_bytes()]).await?))
    }

    /// Has the hook start a new segment.
    pub async fn rotate(&self) -> Result<()> {
        self.0.call(&[b"rotate"]).await.map(drop)
    }
}

fn about<'a>(request: &'a [u8], bucket: &'a Bucket) -> Vec<&'a [u8]> {
    vec![request, if bucket.is_typed() { &bucket.kind } else { b"default" }, &bucket.name]
}

fn exactly(count: usize, fields: Vec<Bytes>) -> Result<Vec<Bytes>> {
    if fields.len() == count { Ok(fields) } else { Err(unexpected()) }
}

fn rows<const N: usize>(fields: &[Bytes]) -> impl DoubleEndedIterator<Item = &[Bytes; N]> {
    fields.as_chunks().0.iter()
}

fn text(field: &Bytes) -> String {
    String::from_utf8_lossy(field).into_owned()
}

fn place(fields: &[Bytes]) -> Option<Place> {
    let [segment, offset] = fields else {
        return None;
    };
    Some(Place { segment: text(segment).parse().ok()?, offset: text(offset).parse().ok()? })
}
