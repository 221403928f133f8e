//! Bucket properties: the hook, and those under which replication would go wrong.

use reqwest::Method;
use serde_json::json;

use crate::{
    clusters::{Pair, create_type, unique},
    support::{eventually, eventually_eq},
};

#[test]
#[ignore = "needs Riak"]
fn other_hooks_are_kept() {
    let pair = Pair::start();
    let (london, bucket) = (&pair.london, unique("bucket"));
    let (theirs, ours) = (
        json!({"mod": "erlang", "fun": "phash2"}),
        json!({"mod": "rabl_hook", "fun": "rablicate"}),
    );
    london.send_json(
        Method::PUT,
        &format!("/buckets/{bucket}/props"),
        json!({"props": {"postcommit": [theirs]}}),
    );
    london.everywhere(&["add-hook", &bucket]);
    assert_eq!(london.props(&bucket)["postcommit"], json!([theirs, ours]));
    london.everywhere(&["remove-hook", &bucket]);
    assert_eq!(london.props(&bucket)["postcommit"], json!([theirs]));
}

#[test]
#[ignore = "needs Riak"]
fn buckets_that_would_lose_data_are_refused() {
    let pair = Pair::start();
    let refusal = |kind: &str| {
        let output = pair.london.first().ctl(&["add-hook", "--type", kind, "b"]);
        assert_ne!(output.code, 0);
        output.text()
    };
    assert!(refusal("never-created").contains("bucket-type create"));
    for (props, named) in [
        (json!({"write_once": true}), "write_once"),
        (
            json!({"last_write_wins": true, "allow_mult": false, "dvv_enabled": false}),
            "last_write_wins",
        ),
    ] {
        let kind = unique("type");
        create_type(&pair.london.nodes, &kind, props);
        assert!(refusal(&kind).contains(named));
    }
}

#[test]
#[ignore = "needs Riak"]
fn objects_of_a_type_that_the_sink_lacks_are_parked_until_it_has_it() {
    let pair = Pair::start();
    let (kind, flowing) = (unique("type"), pair.bucket());
    create_type(&pair.london.nodes, &kind, json!({}));
    pair.london.first().ctl(&["add-hook", "--type", &kind, "b"]).ok();
    let path = format!("/types/{kind}/buckets/b/keys/k");
    pair.london.write(&path, &[], "early");
    pair.london.last().put(&flowing, "k", "later");
    eventually("the link flows on", || pair.paris.first().get(&flowing, "k").is_some());
    eventually("it is parked", || {
        pair.paris.everywhere(&["parked", "list"]).concat().contains("bucket-type create")
    });

    create_type(&pair.paris.nodes, &kind, json!({}));
    eventually_eq("it is applied", || pair.paris.read(&path).text(), "early");
}

#[test]
#[ignore = "needs Riak"]
fn an_object_past_the_sibling_limit_is_parked() {
    let pair = Pair::start();
    let bucket = pair.typed_bucket(json!({"allow_mult": true}));
    let (crowded, other) = (format!("{bucket}/keys/crowded"), format!("{bucket}/keys/other"));
    pair.tell_all("stop");
    for (cluster, number) in pair.both().into_iter().cycle().zip(0..120) {
        cluster.write(&crowded, &[], &number.to_string());
    }
    pair.london.write(&other, &[], "flows");
    pair.tell_all("start");
    eventually_eq("the link flows on", || pair.paris.read(&other).text(), "flows");
    eventually("it is parked", || {
        pair.paris.everywhere(&["parked", "list"]).concat().contains("too_many_siblings")
    });
}

#[test]
#[ignore = "needs Riak"]
fn a_hook_on_a_bucket_type_covers_its_buckets() {
    let (pair, kind) = (Pair::start(), unique("type"));
    let hook = json!({"postcommit": [{"mod": "rabl_hook", "fun": "rablicate"}]});
    create_type(&pair.london.nodes, &kind, hook);
    create_type(&pair.paris.nodes, &kind, json!({}));
    let path = format!("/types/{kind}/buckets/unnamed/keys/k");
    pair.london.write(&path, &[], "inherited");
    pair.wait();
    assert_eq!(pair.paris.read(&path).text(), "inherited");
    assert!(pair.london.first().ctl(&["hooks"]).ok().contains("unnamed"));
    pair.assert_equal();
}
