//! What replicates, and what must not, between real daemons through a real broker.

mod support;

use reqwest::Method;
use support::{Broker, Load, Proxy, Site};
use support::{eventually, eventually_eq, link, linked_pair, noise, running_pair, send, settle};

#[test]
fn writes_flow_both_ways() {
    let (london, paris) = running_pair("users");
    london.put("users", "ada", "Lovelace");
    paris.ctl(&["put", "users", "marie", "Curie"]).ok();
    london.wait();
    paris.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
    assert_eq!(london.ctl(&["get", "users", "marie"]).ok().trim(), "Curie");
}

#[test]
fn an_object_arrives_with_its_metadata_and_version() {
    let (london, paris) = running_pair("b/ü ck%et");
    let (key, value) = ("k/?#\u{1}é".repeat(150), noise(1, 100_000));
    let request = london.object(Method::PUT, "b/ü ck%et", &key);
    let request = request
        .header("content-type", "image/png")
        .header("x-riak-meta-owner", "ada")
        .header("x-riak-index-age_int", "36");
    send(request.body(value.clone())).expect(204);
    london.put("b/ü ck%et", "empty", "");
    london.wait();

    let [there, here] =
        [&paris, &london].map(|site| send(site.object(Method::GET, "b/ü ck%et", &key)));
    assert!(there.body == value);
    assert_eq!(there.header("content-type"), Some("image/png"));
    assert_eq!(there.header("x-riak-meta-owner"), Some("ada"));
    assert_eq!(there.header("x-riak-index-age_int"), Some("36"));
    for name in ["x-riak-vclock", "etag", "last-modified"] {
        assert_eq!(there.header(name).unwrap(), here.header(name).unwrap());
    }
    assert_eq!(paris.get("b/ü ck%et", "empty").unwrap(), b"");
}

#[test]
fn a_one_way_link_carries_nothing_back() {
    let (mut london, mut paris) = linked_pair();
    london.set_peer(&paris, "direction", "send");
    paris.set_peer(&london, "direction", "receive");
    london.start_hooked("users");
    paris.start_hooked("users");

    paris.put("users", "marie", "Curie");
    london.put("users", "ada", "Lovelace");
    london.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
    assert_eq!(london.get("users", "marie"), None);
    assert_eq!(paris.stat("publish"), 0);
    assert_eq!(Broker::shared().queue_depth(&paris.queue_to(&london)), None);
}

#[test]
fn three_sites_converge_under_load() {
    let (mut london, mut paris) = linked_pair();
    let mut tokyo = Site::new("tokyo");
    link(&mut london, &mut tokyo);
    link(&mut paris, &mut tokyo);
    for site in [&mut london, &mut paris, &mut tokyo] {
        site.start_hooked("load");
    }
    let sites = [&london, &paris, &tokyo];
    let load = Load::start(&sites, "load", 200);
    load.advance(300);
    load.finish().assert_replicated(&sites);
}

/// Starts a pair and lets their first contact pass, so that later counts are of writes alone.
fn settled_pair(bucket: &str) -> (Site, Site) {
    let (london, paris) = running_pair(bucket);
    settle(&[&london, &paris]);
    (london, paris)
}

#[test]
fn an_applied_object_is_not_sent_back() {
    let (london, paris) = settled_pair("users");
    for index in 0..20 {
        london.put("users", &index.to_string(), "value");
    }
    london.wait();
    // An echo would be ahead of this write in Paris's log.
    paris.put("users", "marker", "value");
    paris.wait();
    london.wait();
    assert_eq!((london.stat("publish"), paris.stat("consume")), (20, 20));
    assert_eq!((paris.stat("publish"), london.stat("consume")), (1, 1));
}

#[test]
fn only_hooked_buckets_leave_home() {
    let (london, paris) = running_pair("shared");
    london.put("private", "key", "secret");
    send(
        london
            .http(Method::PUT, "/types/other/buckets/shared/keys/typed")
            .header("content-type", "text/plain")
            .body("secret"),
    )
    .expect(204);
    london.put("shared", "early", "public");
    london.wait();
    london.ctl(&["remove-hook", "shared"]).ok();
    london.put("shared", "late", "secret");
    london.ctl(&["add-hook", "markers"]).ok();
    london.put("markers", "last", "public");
    london.wait();

    assert_eq!(paris.get_text("shared", "early").unwrap(), "public");
    assert_eq!(paris.get_text("markers", "last").unwrap(), "public");
    assert_eq!(paris.get("private", "key"), None);
    assert_eq!(paris.get("shared", "late"), None);
    send(paris.http(Method::GET, "/types/other/buckets/shared/keys/typed")).expect(404);
}

#[test]
fn add_hook_sends_what_the_bucket_already_holds() {
    let (london, paris) = settled_pair("other");
    for index in 0..200 {
        london.put("users", &index.to_string(), noise(index, 100));
    }
    london.ctl(&["add-hook", "users"]).ok();
    london.wait();
    for index in 0..200 {
        assert_eq!(paris.get("users", &index.to_string()), Some(noise(index, 100)));
    }
}

