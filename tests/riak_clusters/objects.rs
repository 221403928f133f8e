//! Objects arrive as Riak's own API shows them at the source.

use reqwest::Method;
use serde_json::json;

use crate::{
    clusters::{Cluster, Pair, unique},
    support::{eventually_eq, noise, send},
};

/// The status, and the lines of the headers and of every sibling, in an order that Riak does not fix.
fn shown(cluster: &Cluster, path: &str) -> (u16, Vec<String>) {
    let reply = cluster.read(path);
    let boundary = reply
        .header("content-type")
        .and_then(|kind| kind.split_once("boundary="))
        .map(|(_, boundary)| boundary);
    // The vclock's encoding follows the order of its entries. `verify` compares its meaning.
    let headers = reply
        .headers
        .iter()
        .filter(|(name, _)| !["date", "x-riak-vclock", "content-length"].contains(&name.as_str()));
    let mut lines: Vec<String> =
        headers.map(|(name, value)| format!("{name}: {value:?}")).collect();
    lines.extend(reply.text().lines().map(String::from));
    lines.retain(|line| {
        boundary.is_none_or(|boundary| !line.contains(boundary) && !line.starts_with("etag"))
    });
    lines.sort();
    (reply.status, lines)
}

#[track_caller]
fn assert_shown_alike(pair: &Pair, path: &str, status: u16, parts: &[&str]) {
    let shown_in_paris = shown(&pair.paris, path);
    assert_eq!(shown(&pair.london, path), shown_in_paris);
    let text = shown_in_paris.1.join("\n");
    assert_eq!(shown_in_paris.0, status, "{text}");
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
}

#[test]
#[ignore = "needs Riak"]
fn rablctl_works_as_on_the_embedded_store_and_nothing_echoes() {
    let pair = Pair::start();
    let bucket = pair.bucket();
    let (london, paris) = (pair.london.first(), pair.paris.last());
    assert!(london.ctl(&["hooks"]).ok().contains(&bucket));
    london.ctl(&["put", &bucket, "ada", "Lovelace"]).ok();
    pair.wait();
    assert_eq!(paris.ctl(&["get", &bucket, "ada"]).ok().trim(), "Lovelace");
    assert_eq!(paris.get_text(&bucket, "ada").unwrap(), "Lovelace");
    let total = |cluster: &Cluster, name| {
        cluster.daemons.iter().map(|daemon| daemon.stat(name)).sum::<u64>()
    };
    assert!(total(&pair.london, "publish") >= 1 && total(&pair.paris, "consume") >= 1);

    paris.ctl(&["delete", &bucket, "ada"]).ok();
    pair.wait();
    london.ctl(&["get", &bucket, "ada"]).exits(1);
    pair.assert_equal();

    let before = total(&pair.paris, "publish");
    london.put(&bucket, "big", noise(1, 5 << 20));
    pair.wait();
    assert!(paris.get(&bucket, "big").unwrap() == noise(1, 5 << 20));
    assert_eq!(total(&pair.paris, "publish"), before);
    assert!(pair.daemons().iter().all(|daemon| daemon.is_healthy()));
}

#[test]
#[ignore = "needs Riak"]
fn metadata_siblings_and_tombstones_arrive_unchanged() {
    let pair = Pair::start();
    let (plain, typed) =
        (format!("/buckets/{}", pair.bucket()), pair.typed_bucket(json!({"allow_mult": true})));
    let headers = [
        ("content-type", "application/json; charset=utf-8"),
        ("x-riak-meta-colour", "blue"),
        ("x-riak-index-age_int", "123456789012345678901234567890"),
        ("link", "</buckets/b/keys/k>; riaktag=\"friend\""),
    ];
    let (described, mixed) = (format!("{plain}/keys/caf%C3%A9%00"), format!("{typed}/keys/mixed"));
    pair.london.write(&described, &headers, "{}");
    pair.london.write(&mixed, &[], "first");
    pair.wait();
    assert_shown_alike(
        &pair,
        &described,
        200,
        &["blue", "age_int", "friend", "etag", "last-modified"],
    );
    let vclock =
        |cluster: &Cluster| cluster.read(&described).header("x-riak-vclock").unwrap().to_owned();
    assert_eq!(vclock(&pair.london), vclock(&pair.paris));

    pair.apart(|| {
        send(pair.london.first().http(Method::DELETE, &mixed)).expect(204);
        pair.london.write(&mixed, &[], "from london");
        // Without the link, which Riak cannot show on a sibling of a typed bucket.
        pair.paris.write(&mixed, &headers[..3], "\"from paris\"");
    });
    assert_shown_alike(
        &pair,
        &mixed,
        300,
        &["from london", "from paris", "X-Riak-Deleted: true", "blue", "Etag"],
    );
    assert!(!pair.paris.read(&mixed).text().contains("first"));

    let context = pair.paris.read(&mixed).header("x-riak-vclock").unwrap().to_owned();
    pair.paris.write(&mixed, &[("x-riak-vclock", &context)], "resolved");
    pair.wait();
    assert_shown_alike(&pair, &mixed, 200, &["resolved"]);
    pair.assert_equal();
}

