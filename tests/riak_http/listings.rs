//! Listings and index queries, beyond what the recording shows.

use rabl::{
    object::{Bucket, Content},
    store::Store,
};
use serde_json::{Value, json};

use crate::{Server, support::block_on};

#[test]
fn ranges_are_in_order_and_include_both_ends() {
    let server = Server::start();
    for (key, number, name) in [("a", "10", "x,y"), ("b", "-3", "x"), ("c", "9", "xa, z")] {
        let terms = [("x-riak-index-n_int", number), ("x-riak-index-name_bin", name)];
        server.put(&format!("/buckets/b/keys/{key}"), &terms, "v").expect(204);
    }
    for (query, keys) in [
        ("n_int/-3/10", json!(["b", "c", "a"])),
        ("n_int/-2/9", json!(["c"])),
        ("n_int/10/-3", json!([])),
        ("name_bin/x", json!(["b"])),
        ("NAME_bin/x,y", json!(["a"])),
        ("name_bin/xa/z", json!(["c", "c"])),
        ("other_bin/a/z", json!([])),
        ("$key/b/c", json!(["b", "c"])),
        ("$bucket/_", json!(["a", "b", "c"])),
    ] {
        let found = server.get(&format!("/buckets/b/index/{query}")).expect(200);
        assert_eq!(found.json(), json!({ "keys": keys }), "{query}");
    }
    let streamed = server.get("/buckets/b/index/n_int/-5/0?stream=true&return_terms=true");
    assert!(streamed.text().contains("\r\n\r\n{\"results\":[{\"-3\":\"b\"}]}\r\n--"));
}

#[test]
fn long_listings_and_their_pages_hold_each_key_once() {
    let server = Server::start();
    let keys: Vec<String> = (0..1200).map(|number| format!("{number:01000}")).collect();
    let content = Content {
        meta: vec![("x-riak-index-same_bin".into(), "term".into())],
        ..Content::default()
    };
    let put = |key| server.site.store.put(Bucket::untyped("b").key(key), Some(content.clone()));
    block_on(futures_util::future::try_join_all(keys.iter().map(put))).unwrap();
    assert!(server.get("/buckets/b/keys?keys=true").json() == json!({ "keys": keys }));

    for index in ["same_bin/term", "$bucket/_"] {
        let (mut paged, mut continuation) = (Vec::<Value>::new(), Some(String::new()));
        while let Some(after) = continuation {
            let page =
                server.get(&format!("/buckets/b/index/{index}?max_results=400{after}")).json();
            paged.extend_from_slice(page["keys"].as_array().unwrap());
            continuation =
                page["continuation"].as_str().map(|token| format!("&continuation={token}"));
        }
        assert!(paged == keys, "{index}");
    }
}

#[test]
fn a_bucket_is_listed_while_it_holds_a_value() {
    let server = Server::start();
    for bucket in ["emptied", "kept"] {
        server.put(&format!("/buckets/{bucket}/keys/k"), &[], "v").expect(204);
    }
    server.delete("/buckets/emptied/keys/k", &[]).expect(204);
    assert_eq!(
        server.get("/buckets?buckets=stream").text(),
        r#"{"buckets":["kept"]}{"buckets":[]}"#
    );
}
