//! What release 0.1.0 stored opens whole.
//!
//! Both fixtures are of a site named `london`, whose link to `released-paris` was stopped before
//! its last write. They stand for data in the field, so they are never written again.

use std::{path::Path, process::Command};

use reqwest::Method;
use serde_json::json;

use crate::{
    stage::*,
    support::{Site, link, run, send},
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/release-0.1.0");
/// Tombstones included.
const OBJECTS: u64 = 6;

fn assert_holds_the_objects(site: &Site) {
    let ada = send(site.object(Method::GET, BUCKET, "ada")).expect(200);
    assert_eq!((&ada.text()[..], ada.header("x-riak-meta-team")), ("Lovelace", Some("red")));
    let indexed = send(site.http(Method::GET, "/buckets/users/index/age_int/30/40")).json();
    assert_eq!(indexed["keys"], json!(["ada"]));
    assert_eq!(site.get(BUCKET, "gone"), None);
    assert_eq!(site.json(&["stats"])["store"]["tombstones"], 1);
    assert_eq!(site.get_text(BUCKET, "contested").unwrap(), "paris's");
    assert_eq!(site.get_text(BUCKET, "unsent").unwrap(), "last words");
    assert!(site.get(BUCKET, "large").unwrap() == [b'x'; 3 << 20]);
    assert_eq!(site.ctl(&["get", "--type", "shop", "carts", "ada"]).ok(), "tea\nmilk\n");
    let props = send(site.http(Method::GET, "/types/shop/buckets/carts/props")).json();
    assert_eq!(props["props"]["ttl"], "100years");
    assert_eq!(site.json(&["hooks"]).as_array().unwrap().len(), 2);
}

#[test]
fn a_data_directory_opens_whole_and_its_link_carries_on() {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    paris.name = "released-paris".into();
    link(&mut london, paris.set("cluster_name", "released-paris"));
    let archive = Path::new(FIXTURES).join("data.tar.gz");
    run(Command::new("tar").arg("-xzf").arg(archive).current_dir(london.dir())).ok();
    assert_holds_the_objects(london.start());

    assert_eq!(london.json(&["conflicts", "show", "1"])["loser"]["value"], "london's");
    assert_eq!(london.json(&["parked", "show", "1"])["message_base64"], "cnViYmlzaA==");
    let changes = london.ctl(&["tail", "--since", "0", "--no-follow"]).ok();
    assert!(
        changes.contains("users/gone  (deleted)") && changes.ends_with("last words\n"),
        "{changes}"
    );
    assert_eq!((&london.producer_state(&paris)[..], london.backlog(&paris)), ("stopped", 1));

    paris.start();
    london.ctl(&["start"]).ok();
    london.wait();
    assert_agree(&london, &paris, OBJECTS);
}

#[test]
fn a_dump_loads_whole() {
    let mut london = Site::new("london");
    london.set("cluster_name", "london").start();
    assert_eq!(london.json(&["load", &format!("{FIXTURES}/london.dump")])["objects"], OBJECTS);
    assert_holds_the_objects(&london);
}
