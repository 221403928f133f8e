//! How far the log is known to have come, kept outside the database. fjall takes some damage to
//! its journal for a torn last write, and opens without a word, less the commits that follow it.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

pub(super) struct Tidemark {
    file: File,
    offset: AtomicU64,
}

impl Tidemark {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let (mut file, mut bytes) = (options.open(data_dir.join("tidemark"))?, Vec::new());
        file.read_to_end(&mut bytes)?;
        Ok(Self { file, offset: bytes.try_into().map_or(0, u64::from_be_bytes).into() })
    }

    pub fn offset(&self) -> u64 {
        self.offset.load(Ordering::Relaxed)
    }

    /// Needs no fsync, since an older mark is true too.
    pub fn set(&self, offset: u64) -> io::Result<()> {
        if self.offset.swap(offset, Ordering::Relaxed) == offset {
            return Ok(());
        }
        self.file.write_all_at(&offset.to_be_bytes(), 0)
    }
}
