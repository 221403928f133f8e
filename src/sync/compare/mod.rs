//! The decisions of a sync, with no I/O.
//!
//! A site's contents are taken as a set of object digests. Each side descends the other's [`Tree`]
//! to find the digests that it alone has, then shows the other an [`Outline`] of each such object
//! to learn whether the other [`Lack`]s anything of it. The [`Scope`] says what may then be sent.

mod outline;
mod scope;
mod tree;

pub use outline::{Lack, Outline};
pub use scope::{Barrier, Policy, Scope};
pub use tree::{Descent, Tree};
