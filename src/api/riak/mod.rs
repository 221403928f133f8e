//! Riak's KV API.

pub async fn serve(
    _store: std::sync::Arc<crate::store::embedded::Embedded>,
    _config: std::sync::Arc<crate::config::Config>,
    _stop: tokio_util::sync::CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    Ok(async {})
}
