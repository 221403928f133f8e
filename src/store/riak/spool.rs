//! Reading the files in which `rabl_hook` leaves each write.
//!
//! ```text
//! segment: "rablspl", u8 version, records        in spool/<20-digit number>.spool
//! record:  u32 length, u32 CRC of the body, u32 CRC of those 8 bytes, body
//! body:    u64 microseconds since 1970, a zero byte if it is contested, object
//! ```
//!
//! A contested object is no local write. It shows a peer's write beside those that it met, in a
//! bucket that keeps only one. Version 1 is the same format without any.
//!
//! The hook numbers segments consecutively for as long as it has missed nothing. It skips numbers
//! when it starts or after a failed write, and deletes the oldest segment at its cap. So a missing
//! number, like a torn or damaged record, means that writes may be missing.
//!
//! After damage the rest of the segment is given up. Searching it for the next record could find
//! one that a client had stored inside a value.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 7] = b"rablspl";
const VERSION: u8 = 2;
const CONTESTED: u8 = 0;
const FIRST_RECORD: u64 = 8;
const HEADER_BYTES: usize = 12;
const TIME_BYTES: usize = 8;
pub const PAGE_BYTES: usize = 2 << 20;

/// Where the next record starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    pub time_us: u64,
    pub is_contested: bool,
    pub object: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    #[error("Riak or its hook restarted, or the spool reached rabl.spool.max_size")]
    Skipped,
    #[error("a spool file is torn or damaged")]
    Damaged,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub records: Vec<Record>,
    /// Writes before `next` may be missing.
    pub loss: Option<Loss>,
    pub next: Place,
}

pub struct Spool {
    dir: PathBuf,
}

impl Spool {
    pub fn new(hook_dir: &Path) -> Self {
        Self { dir: hook_dir.join("spool") }
    }

    /// What follows `place`, or the oldest records. `None` if nothing can be read yet. Blocks.
    pub fn read(&self, place: Option<Place>) -> io::Result<Option<Page>> {
        // Listed first: a segment is complete only if its successor existed before it was read.
        let segments = self.segments()?;
        let enter = |segment: &u64, loss| Page {
            records: Vec::new(),
            loss,
            next: Place { segment: *segment, offset: FIRST_RECORD },
        };
        let Some(place) = place else {
            return Ok(segments.first().map(|first| enter(first, None)));
        };
        let following = segments.iter().find(|segment| **segment > place.segment);
        let mut file = match File::open(self.path(place.segment)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(following
                    .or(segments.first())
                    .map(|next| enter(next, Some(Loss::Skipped))));
            }
            opened => opened?,
        };
        let length = file.metadata()?.len();
        let intact = has_header(&mut file)? && place.offset <= length;
        if intact {
            file.seek(SeekFrom::Start(place.offset))?;
            let (records, used) = read_records(file.take(length - place.offset))?;
            if used > 0 {
                return Ok(Some(Page {
                    records,
                    loss: None,
                    next: Place { offset: place.offset + used, ..place },
                }));
            }
        }
        Ok(following.map(|next| {
            let damaged = (!intact || place.offset < length).then_some(Loss::Damaged);
            enter(next, damaged.or((*next != place.segment + 1).then_some(Loss::Skipped)))
        }))
    }

    /// Deletes the segments before `place`. Blocks.
    pub fn release(&self, place: Place) -> io::Result<()> {
        for segment in self.segments()?.into_iter().filter(|segment| *segment < place.segment) {
            match fs::remove_file(self.path(segment)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn segments(&self) -> io::Result<Vec<u64>> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            segments.extend(
                name.to_str().and_then(|name| name.strip_suffix(".spool")?.parse::<u64>().ok()),
            );
        }
        segments.sort_unstable();
        Ok(segments)
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:020}.spool"))
    }
}

fn has_header(file: &mut File) -> io::Result<bool> {
    let mut header = Vec::with_capacity(FIRST_RECORD as usize);
    file.take(FIRST_RECORD).read_to_end(&mut header)?;
    match header.strip_prefix(MAGIC) {
        Some([1..=VERSION]) => Ok(true),
        Some([other]) => Err(io::Error::other(format!(
            "it has format {other} and this rabld reads format {VERSION}; run the rabld that came with the installed hook"
        ))),
        _ => Ok(false),
    }
}

/// The whole, sound records at the start of `file`, to about a page, and the bytes that they took.
fn read_records(file: io::Take<File>) -> io::Result<(Vec<Record>, u64)> {
    let available = file.limit();
    let mut file = io::BufReader::with_capacity(available.min(64 << 10) as usize, file);
    let (mut records, mut used) = (Vec::new(), 0);
    while used < PAGE_BYTES as u64 && used + HEADER_BYTES as u64 <= available {
        let mut header = [0; HEADER_BYTES];
        file.read_exact(&mut header)?;
        let mut numbers = &header[..];
        let (length, body_crc, header_crc) =
            (numbers.get_u32() as usize, numbers.get_u32(), numbers.get_u32());
        let end = used + (HEADER_BYTES + length) as u64;
        if crc32fast::hash(&header[..8]) != header_crc || length < TIME_BYTES || end > available {
            break;
        }
        let mut body = vec![0; length];
        file.read_exact(&mut body)?;
        if crc32fast::hash(&body) != body_crc {
            break;
        }
        let mut object = Bytes::from(body);
        let time_us = object.get_u64();
        let is_contested = object.first() == Some(&CONTESTED);
        object.advance(is_contested.into());
        records.push(Record { time_us, is_contested, object });
        used = end;
    }
    Ok((records, used))
}
