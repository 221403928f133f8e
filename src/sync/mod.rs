//! Comparing and repairing two sites.

use std::sync::Arc;

use crate::{
    peer::{Answers, Peers},
    store::{Local, Store},
    tasks::Tasks,
};

pub struct Syncer;

impl Syncer {
    pub fn start(
        _local: &Local,
        _store: &Arc<dyn Store>,
        _peers: &Peers,
        _answers: &Answers,
        _tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self)
    }
}