#[test]
#[ignore = "needs Riak"]
fn data_types_merge_to_the_same_value() {
    let pair = Pair::start();
    let map_update = |name: &str| json!({"update": {"n_counter": 1, format!("{name}_flag"): "enable", "s_set": {"add": name}}});
    let many =
        |prefix: &str| (0..50).map(|number| format!("{prefix}{number:02}")).collect::<Vec<_>>();
    let map = json!({"n_counter": 2, "x_flag": true, "y_flag": true, "s_set": ["x", "y"]});
    for (datatype, in_london, in_paris, merged) in [
        ("counter", json!({"increment": 5}), json!({"decrement": 2}), json!(3)),
        (
            "set",
            json!({"add_all": many("x")}),
            json!({"add_all": many("y")}),
            json!([many("x"), many("y")].concat()),
        ),
        ("map", map_update("x"), map_update("y"), map),
    ] {
        let path = pair.typed_bucket(json!({"datatype": datatype})) + "/datatypes/k";
        pair.apart(|| {
            pair.london.send_json(Method::POST, &path, in_london);
            pair.paris.send_json(Method::POST, &path, in_paris);
        });
        for cluster in pair.both() {
            assert_eq!(send(cluster.first().http(Method::GET, &path)).json()["value"], merged);
        }
        pair.assert_equal();
    }
}

#[test]
#[ignore = "needs Riak"]
fn a_sync_sends_what_the_hook_never_saw() {
    let pair = Pair::start();
    let bucket = unique("bucket");
    for number in 0..300 {
        pair.london.first().put(&bucket, &format!("old-{number}"), "before the hook");
    }
    pair.hook("default", &bucket);
    eventually_eq("the old objects arrive", || pair.london.first().ctl(&["verify"]).code, 0);
    assert_eq!(pair.paris.first().get_text(&bucket, "old-299").unwrap(), "before the hook");

    pair.london.first().ctl(&["remove-hook", &bucket]).ok();
    pair.london.last().put(&bucket, "unhooked", "missed");
    pair.london.last().delete(&bucket, "old-0");
    pair.wait();
    assert_eq!(pair.paris.first().get(&bucket, "unhooked"), None);
    // As the Erlang rabl hooks a bucket, and with no daemon's knowledge.
    let props = json!({"props": {"postcommit": [{"mod": "rabl_hook", "fun": "rablicate"}]}});
    pair.london.send_json(Method::PUT, &format!("/buckets/{bucket}/props"), props);
    pair.london.first().ctl(&["verify"]).exits(1);
    pair.london.first().ctl(&["sync"]).ok();
    assert_eq!(pair.paris.first().get_text(&bucket, "unhooked").unwrap(), "missed");
    assert_eq!(pair.paris.first().get(&bucket, "old-0"), None);
    pair.assert_equal();
}

#[test]
#[ignore = "needs Riak"]
fn the_scheduled_sync_finds_a_write_that_the_hook_missed() {
    let mut pair = Pair::start();
    let bucket = unique("bucket");
    for daemon in &mut pair.london.daemons {
        daemon.terminate().set("sync.every", "2s").start();
    }
    pair.wait();
    pair.london.last().put(&bucket, "k", "missed");
    // Hooked behind the daemons' backs, so that only the schedule can start a sync.
    let props = json!({"props": {"postcommit": [{"mod": "rabl_hook", "fun": "rablicate"}]}});
    pair.london.send_json(Method::PUT, &format!("/buckets/{bucket}/props"), props);
    eventually_eq("it arrives", || pair.paris.first().get(&bucket, "k"), Some(b"missed".into()));
}
