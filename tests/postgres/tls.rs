//! `sslmode` and its companions mean what they mean to libpq.

use std::{fs, process::Command};

use rabl::store;

use crate::{
    node,
    server::{Server, give_to_server},
    support::{block_on, eventually, run},
};

/// Makes NAME.crt and NAME.key in the server's folder.
fn certify(server: &Server, name: &str, subject: &str, more: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -keyout {name}.key -out {name}.crt -subj /CN={subject} {more}"
    );
    run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(server.file("")))
        .ok();
    give_to_server(&server.file(&format!("{name}.key")));
}

fn connect(url: &str, more: &str) -> Result<(), String> {
    let (local, _dir) = node::local("london", url, more);
    let outcome = block_on(async { store::open(&local).await?.store.health().await });
    outcome.map_err(|error| error.to_string())
}

#[test]
fn each_sslmode_checks_what_it_promises() {
    let server = Server::create("ssl = on\nssl_ca_file = 'ca.crt'");
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    certify(&server, "ca", "ca", "");
    certify(&server, "stranger", "stranger", "");
    certify(
        &server,
        "server",
        "localhost",
        &format!("{leaf} -addext subjectAltName=DNS:localhost"),
    );
    certify(&server, "client", "client", leaf);
    server.revive();
    let db = server.database("");
    let admin = db.admin();
    let allow = |rules: &str| {
        let loaded = admin.run("SELECT pg_conf_load_time()");
        fs::write(server.file("pg_hba.conf"), rules).unwrap();
        admin.run("SELECT pg_reload_conf()");
        eventually("the rules are read", || admin.run("SELECT pg_conf_load_time()") != loaded);
    };
    let check = |host: &str, options: &str, more: &str, expected: Option<&str>| {
        let options = options.replace("./", server.file("").to_str().unwrap());
        let url =
            format!("{}?hostaddr=127.0.0.1&{options}", db.rabl_url.replace("127.0.0.1", host));
        match (connect(&url, more), expected) {
            (Ok(()), None) => {}
            (Err(error), Some(cause)) if error.contains(cause) && !error.contains("hunter") => {}
            (outcome, _) => panic!("{options}: {outcome:?}"),
        }
    };

    allow("hostssl all all all scram-sha-256");
    let password = "password = 'change me'";
    for (host, options, expected) in [
        ("localhost", "", None),
        ("localhost", "sslmode=disable", Some("no encryption")),
        ("localhost", "sslmode=require&channel_binding=require", None),
        ("localhost", "sslmode=require&sslrootcert=./stranger.crt", Some("UnknownIssuer")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=./ca.crt", None),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=./ca.crt", Some("not valid for name")),
        ("localhost", "sslmode=verify-full&sslrootcert=./ca.crt", None),
        ("localhost", "sslrootcert=system", Some("UnknownIssuer")),
        ("localhost", "sslmode=verify-full", Some("needs a root certificate")),
        ("localhost", "sslmode=yes", Some("use disable")),
    ] {
        check(host, options, password, expected);
    }
    check("localhost", "password=hunter2", "", Some("password authentication failed"));

    allow("hostssl all all all trust clientcert=verify-ca");
    check("localhost", "", "", Some("requires a valid client certificate"));
    check("localhost", "sslcert=./client.crt&sslkey=./client.key", "", None);

    allow("hostnossl all all all trust");
    check("localhost", "", "", None);
    check("localhost", "sslmode=require", "", Some("pg_hba.conf"));
    let (port, name, role) = (server.port, &db.name, &db.role);
    connect(
        &format!("postgres://127.0.0.1:{port}/{name}?user={role}&application_name=rabl@localhost"),
        "",
    )
    .unwrap();
}
