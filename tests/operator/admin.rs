//! The token, TLS, `/health` and `/metrics`.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use reqwest::Method;

use crate::{assert_has, stranded, support::*};

#[test]
fn only_health_and_metrics_are_open() {
    let mut site = stranded("london");
    site.start();
    let status = |method, path| send(client().request(method, site.admin_url(path))).status;
    for path in
        ["/", "/app.js", "/api/status", "/api/config", "/api/object?bucket=b&key=k", "/nowhere"]
    {
        assert_eq!(status(Method::GET, path), 401, "{path}");
    }
    for path in ["/api/stop", "/api/hooks/add", "/api/parked/discard", "/api/doctor"] {
        assert_eq!(status(Method::POST, path), 401, "{path}");
    }
    assert_eq!([status(Method::GET, "/health"), status(Method::GET, "/metrics")], [200, 200]);
    send(site.admin(Method::GET, "/nowhere")).expect(404);
}

#[test]
fn the_token_is_private_and_lasts_until_it_is_replaced() {
    let mut site = stranded("london");
    let (made, file) = (site.start().token(), site.data_dir().join("admin.token"));
    let mode = || fs::metadata(&file).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    assert_eq!(site.terminate().start().token(), made);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_ne!(site.terminate().start().token(), made);
    assert_eq!(mode(), 0o600);

    assert_eq!(
        site.set("admin.token", "from the config").terminate().start().token(),
        "from the config"
    );
    assert!(!site.ctl(&["show-config"]).ok().contains("from the config"));
    let mut remote = Command::new(binary("rablctl"));
    run(remote.args(["--node", &site.admin_url(""), "hooks"]).env("RABL_TOKEN", "from the config"))
        .ok();

    site.config["admin"].as_table_mut().unwrap().remove("token");
    site.terminate().start();
    run(&mut remote).exits(2);
}

#[test]
fn rablctl_trusts_exactly_the_certificate_in_the_config_which_can_be_renewed() {
    let mut site = stranded("london");
    let certify = |site: &Site| {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
                         -subj /CN=london.example -keyout key.pem -out cert.pem";
        run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(site.dir()))
            .ok();
    };
    certify(&site);
    site.set("admin.tls.cert_file", "cert.pem").set("admin.tls.key_file", "key.pem").start();
    site.ctl(&["health"]).ok();
    let node = format!("https://127.0.0.1:{}", site.admin_port);
    let untrusted = site.ctl(&["--node", &node, "--token", &site.token(), "health"]).exits(3);
    assert_has(&untrusted.stderr, &["certificate"]);
    certify(&site);
    site.ctl(&["health"]).ok();

    let key = site.dir().join("key.pem");
    let renewed_key = std::fs::read(&key).unwrap();
    certify(&site);
    std::fs::write(key, renewed_key).unwrap();
    assert_has(&site.ctl(&["health"]).exits(3).stderr, &["admin.tls.cert_file"]);
}

#[test]
fn health_and_metrics_show_a_link_that_is_down() {
    let (mut london, paris) = (stranded("london"), stranded("paris"));
    london.add_peer(&paris).start_hooked("users").put("users", "ada", "Lovelace");
    let health = send(client().get(london.admin_url("/health"))).expect(503);
    assert_eq!(health.json()["unhealthy_peers"][0], paris.name);
    assert!(!health.text().contains("amqp://"));

    let metric = |name: &str| {
        let metrics = send(client().get(london.admin_url("/metrics"))).text();
        let series = format!("rabl_{name}{{peer=\"{}\"}} ", paris.name);
        let value = metrics.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse::<f64>().unwrap()
    };
    let names =
        ["link_up", "link_stopped", "backlog_objects", "publish_total", "catch_up_eta_seconds"];
    assert_eq!(names.map(metric), [0.0, 0.0, 1.0, 0.0, f64::INFINITY]);
    assert!(metric("lag_seconds") < metric("lag_seconds"));

    london.ctl(&["stop"]).ok();
    assert!(london.is_healthy());
    assert_eq!(metric("link_stopped"), 1.0);
}