#[test]
fn deletes_replicate_and_a_key_can_be_made_again() {
    let (london, paris) = running_pair("users");
    london.put("users", "ada", "Byron");
    london.wait();
    paris.ctl(&["delete", "users", "ada"]).ok();
    paris.wait();
    london.ctl(&["get", "users", "ada"]).exits(1);

    london.put("users", "ada", "Lovelace");
    london.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
}

#[test]
fn concurrent_writes_get_one_winner_and_the_loser_is_kept() {
    let (london, paris) = running_pair("users");
    london.ctl(&["stop"]).ok();
    london.put("users", "ada", "written first");
    paris.put("users", "ada", "written last");
    london.ctl(&["start"]).ok();
    london.wait();
    paris.wait();
    for site in [&london, &paris] {
        assert_eq!(site.get_text("users", "ada").unwrap(), "written last");
    }
    assert!(london.ctl(&["conflicts", "list"]).ok().contains("ada"));
}

#[test]
fn concurrent_writes_to_a_typed_bucket_become_siblings_until_resolved() {
    const CART: &str = "/types/shop/buckets/carts/keys/ada";
    let put = |site: &Site| site.http(Method::PUT, CART).header("content-type", "text/plain");
    let get =
        |site: &Site| send(site.http(Method::GET, CART).header("accept", "multipart/mixed, */*"));
    let (mut london, mut paris) = linked_pair();
    for site in [&mut london, &mut paris] {
        site.start().ctl(&["add-hook", "carts", "--type", "shop"]).ok();
    }
    london.ctl(&["stop"]).ok();
    send(put(&london).body("crumpets")).expect(204);
    send(put(&paris).body("brioche")).expect(204);
    london.ctl(&["start"]).ok();
    london.wait();
    paris.wait();
    for site in [&london, &paris] {
        let siblings = get(site).expect(300).text();
        assert_eq!(siblings.matches("crumpets").count(), 1, "{siblings}");
        assert_eq!(siblings.matches("brioche").count(), 1, "{siblings}");
    }

    // A context read at one site is good at the other.
    let context = get(&london).header("x-riak-vclock").unwrap().to_owned();
    send(put(&paris).header("x-riak-vclock", context).body("both")).expect(204);
    paris.wait();
    assert_eq!(get(&london).expect(200).text(), "both");
}

#[test]
fn stop_holds_both_directions_across_a_restart_and_start_strands_nothing() {
    let (mut london, paris) = running_pair("load");
    let load = Load::start(&[&london, &paris], "load", 100);
    load.advance(30);
    london.ctl(&["stop"]).ok();
    london.put("load", "outward", "held");
    paris.put("load", "inward", "held");
    load.advance(30);
    london.terminate().start();
    load.advance(30);

    assert_eq!(london.producer_state(&paris), "stopped");
    paris.ctl(&["wait", "--timeout", "1s"]).exits(1);
    assert_eq!(paris.get("load", "outward"), None);
    assert_eq!(london.get("load", "inward"), None);

    let writes = load.finish();
    london.ctl(&["start"]).ok();
    writes.assert_replicated(&[&london, &paris]);
    assert_eq!(paris.get_text("load", "outward").unwrap(), "held");
    assert_eq!(london.get_text("load", "inward").unwrap(), "held");
}

#[test]
fn stopping_one_peer_leaves_the_others_running() {
    let (mut london, mut paris) = linked_pair();
    let mut tokyo = Site::new("tokyo");
    link(&mut london, &mut tokyo);
    paris.start();
    tokyo.start();
    london.start_hooked("users").ctl(&["stop", &paris.name]).ok();
    london.put("users", "ada", "Lovelace");
    london.ctl(&["wait", &tokyo.name, "--timeout", "90s"]).ok();
    assert_eq!(tokyo.get_text("users", "ada").unwrap(), "Lovelace");
    assert_eq!(paris.get("users", "ada"), None);

    london.ctl(&["start", &paris.name]).ok();
    london.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
}

#[test]
fn a_site_starts_and_takes_writes_while_no_broker_answers() {
    let network = Proxy::to(Broker::shared().port);
    network.black_hole();
    let (mut london, mut paris) =
        (Site::on("london", &network.url), Site::on("paris", &network.url));
    link(&mut london, &mut paris);
    london.start_hooked("users");
    paris.start();
    london.put("users", "ada", "Lovelace");
    london.ctl(&["wait", "--timeout", "1s"]).exits(1);
    assert_eq!(london.producer_state(&paris), "disconnected");

    network.heal();
    london.wait();
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");
    eventually_eq("London's producer is up", || london.producer_state(&paris), "connected");
    eventually("London is healthy", || london.is_healthy());
}

#[test]
fn rablctl_tells_an_absent_daemon_from_a_wrong_command() {
    let (mut london, _) = linked_pair();
    london.start();
    london.ctl(&["no-such-command"]).exits(2);
    let unknown_peer = london.ctl(&["stop", "atlantis"]);
    assert!(unknown_peer.code != 0 && unknown_peer.stderr.contains("atlantis"), "{unknown_peer:?}");
    london.terminate().ctl(&["status"]).exits(3);
}
