//! From a store to a dump.

use std::{collections::BTreeSet, sync::Arc};

use async_stream::{stream, try_stream};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

use super::format::{BucketInfo, Ending, Header, MAX_RECORD_BYTES, Record, Writer};
use crate::{
    clock::now_us,
    config::Config,
    object::Bucket,
    store::{Found, Result, Scan, Store, StoreError, blocking},
};

/// The store is read no faster than the bytes are taken. If it fails midway, the dump says so.
pub async fn dump(
    config: &Config,
    store: Arc<dyn Store>,
) -> Result<impl Stream<Item = Bytes> + use<>> {
    store.settle().await?;
    let (hooks, scan) = (store.hooks().await?, store.scan(None).await?);
    let header = Header {
        site: config.cluster_name.clone(),
        store: config.store.kind().into(),
        position: scan.position,
        time_us: now_us(),
        estimate: scan.estimate,
    };
    Ok(stream! {
        let mut writer = Writer::default();
        yield writer.encode(&Record::Header(header));
        for await record in records(store, hooks, scan) {
            let record = record.unwrap_or_else(|error| {
                Record::Ending(Ending { failure: Some(error.to_string()), ..Ending::default() })
            });
            let bytes;
            (bytes, writer) = blocking(move || (writer.encode(&record), writer)).await;
            yield bytes;
        }
    })
}

fn records(
    store: Arc<dyn Store>,
    hooks: Vec<Bucket>,
    mut scan: Scan,
) -> impl Stream<Item = Result<Record>> {
    try_stream! {
        let (hooks, mut ending) = (BTreeSet::from_iter(hooks), Ending::default());
        let mut described = &hooks | &BTreeSet::from_iter(store.configured());
        for bucket in &described {
            yield describe(&*store, bucket, hooks.contains(bucket)).await?;
        }
        while let Some(page) = scan.pages.try_next().await? {
            let mut objects = Vec::with_capacity(page.len());
            for found in page {
                match found {
                    Found::Object(object) => objects.push(object),
                    Found::Missing => {}
                    Found::Damaged(id) => {
                        ending.damaged += 1;
                        ending.first_damaged.get_or_insert(id);
                    }
                }
            }
            for object in &objects {
                if object.size() > MAX_RECORD_BYTES / 2 {
                    Err(StoreError::Refused(format!(
                        "the siblings of {} are too large to dump; resolve them", object.id
                    )))?;
                }
                if !described.contains(&object.id.bucket) {
                    described.insert(object.id.bucket.clone());
                    yield describe(&*store, &object.id.bucket, false).await?;
                }
            }
            ending.objects += objects.len() as u64;
            yield Record::Objects(objects);
        }
        yield Record::Ending(ending);
    }
}

async fn describe(store: &dyn Store, bucket: &Bucket, hooked: bool) -> Result<Record> {
    let settings = store.settings(bucket).await?;
    Ok(Record::Bucket(BucketInfo { bucket: bucket.clone(), hooked, settings }))
}
