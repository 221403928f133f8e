//! The admin API.

use std::sync::Arc;

use crate::daemon::Daemon;

pub async fn serve(
    _daemon: Arc<Daemon>,
) -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    Ok(async {})
}
