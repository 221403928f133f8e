//! Buckets without siblings: Riak keeps one write, and the conflict log keeps the other.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::json;

use crate::{
    clusters::{Cluster, Pair, unique},
    support::{Site, send},
};

/// The key and value of every loser that the cluster's daemons hold.
fn losers(cluster: &Cluster) -> BTreeSet<(String, String)> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let listed = |daemon: &Site| daemon.json(&["conflicts", "list", "--limit", "1000"]);
    let pages = cluster.daemons.iter().map(listed);
    let conflicts = pages.flat_map(|page| page["conflicts"].as_array().unwrap().clone());
    conflicts.map(|one| (text(&one["key"]), text(&one["loser"]["preview"]))).collect()
}

fn actors_in(vclock: &str) -> usize {
    let deflated = STANDARD.decode(vclock).unwrap();
    match eetf::Term::decode(flate2::read::DeflateDecoder::new(&deflated[..])).unwrap() {
        eetf::Term::List(entries) => entries.elements.len(),
        other => panic!("{other} is no vclock"),
    }
}

#[test]
#[ignore = "needs Riak"]
fn the_write_that_riak_drops_goes_to_the_conflict_log() {
    let pair = Pair::start();
    let bucket = pair.bucket();
    pair.london.first().put(&bucket, "calm", "one");
    pair.wait();
    pair.paris.first().put(&bucket, "calm", "two");
    pair.apart(|| {
        pair.london.last().put(&bucket, "contested", "the loser");
        pair.paris.last().put(&bucket, "contested", "the winner");
    });
    for cluster in pair.both() {
        assert_eq!(cluster.first().get_text(&bucket, "contested").unwrap(), "the winner");
    }
    // London held the loser when the winner came, whichever site was the first to hear.
    let list = |daemon: &&Site| daemon.ctl(&["conflicts", "list"]).ok();
    assert!(!pair.daemons().iter().map(list).collect::<String>().contains("calm"));
    let holder =
        pair.london.daemons.iter().find(|daemon| list(daemon).contains("contested")).unwrap();
    assert!(holder.ctl(&["conflicts", "show", "1"]).ok().contains("the loser"));

    holder.ctl(&["conflicts", "restore", "1"]).ok();
    pair.wait();
    assert_eq!(pair.paris.first().get_text(&bucket, "contested").unwrap(), "the loser");
    pair.assert_equal();
}

#[test]
#[ignore = "needs Riak"]
fn riak_is_left_with_the_winner_alone_with_dots_or_without() {
    let pair = Pair::start();
    let plain = format!("/buckets/{}", pair.bucket());
    for bucket in [plain, pair.typed_bucket(json!({"allow_mult": false}))] {
        let (path, loser) = (format!("{bucket}/keys/k"), format!("lost in {:.6}", &bucket[1..]));
        pair.apart(|| {
            pair.london.write(&path, &[], &loser);
            pair.paris.write(&path, &[], "the winner");
        });
        assert!(losers(&pair.london).contains(&("k".into(), loser)));
        for cluster in pair.both() {
            // This would show any sibling that a replica had kept.
            let props = json!({"props": {"allow_mult": true}});
            cluster.send_json(Method::PUT, &format!("{bucket}/props"), props);
            assert_eq!(cluster.read(&format!("{path}?r=all")).text(), "the winner");
        }
    }
}

#[test]
#[ignore = "needs Riak"]
fn a_write_that_races_the_apply_on_a_one_way_link_is_never_a_silent_loser() {
    let (pair, bucket) = (Pair::start(), unique("bucket"));
    pair.london.first().ctl(&["add-hook", &bucket]).ok();
    pair.wait();
    let mut concurrent = Vec::new();
    for number in 0..600 {
        let key = number.to_string();
        pair.london.first().put(&bucket, &key, "london");
        // Each read moves the local write a little later, across the moment of the apply.
        (0..number % 12).for_each(|_| drop(pair.paris.first().get(&bucket, "absent")));
        let put = pair.paris.first().object(Method::PUT, &bucket, &key);
        let put = put.query(&[("returnbody", "true")]).header("content-type", "text/plain");
        if actors_in(send(put.body("paris")).header("x-riak-vclock").unwrap()) == 1 {
            concurrent.push(key);
        }
    }
    pair.wait();
    assert!((1..600).contains(&concurrent.len()), "the writes fell on both sides of the apply");
    let losers = losers(&pair.paris);
    concurrent.retain(|key| !losers.contains(&(key.clone(), "london".into())));
    assert_eq!(concurrent, [""; 0], "these keys lost a write unlogged");
}

#[test]
#[ignore = "needs Riak"]
fn a_loser_is_logged_even_if_both_writes_together_pass_riaks_size_limit() {
    let pair = Pair::start();
    let bucket = pair.bucket();
    pair.apart(|| {
        pair.london.first().put(&bucket, "heavy", "l".repeat(26 << 20));
        pair.paris.first().put(&bucket, "heavy", "p".repeat(26 << 20));
    });
    let is_londons = |(key, value): &(String, String)| key == "heavy" && value.starts_with('l');
    assert!(losers(&pair.london).iter().any(is_londons));
    assert_eq!(pair.london.first().get(&bucket, "heavy").unwrap()[0], b'p');
}
