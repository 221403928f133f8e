//! A file of JSON lines. When it is full it is renamed to `PATH.000001`, `PATH.000002` and so on.

use std::{
    fmt,
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;

use super::sink::{Message, Outlet, Sink};
use crate::{config::FileTarget, feed::event::JSON_START, store::blocking};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct FileSink {
    target: FileTarget,
    /// The file may share a disk with the store, which refuses writes with less than this free.
    store_reserve_bytes: u64,
    /// An abandoned delivery goes on in its thread, and must end before the next begins.
    writing: Arc<Mutex<()>>,
}

impl fmt::Display for FileSink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.target.path.display().fmt(f)
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn connect(&self) -> Result<Box<dyn Outlet>> {
        let mut outlet = Box::new(self.clone());
        outlet.deliver(&mut Vec::new()).await?;
        Ok(outlet)
    }
}

#[async_trait]
impl Outlet for FileSink {
    async fn deliver(&mut self, messages: &mut Vec<Message>) -> Result<Option<String>> {
        let (sink, messages) = (self.clone(), std::mem::take(messages));
        blocking(move || sink.append(&messages).with_context(|| format!("cannot write {sink}")))
            .await?;
        Ok(None)
    }
}

/// All but `new` block.
impl FileSink {
    pub fn new(target: &FileTarget, store_reserve_bytes: u64) -> Self {
        Self { target: target.clone(), store_reserve_bytes, writing: Arc::default() }
    }

    fn folder(&self) -> &Path {
        self.target.path.parent().unwrap_or(Path::new("."))
    }

    fn append(&self, messages: &[Message]) -> io::Result<()> {
        let _writing = self.writing.lock();
        let (mut file, mut size) = self.open()?;
        let disk = rustix::fs::fstatvfs(file.get_ref())?;
        let needed: u64 = messages.iter().map(|message| message.json.len() as u64).sum();
        if disk.f_bavail.saturating_mul(disk.f_frsize)
            < self.store_reserve_bytes.saturating_mul(2).saturating_add(needed)
        {
            return Err(io::Error::other(
                "its disk is nearly full; free some space and it resumes",
            ));
        }
        for Message { json, .. } in messages {
            let line_bytes = json.len() as u64 + 1;
            if size > 0 && size + line_bytes > self.target.max_size.0 {
                file.into_inner()?.sync_data()?;
                self.rotate()?;
                (file, size) = self.open()?;
            }
            file.write_all(json)?;
            file.write_all(b"\n")?;
            size += line_bytes;
        }
        file.into_inner()?.sync_data()
    }

    /// It is opened for each batch, so that another program may move it away at any time.
    fn open(&self) -> io::Result<(BufWriter<File>, u64)> {
        fs::create_dir_all(self.folder())?;
        let path = &self.target.path;
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let size = end_last_line(&file)?;
        if size == 0 {
            File::open(self.folder())?.sync_all()?;
        }
        Ok((BufWriter::with_capacity(BUFFER_BYTES, file), size))
    }

    fn rotate(&self) -> io::Result<()> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(self.folder())? {
            let path = entry?.path();
            let number = path.extension().and_then(|digits| digits.to_str()?.parse::<u32>().ok());
            numbers.extend(number.map(u64::from).filter(|number| self.numbered(*number) == path));
        }
        numbers.sort_unstable();
        let next = numbers.last().map_or(1, |last| last + 1);
        fs::rename(&self.target.path, self.numbered(next))?;
        let surplus = (numbers.len() + 1).saturating_sub(self.target.keep);
        numbers.iter().take(surplus).try_for_each(|number| fs::remove_file(self.numbered(*number)))
    }

    fn numbered(&self, number: u64) -> PathBuf {
        self.target.path.with_added_extension(format!("{number:06}"))
    }
}

/// Removes half an event that a crash left, which will be sent again. Returns the file's size.
fn end_last_line(mut file: &File) -> io::Result<u64> {
    let size = file.metadata()?.len();
    let (mut line_start, mut block) = (size, [0; 4096]);
    while line_start > 0 {
        let block = &mut block[..line_start.min(4096) as usize];
        line_start -= block.len() as u64;
        file.read_exact_at(block, line_start)?;
        if let Some(index) = block.iter().rposition(|byte| *byte == b'\n') {
            line_start += index as u64 + 1;
            break;
        }
    }
    if line_start == size {
        return Ok(size);
    }
    let start = &mut block[..(size - line_start).min(JSON_START.len() as u64) as usize];
    file.read_exact_at(start, line_start)?;
    if JSON_START.starts_with(start) {
        file.set_len(line_start).map(|()| line_start)
    } else {
        // It is not ours to remove.
        file.write_all(b"\n").map(|()| size + 1)
    }
}
