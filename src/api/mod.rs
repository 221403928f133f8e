//! What the daemon serves over HTTP.

pub mod admin;
pub mod dashboard;
pub mod listener;
pub mod riak;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;

use crate::daemon::Daemon;

/// Binds the listeners, and returns the future that serves them until the daemon stops.
pub async fn serve(daemon: &Arc<Daemon>) -> Result<impl Future<Output = ()> + Send + use<>> {
    let data = daemon
        .embedded
        .clone()
        .map(|store| riak::serve(store, daemon.local.config.clone(), daemon.tasks.stop.clone()));
    let data = OptionFuture::from(data).await.transpose()?;
    let admin = admin::serve(daemon.clone()).await?;
    Ok(async {
        tokio::join!(OptionFuture::from(data), admin);
    })
}
