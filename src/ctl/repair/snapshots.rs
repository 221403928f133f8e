//! `dump` and `load`. Both read the whole dump, so neither calls a bad one good.

use std::{
    fs::File,
    io::{self, IsTerminal, Seek, Write},
    path::{Path, PathBuf},
};

use futures_util::TryStreamExt;
use reqwest::{Body, Method};
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::io::AsyncRead;
use tokio_util::{
    codec::FramedRead,
    io::{ReaderStream, StreamReader},
};

use super::show_progress;
use crate::{
    ctl::{Client, Failure, Result, counted, json, printable, progress_bar, remark},
    dump::{DumpError, Loaded, Reader, Record},
    object::{ObjectId, Site},
};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Default, Serialize)]
struct Dumped {
    site: Site,
    position: String,
    objects: u64,
    /// How many were left out because they fail their checksums.
    damaged: u64,
    #[serde(skip)]
    first_damaged: Option<ObjectId>,
}

pub async fn dump(client: &Client, file: Option<PathBuf>) -> Result {
    let describe = |dumped: &Dumped| {
        format!("Dumped {} at position {}", counted(dumped.objects, "object"), dumped.position)
    };
    let dumped = match &file {
        // A device or a pipe is written in place.
        Some(path) if path.metadata().is_ok_and(|found| !found.is_file()) => {
            download(client, File::create(path).map_err(unusable(path))?).await?
        }
        Some(path) => download_whole(client, path).await?,
        None if io::stdout().is_terminal() => {
            return Err(Failure::Usage("a dump is binary; name a file, or redirect it".into()));
        }
        None => download(client, io::stdout()).await?,
    };
    match (file, client.json) {
        (Some(_), _) => client.print(&dumped, describe)?,
        (None, true) => remark(json(&dumped)?),
        (None, false) => remark(describe(&dumped)),
    }
    dumped.first_damaged.map_or(Ok(()), |id| {
        Err(Failure::No(format!(
            "the dump leaves out {}, such as {id}; run `rablctl sync`, and dump again",
            counted(dumped.damaged, "damaged object")
        )))
    })
}

/// An earlier file of that name stays until the new one is whole and on disk.
async fn download_whole(client: &Client, path: &Path) -> Result<Dumped> {
    let absolute = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let mut partial =
        NamedTempFile::with_prefix_in(".rabl-dump-", folder).map_err(unusable(path))?;
    let dumped = download(client, &mut partial).await?;
    partial.as_file().sync_all()?;
    partial.persist(&absolute).map_err(|failed| unusable(path)(failed.error))?;
    File::open(folder)?.sync_all()?;
    Ok(dumped)
}

async fn download(client: &Client, mut out: impl Write) -> Result<Dumped> {
    let response = client.send(client.request(Method::GET, "/api/dump")).await?;
    let unwritable = |error| Failure::No(format!("the dump cannot be written: {error}"));
    let copied = client.chunks(response).and_then(|chunk| {
        std::future::ready(
            out.write_all(&chunk).map(|()| chunk).map_err(unwritable).map_err(io::Error::other),
        )
    });
    let dumped = check(StreamReader::new(copied), "dumped").await?;
    out.flush().map_err(unwritable)?;
    Ok(dumped)
}

async fn check(dump: impl AsyncRead + Unpin, doing: &str) -> Result<Dumped> {
    let mut records = FramedRead::with_capacity(dump, Reader::default(), BUFFER_BYTES);
    let (bar, mut dumped, mut estimate) = (progress_bar(1), Dumped::default(), None);
    let failure = |error| match error {
        DumpError::Io(error) => error.into(),
        other => Failure::No(other.to_string()),
    };
    while let Some(record) = records.try_next().await.map_err(failure)? {
        match record {
            Record::Header(header) => {
                (dumped.site, dumped.position) = (header.site, header.position.to_string());
                estimate = header.estimate;
            }
            Record::Bucket(_) => {}
            Record::Objects(objects) => dumped.objects += objects.len() as u64,
            Record::Ending(ending) => {
                (dumped.damaged, dumped.first_damaged) = (ending.damaged, ending.first_damaged);
            }
        }
        let doing = format!("{doing} {}", counted(dumped.objects, "object"));
        show_progress(&bar, &doing, dumped.objects, estimate);
    }
    Ok(dumped)
}

/// The whole dump is checked before any of it is sent.
pub async fn load(client: &Client, path: Option<PathBuf>) -> Result {
    let mut file = match &path {
        Some(path) if path.is_file() => File::open(path).map_err(unusable(path))?,
        Some(path) => File::open(path).and_then(spool).map_err(unusable(path))?,
        None if io::stdin().is_terminal() => {
            return Err(Failure::Usage("name a dump file, or pipe one in".into()));
        }
        None => spool(io::stdin())?,
    };
    check(tokio::fs::File::from_std(file.try_clone()?), "checked").await?;
    file.rewind()?;

    let (bar, total, mut sent) = (progress_bar(1), file.metadata()?.len(), 0);
    let shown = bar.clone();
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), BUFFER_BYTES);
    let chunks = chunks.inspect_ok(move |chunk| {
        sent += chunk.len() as u64;
        show_progress(&shown, "loading", sent, Some(total));
    });
    let request = client.request(Method::POST, "/api/load").body(Body::wrap_stream(chunks));
    let loaded = client.call::<Loaded>(request).await;
    bar.finish_and_clear();
    let loaded = loaded?;
    client.print(&loaded, |Loaded { objects, site, position, notes, .. }| {
        let objects = counted(*objects, "object");
        let summary = format!("Loaded {objects}, dumped from {site} at position {position}");
        let lines = std::iter::once(&summary).chain(notes).map(|line| printable(line));
        lines.collect::<Vec<_>>().join("\n")
    })?;
    match loaded.refused {
        0 => Ok(()),
        refused => Err(Failure::No(format!(
            "the store refused {}; mend the cause, and load the dump again",
            counted(refused, "object")
        ))),
    }
}

/// A pipe can be read only once.
fn spool(mut pipe: impl io::Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    file.rewind()?;
    Ok(file)
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::No(format!("cannot use {}: {error}", path.display()))
}
