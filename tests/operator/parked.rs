//! `rablctl parked`.

use serde_json::json;

use crate::{assert_has, send_rubbish, support::*};

#[test]
fn parked_items_are_listed_shown_retried_and_discarded() {
    let (mut london, mut paris) = linked_pair();
    london.start_hooked("users");
    paris.set("limits.max_object", "1 KiB").start();
    settle(&[&london, &paris]);
    london.put("users", "large", "x".repeat(2000));
    assert_has(
        &london.ctl(&["wait", "--timeout", "90s"]).exits(1).stderr,
        &["parked", "users/large"],
    );
    send_rubbish(&london, &paris, &["one", "two"]);
    eventually_eq("all are parked", || paris.parked(&london), (2, 1));

    assert_has(&paris.ctl(&["parked", "list"]).ok(), &["users/large", "not a rabl message"]);
    assert_has(&paris.ctl(&["parked", "list", "--limit", "1"]).ok(), &["--after 1"]);
    assert_eq!(paris.json(&["parked", "list", "--after", "2"])["items"][0]["number"], 3);
    assert_eq!(paris.json(&["parked", "show", "1"])["siblings"][0]["value"], "x".repeat(2000));
    assert_eq!(paris.json(&["parked", "show", "2"])["message_base64"], "b25l");
    assert_has(&paris.ctl(&["parked", "retry", "--all"]).exits(1).stderr, &["3 still parked"]);

    paris.ctl(&["parked", "discard", "1", "99"]).exits(1);
    assert_eq!(paris.json(&["parked", "discard", "3"])["removed"], 1);
    assert_eq!(paris.parked(&london), (1, 1));

    paris.set("limits.max_object", "1 MiB").terminate().start();
    paris.ctl(&["parked", "retry", "1"]).ok();
    assert_eq!(paris.get("users", "large").unwrap().len(), 2000);
    paris.ctl(&["parked", "discard", "--all"]).ok();
    assert_eq!(paris.json(&["parked", "list"]), json!({"held": 0, "items": []}));
    london.wait();
}
