//! Snapshots of a store, with versions, tombstones and the log position that they stand at.

mod format;
mod read;
mod write;

pub use format::{BucketInfo, DumpError, Ending, Header, Reader, Record};
pub use read::{Loaded, load};
pub use write::dump;
