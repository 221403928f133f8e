//! The PostgreSQL store, on real servers, as a role with only the documented grants.
//!
//! Most tests hold two stores and carry changes between them by hand, so that they choose what is
//! concurrent. Those in `sites` and `storm` run whole daemons. `RABL_POSTGRES` names the folder of
//! the server's programs.

#[path = "../support/mod.rs"]
mod support;

#[path = "../conformance/suite.rs"]
#[macro_use]
mod suite;

mod capture;
mod conformance;
mod contention;
mod deletes;
mod hooks;
mod node;
mod schemas;
mod server;
mod sites;
mod storm;
mod tls;
mod values;
