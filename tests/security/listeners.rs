//! The data address and the admin address.

use std::os::unix::fs::PermissionsExt;

use reqwest::{Certificate, Method};

use crate::certificates::Authority;
use crate::support::{Site, client, client_builder, send, try_send};

const TOKEN: &str = "a-long-random-string-0123456789";
const OBJECT: &str = "/buckets/users/keys/ada";

#[test]
fn the_admin_address_shows_strangers_only_health_and_metrics() {
    let mut london = Site::new("london");
    london.start();
    let mode = london.data_dir().join("admin.token").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "others may read the token");
    assert!(london.token().len() >= 32);

    for path in ["/health", "/metrics"] {
        send(client().get(london.admin_url(path))).expect(200);
    }
    send(london.admin(Method::GET, "/api/status")).expect(200);
    for (method, path) in
        [(Method::GET, "/api/status"), (Method::GET, "/api/config"), (Method::POST, "/api/stop")]
    {
        let request = || client().request(method.clone(), london.admin_url(path));
        send(request()).expect(401);
        for wrong in ["", &london.token()[..31], TOKEN] {
            send(request().bearer_auth(wrong)).expect(401);
        }
    }
}

#[test]
fn the_data_address_needs_a_token_to_listen_beyond_loopback() {
    let mut london = Site::new("london");
    london.set("store.listen", format!("0.0.0.0:{}", london.store_port));
    let refusal = london.fail_to_start();
    assert!(refusal.contains("store.token"), "{refusal}");
}

#[test]
fn a_data_token_guards_reads_writes_and_listings() {
    let mut london = Site::new("london");
    london.env.push(("STORE_TOKEN".into(), TOKEN.into()));
    london.set_section("store.token", "env = 'STORE_TOKEN'").start();
    london.ctl(&["put", "users", "ada", "Lovelace"]).ok();

    for (method, path) in [
        (Method::GET, OBJECT),
        (Method::PUT, OBJECT),
        (Method::DELETE, OBJECT),
        (Method::GET, "/buckets?buckets=true"),
        (Method::GET, "/buckets/users/keys?keys=true"),
        (Method::PUT, "/buckets/users/props"),
    ] {
        let request = || london.http(method.clone(), path).header("content-type", "text/plain");
        send(request()).expect(401);
        send(request().bearer_auth(london.token())).expect(401);
    }
    let read = || london.http(Method::GET, OBJECT);
    for request in [read().bearer_auth(TOKEN), read().basic_auth("anyone", Some(TOKEN))] {
        assert_eq!(send(request).expect(200).text(), "Lovelace");
    }
}

#[test]
fn both_addresses_serve_tls_and_then_nothing_else() {
    let authority = Authority::new();
    let identity = authority.issue("london", "IP:127.0.0.1");
    let mut london = Site::new("london");
    london.set_section("store.tls", &identity.toml());
    london.set_section("admin.tls", &identity.toml()).start();
    london.ctl(&["put", "users", "ada", "Lovelace"]).ok();

    let root = Certificate::from_pem(&std::fs::read(authority.ca_file()).unwrap()).unwrap();
    let trusting = client_builder().tls_certs_only([root]).build().unwrap();
    for url in [london.store_url(OBJECT), london.admin_url("/health")] {
        send(trusting.get(url.replace("http:", "https:"))).expect(200);
        try_send(client().get(url)).unwrap_err();
    }
}

#[test]
fn a_web_page_can_drive_neither_address() {
    let mut london = Site::new("london");
    london.start().put("users", "ada", "Lovelace");
    // What a browser adds for a page elsewhere, for its images, and after DNS rebinding.
    for (name, value) in [
        ("origin", "https://page.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("host", "page.example"),
    ] {
        for request in [
            london.http(Method::POST, OBJECT).header("content-type", "text/plain").body("defaced"),
            london.http(Method::GET, OBJECT),
            london.http(Method::OPTIONS, OBJECT),
            london.admin(Method::POST, "/api/stop"),
        ] {
            let reply = send(request.header(name, value)).expect(403);
            assert_eq!(reply.header("access-control-allow-origin"), None);
        }
    }
    assert_eq!(london.get_text("users", "ada").unwrap(), "Lovelace");
}

#[test]
fn a_page_stored_as_an_object_cannot_call_the_store() {
    let mut london = Site::new("london");
    london.start();
    let page = london.http(Method::PUT, OBJECT).header("content-type", "text/html");
    send(page.body("<script>fetch('/buckets?buckets=true')</script>")).expect(204);
    // Its requests would be same-origin.
    let listing = london.http(Method::GET, "/buckets?buckets=true");
    send(listing.header("sec-fetch-site", "same-origin")).expect(403);
}
