//! No password or token may appear in anything that the programs print or serve.

use reqwest::Method;

use crate::support::{Broker, Site, eventually, free_port, send};

const SECRET: &str = "hunter2hunter2hunter2";

/// Also as `Debug` prints a byte string, which is how a traced AMQP frame would show it.
#[track_caller]
fn assert_hidden(secret: &str, text: &str) {
    let as_bytes = format!("{:?}", secret.as_bytes());
    for form in [secret, as_bytes.trim_matches(['[', ']'])] {
        assert_eq!(text.lines().find(|line| line.contains(form)), None);
    }
}

#[test]
fn a_running_daemon_shows_no_secret_even_when_tracing_failed_logins() {
    let refused = format!("amqp://nobody:{SECRET}@127.0.0.1:{}", Broker::shared().port);
    let absent = format!("amqp://nobody:{SECRET}@127.0.0.1:{}", free_port());
    let (mut london, paris) = (Site::on("london", &refused), Site::new("paris"));
    std::fs::write(london.dir().join("url"), &absent).unwrap();
    london.env.push(("PARIS_URL".into(), refused));
    london.env.push(("RUST_LOG".into(), "trace".into()));
    let sources = "brokers = [{ env = 'PARIS_URL' }, { file = 'url' }]";
    london.set_section(&format!("peers.{}", paris.name), sources);
    london.set("store.token", SECRET).set("log.level", "trace").start();
    eventually("the login has failed", || london.producer_error(&paris).contains("password"));

    let mut printed = Vec::new();
    for command in ["status", "stats", "show-config", "setup", "doctor"] {
        printed.push(london.ctl(&[command]).text());
        printed.push(london.ctl(&["--json", command]).text());
    }
    for path in ["/health", "/metrics", "/"] {
        printed.push(send(london.admin(Method::GET, path)).text());
    }
    printed.push(london.ctl(&["--help"]).text());
    printed.push(london.terminate().log());
    let printed = printed.join("\n");
    assert!(printed.contains("amqp://nobody:"), "the brokers should be named");
    assert_hidden(SECRET, &printed);
    assert_hidden(&london.token(), &printed);
}

#[test]
fn a_mistake_in_the_config_file_does_not_print_the_secret_in_it() {
    let london = Site::on("london", "amqp://127.0.0.1");
    for mistake in [
        "brokers = 'amqp://ann:SECRET@127.0.0.1'",
        "brokers = ['amqp://ann:SECRET@127.0.0.1",
        "brokers = [amqp://ann:SECRET@127.0.0.1]",
        "brokers = ['ann:SECRET@127.0.0.1']",
        "brokers = ['amqp://ann:SECRET@127.0.0.1:99999']",
        "brokers = ['amqp://ann:1/SECRET@127.0.0.1']",
        "brokers = ['amqp://ann:1#SECRET@127.0.0.1']",
        "brokers = ['amqp://127.0.0.1?password=SECRET']",
        "broker = ['amqp://ann:SECRET@127.0.0.1']",
        "[peers]\nparis = 'amqp://ann:SECRET@127.0.0.1'",
        "[peers]\nparis = ['amqp://ann:SECRET@127.0.0.1']",
        "[admin]\ntoken = ['SECRET']",
        "[admin]\ntoken = { value = 'SECRET' }",
        "[store]\nkind = 'embedded'\nurl = 'postgres://ann:SECRET@127.0.0.1'",
    ] {
        let config = format!("cluster_name = 'london'\n{}\n", mistake.replace("SECRET", SECRET));
        std::fs::write(london.config_path(), config).unwrap();
        // `rablctl` goes first: if the file were accepted, `rabld` would not return.
        let complaint = london.ctl(&["status"]).text();
        assert!(complaint.contains("line "), "{mistake}: {complaint}");
        assert_hidden(SECRET, &complaint);
        assert_hidden(SECRET, &crate::support::run(&mut london.command("rabld")).text());
    }
}
