//! Riak's KV API.
