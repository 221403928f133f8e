//! The embedded store: objects in the daemon's own database.
//!
//! One thread writes. It gathers clients' writes and peers' objects into a group, and commits the
//! group's records, index entries and change log entries atomically, with one fsync. So the hook
//! cannot miss a write, and nothing is acknowledged, or even readable, before it is on disk.

mod buckets;
mod commit;
mod group;
mod index;
mod keys;
mod large;
mod leases;
mod moments;
mod pages;
mod pending;
mod query;
mod reclaim;
mod record;
mod retired;
mod steps;
mod tables;
mod update;
mod view;
mod writer;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use async_trait::async_trait;
use fjall::Readable;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use buckets::Buckets;
pub use buckets::{Policy, Properties};
use group::Group;
pub use index::{BadTerm, HEADER_PREFIX as INDEX_HEADER_PREFIX, Term};
use large::Reader;
pub use pages::Pages;
pub use query::{Hit, Over, Query};
use tables::Tables;
pub use update::{Condition, Context, Outcome, Put, check_bucket, check_id};
pub use view::{Value, View};
use writer::Writer;

use super::{
    ChangeLog, Found, Local, Refused, Result, Scan, Settings, Store, StoreError, blocking, decode,
};
use crate::{
    clock::now_us,
    config::EmbeddedConfig,
    finding::Finding,
    object::{Bucket, Content, Object, ObjectId, Sibling, Site},
};

pub struct Embedded {
    tables: Arc<Tables>,
    buckets: Arc<Buckets>,
    log: Arc<ChangeLog>,
    tombstones: Arc<AtomicU64>,
    writer: Arc<Writer>,
    reclaiming: Mutex<Option<AbortOnDropHandle<()>>>,
}

pub async fn open(local: &Local, _config: &EmbeddedConfig) -> Result<Arc<Embedded>> {
    let local = local.clone();
    blocking(move || {
        let tables = Arc::new(Tables::open(&local.disk)?);
        let buckets = Arc::new(Buckets::load(&tables)?);
        let group = Group::new(&local, tables.clone(), buckets.clone())?;
        let tombstones = group.committer.tombstones.clone();
        let writer = Arc::new(Writer::start(group)?);
        let reclaiming = tokio::spawn(reclaim::run(tables.clone(), writer.clone()));
        Ok(Arc::new(Embedded {
            tables,
            buckets,
            log: local.log,
            tombstones,
            writer,
            reclaiming: Mutex::new(Some(AbortOnDropHandle::new(reclaiming))),
        }))
    })
    .await
}

/// What clients need beyond [`Store`].
impl Embedded {
    /// A key that was never written has no siblings. This reads one record on the caller's thread:
    /// from the page cache that takes less time than handing it to another.
    pub fn read(&self, id: &ObjectId) -> Result<View> {
        check_id(id)?;
        let (mut found, mut reader) = (self.tables.load(id, &keys::of_object(id))?, None);
        if matches!(&found, Found::Object(object) if large::any_in(object)) {
            found = reader.insert(Reader::now(&self.tables)).load(id)?;
        }
        let mut object = object_or_empty(id, found)?;
        object.expire(now_us());
        Ok(View {
            object: Arc::new(object),
            allow_mult: self.buckets.policy(&id.bucket).allow_mult,
            reader,
        })
    }

    /// Returns once the write is on disk.
    pub async fn write(&self, put: Put) -> Result<Outcome> {
        match self.writer.join(move |group| group.write(put)).await? {
            // Its large values can be read only under a lease.
            Outcome::Written(view) if large::any_in(&view.object) => {
                self.read(&view.object.id).map(Outcome::Written)
            }
            outcome => Ok(outcome),
        }
    }

    pub fn properties(&self, bucket: &Bucket) -> Properties {
        self.buckets.properties(bucket)
    }

    /// Changes a bucket's properties durably, unless `edit` fails.
    pub async fn edit_properties(
        &self,
        bucket: &Bucket,
        edit: impl FnOnce(&mut Properties) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        check_bucket(bucket)?;
        let bucket = bucket.clone();
        let configure = move |group: &mut Group| group.committer.configure(bucket, edit);
        self.writer.lead(configure).await
    }

    async fn set_hooked(&self, bucket: &Bucket, hooked: bool) -> Result<()> {
        let edit = move |properties: &mut Properties| {
            properties.policy.hooked = hooked;
            Ok(())
        };
        self.edit_properties(bucket, edit).await
    }
}

fn object_or_empty(id: &ObjectId, found: Found) -> Result<Object> {
    match found {
        Found::Object(object) => Ok(object),
        Found::Missing => Ok(Object::empty(id.clone())),
        Found::Damaged(id) => Err(StoreError::Damaged(Box::new(id))),
    }
}

