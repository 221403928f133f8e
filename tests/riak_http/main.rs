//! Riak's HTTP API, served in this process over a real store.

#[allow(dead_code, reason = "these tests never restart the store")]
#[path = "../conformance/fixture.rs"]
mod fixture;
mod guards;
mod listings;
mod objects;
mod recorded;
#[path = "../support/mod.rs"]
mod support;

use reqwest::{Method, RequestBuilder};
use tokio_util::sync::{CancellationToken, DropGuard};

use fixture::Opened;
use support::{Reply, block_on, client, free_port, send};

struct Server {
    _stop: DropGuard,
    port: u16,
    site: Opened,
}

impl Server {
    fn start() -> Self {
        Self::with("")
    }

    /// `settings` continue the `[store]` section.
    fn with(settings: &str) -> Self {
        let (port, stop) = (free_port(), CancellationToken::new());
        let site = block_on(async {
            let site =
                Opened::with(&format!("[store]\nlisten = '127.0.0.1:{port}'\n{settings}")).await;
            let serving =
                rabl::api::riak::serve(site.store.clone(), site.local.config.clone(), stop.clone());
            tokio::spawn(serving.await.unwrap());
            site
        });
        Self { _stop: stop.drop_guard(), port, site }
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn request(&self, method: Method, path: &str, headers: &[(&str, &str)]) -> RequestBuilder {
        let request = client().request(method, self.url(path));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))
    }

    fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path, &[]))
    }

    fn put(&self, path: &str, headers: &[(&str, &str)], body: impl Into<reqwest::Body>) -> Reply {
        let request = self.request(Method::PUT, path, headers);
        send(request.header("content-type", "text/plain").body(body))
    }

    fn delete(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        send(self.request(Method::DELETE, path, headers))
    }
}
