//! What the daemon serves over HTTP.

pub mod listener;
pub mod riak;
