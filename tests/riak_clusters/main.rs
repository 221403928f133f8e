//! Replication between two real Riak clusters, which must be running. See "Testing" in docs/riak.md.
//!
//! ```sh
//! RABL_RIAK=clusters.toml bin/test --test riak_clusters -- --ignored --test-threads 1
//! ```

#[path = "../conformance/suite.rs"]
#[macro_use]
mod suite;

mod clusters;
mod conflicts;
mod conformance;
mod faults;
mod objects;
mod settings;
#[path = "../support/mod.rs"]
mod support;
