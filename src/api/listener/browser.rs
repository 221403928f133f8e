//! Keeps web pages out. Any page that an operator opens can send requests to their loopback.

use std::net::{IpAddr, SocketAddr};

use axum::http::{
    HeaderName, Method, Request,
    header::{HOST, ORIGIN},
    uri::Authority,
};

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// No page may call it, not even one that it served.
    Programs,
    /// Its own dashboard may call it, and anyone may read `/metrics` and `/health`.
    Operators,
}

#[derive(Clone, Copy)]
pub(super) struct BrowserGuard {
    audience: Audience,
    /// A page can point its own name at loopback, and so pass for our origin. With TLS the
    /// certificate gives it away, and beyond loopback it lacks the token.
    checks_host: bool,
}

impl BrowserGuard {
    pub fn new(audience: Audience, address: SocketAddr, has_tls: bool) -> Self {
        Self { audience, checks_host: address.ip().to_canonical().is_loopback() && !has_tls }
    }

    pub fn check<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let has_pages = self.audience == Audience::Operators;
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        if has_pages && only_reads && matches!(request.uri().path(), "/metrics" | "/health") {
            return Ok(());
        }
        let header = |name| request.headers().get(name).map(|value| value.as_bytes());
        let host = header(&HOST);
        if self.checks_host && !host.is_none_or(is_literal) {
            return Err(
                "this address answers only to `localhost` or an IP address; send one as the Host header\n",
            );
        }
        let is_own = |origin: &[u8]| {
            let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
            has_pages && authority.is_some() && authority == host
        };
        let is_own_site = |site: &[u8]| site == b"none" || (has_pages && site == b"same-origin");
        if header(&ORIGIN).is_none_or(is_own) && header(&SEC_FETCH_SITE).is_none_or(is_own_site) {
            Ok(())
        } else {
            Err(
                "web pages may not call this address; use a program, or type it into the address bar\n",
            )
        }
    }
}

/// Whether no one else's DNS has a say in what this host is.
fn is_literal(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost")
    })
}

#[cfg(test)]
mod tests {
    use super::{Audience::*, *};

    fn allows(audience: Audience, path: &str, headers: &[(&str, &str)]) -> bool {
        let mut request = Request::get(path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let guard = BrowserGuard::new(audience, ([127, 0, 0, 1], 1).into(), false);
        guard.check(&request.body(()).unwrap()).is_ok()
    }

    #[test]
    fn only_the_dashboard_may_call_from_a_page() {
        let host = ("host", "localhost:1");
        for own in [("origin", "http://localhost:1"), ("sec-fetch-site", "same-origin")] {
            assert!(allows(Operators, "/", &[host, own]));
            assert!(!allows(Programs, "/", &[host, own]));
        }
        for foreign in [
            ("origin", "http://localhost:2"),
            ("origin", "null"),
            ("sec-fetch-site", "same-site"),
            ("sec-fetch-site", "cross-site"),
        ] {
            assert!(!allows(Operators, "/", &[host, foreign]));
            assert!(allows(Operators, "/metrics", &[host, foreign]));
            assert!(!allows(Programs, "/metrics", &[host, foreign]));
        }
        assert!(allows(Programs, "/", &[host, ("sec-fetch-site", "none")]));
    }

    #[test]
    fn a_rebound_name_is_refused() {
        for host in ["127.0.0.1:1", "[::1]:1", "LOCALHOST"] {
            assert!(allows(Programs, "/", &[("host", host)]), "{host}");
        }
        for host in ["page.example:1", "localhost.example", "127.0.0.1.example"] {
            assert!(!allows(Programs, "/", &[("host", host)]), "{host}");
        }
    }
}