fn fetch(reader: &Reader, ids: &[ObjectId], max_bytes: usize) -> Result<Vec<Found>> {
    let load = |id| if check_id(id).is_ok() { reader.load(id) } else { Ok(Found::Missing) };
    // Records are read ahead in key order, which is faster, for as long as they fit.
    let mut order: Vec<usize> = (0..ids.len()).collect();
    order.sort_unstable_by_key(|&index| &ids[index].key);
    let (mut ahead, mut bytes) = (vec![None; ids.len()], 0);
    for index in order {
        if bytes >= max_bytes {
            break;
        }
        bytes += size_of_found(ahead[index].insert(load(&ids[index])?));
    }
    let (mut all, mut bytes) = (Vec::with_capacity(ids.len()), 0);
    for (id, found) in ids.iter().zip(ahead) {
        let found = reader.complete(found.map_or_else(|| load(id), Ok)?)?;
        bytes += size_of_found(&found);
        all.push(found);
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(all)
}

fn size_of_found(found: &Found) -> usize {
    match found {
        Found::Object(object) => object.size(),
        Found::Missing | Found::Damaged(_) => 0,
    }
}

#[async_trait]
impl Store for Embedded {
    async fn hook(&self, bucket: &Bucket, _accepted: &[String]) -> Result<()> {
        self.set_hooked(bucket, true).await
    }

    async fn unhook(&self, bucket: &Bucket) -> Result<()> {
        self.set_hooked(bucket, false).await
    }

    async fn hooks(&self) -> Result<Vec<Bucket>> {
        Ok(self.buckets.hooked())
    }

    async fn settle(&self) -> Result<()> {
        // A write is logged before it is acknowledged.
        Ok(())
    }

    async fn apply(&self, origin: &Site, objects: Vec<Object>) -> Result<Vec<Refused>> {
        let origin = origin.clone();
        let apply = move |group: &mut Group| group.apply(&origin, objects);
        self.writer.join(apply).await
    }

    async fn fetch(&self, ids: Vec<ObjectId>, max_bytes: usize) -> Result<Vec<Found>> {
        let reader = Reader::now(&self.tables);
        blocking(move || fetch(&reader, &ids, max_bytes)).await
    }

    async fn scan(&self, buckets: Option<Vec<Bucket>>) -> Result<Scan> {
        let mut prefixes = buckets.map_or(vec![Vec::new()], |buckets| {
            let possible = buckets.iter().filter(|bucket| check_bucket(bucket).is_ok());
            possible.map(keys::of_bucket).collect()
        });
        prefixes.sort();
        prefixes.dedup();
        let (tables, log) = (self.tables.clone(), self.log.clone());
        let opened = blocking(move || -> Result<_> {
            let reader = Reader::now(&tables);
            let (snapshot, position) = log.snapshot();
            let (mut estimate, mut ranges) = (0, Vec::new());
            for prefix in &prefixes {
                for size in snapshot.prefix(&tables.sizes, prefix) {
                    estimate += decode::<u64>(&size.value()?)?;
                }
                ranges.push(steps::over(&tables.objects, &snapshot, steps::with_prefix(prefix)));
            }
            let steps = ranges.into_iter().flatten();
            let objects = steps.map(move |step| reader.complete(tables.load_next(step)?));
            Ok((position, estimate, objects))
        });
        let (position, estimate, objects) = opened.await?;
        let pages = pages::of_one_moment(&self.tables, objects, size_of_found).await?;
        Ok(Scan { position, estimate: Some(estimate), pages })
    }

    async fn put(&self, id: ObjectId, content: Option<Content>) -> Result<()> {
        let put = Put { id, content, context: Context::Everything, condition: None };
        self.write(put).await.map(drop)
    }

    async fn get(&self, id: ObjectId) -> Result<Vec<Sibling>> {
        check_id(&id)?;
        let found = self.fetch(vec![id.clone()], 0).await?.pop();
        let mut object = object_or_empty(&id, found.unwrap_or(Found::Missing))?;
        object.expire(now_us());
        Ok(view::shown(&object, self.buckets.policy(&id.bucket).allow_mult).to_vec())
    }

    async fn health(&self) -> Result<()> {
        self.writer.check()?;
        self.tables.disk.ensure_room(0)
    }

    async fn close(&self) {
        let reclaiming = self.reclaiming.lock().take();
        if let Some(task) = reclaiming {
            task.abort();
            // It holds the database open until it has gone.
            drop(task.await);
        }
        self.writer.stop().await;
    }

    fn configured(&self) -> Vec<Bucket> {
        self.buckets.configured()
    }

    async fn settings(&self, bucket: &Bucket) -> Result<Settings> {
        Ok(self.buckets.policy(bucket).settings())
    }

    async fn configure(&self, bucket: &Bucket, settings: &Settings) -> Result<()> {
        let settings = settings.clone();
        let edit = move |properties: &mut Properties| properties.policy.configure(&settings);
        self.edit_properties(bucket, edit).await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        let damaged = self.tables.damaged.lock();
        vec![match damaged.first() {
            None => Finding::ok("checksums", "no damaged object has been met"),
            Some(id) => Finding::failure(
                "checksums",
                format!("damaged objects: {}, such as {id}", damaged.len()),
                "check the disk, and run `rablctl sync` to repair them from a peer",
            ),
        }]
    }

    fn gauges(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("tombstones", self.tombstones.load(Ordering::Relaxed)),
            ("damaged", self.tables.damaged.lock().len() as u64),
        ]
    }
}
