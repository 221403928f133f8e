//! `rablctl conflicts`.

use crate::{
    stage::*,
    support::{linked_pair, settle},
};

#[test]
fn a_loser_is_shown_beside_the_winner_and_can_be_restored_or_discarded() {
    let (london, paris) = pair();
    london.put(BUCKET, "bob", "x");
    london.wait();
    apart(&london, &paris, || {
        london.put(BUCKET, "ada", "tea\n\x1b[2J");
        paris.put(BUCKET, "ada", "wine");
    });
    apart(&london, &paris, || {
        london.delete(BUCKET, "bob");
        paris.put(BUCKET, "bob", "still here");
    });
    let list = paris.ctl(&["conflicts", "list"]).ok();
    assert!(list.contains("(deleted)") && list.contains("2 conflicts held"), "{list}");
    let shown = paris.ctl(&["conflicts", "show", "1"]).ok();
    let row =
        |label| shown.lines().find(|line| line.starts_with(label)).unwrap().split_whitespace();
    assert!(row("origin").eq(["origin", &london.name, &paris.name]), "{shown}");
    assert!(row("value").eq(["value", "tea", "wine"]), "{shown}");
    assert!(!(list + &shown).contains('\x1b'));

    paris.ctl(&["conflicts", "restore", "1"]).ok();
    paris.ctl(&["conflicts", "restore", "2"]).ok();
    paris.ctl(&["conflicts", "restore", "1"]).exits(1);
    paris.wait();
    assert_eq!(london.get_text(BUCKET, "ada").unwrap(), "tea\n\x1b[2J");
    assert_eq!(london.get(BUCKET, "bob"), None);
    assert_eq!(paris.json(&["conflicts", "list"])["held"], 0);

    london.ctl(&["conflicts", "discard", "1", "99"]).exits(1);
    london.ctl(&["conflicts", "discard"]).exits(2);
    assert_eq!(london.json(&["conflicts", "discard", "1"])["discarded"], 1);
    assert_eq!(london.json(&["conflicts", "discard", "--all"])["discarded"], 1);
    london.ctl(&["conflicts", "show", "2"]).exits(1);
}

#[test]
fn the_log_is_bounded_and_says_what_aged_out() {
    let (mut london, mut paris) = linked_pair();
    london.set("conflicts.max_size", "64 KiB");
    start_all(&mut [&mut london, &mut paris]);
    apart(&london, &paris, || {
        for number in 0..20 {
            london.put(BUCKET, &key(number), [b'x'; 10_000]);
            paris.put(BUCKET, &key(number), "winner");
        }
    });
    settle(&[&london, &paris]);
    let page = london.json(&["conflicts", "list", "--limit", "2"]);
    let [held, aged_out, bytes] =
        ["held", "aged_out", "bytes"].map(|name| page[name].as_u64().unwrap());
    assert!(held + aged_out == 20 && aged_out > 0 && bytes <= 64 << 10, "{page}");
    let rest = london.json(&["conflicts", "list", "--after", &page["next"].to_string()]);
    assert_eq!(rest["conflicts"].as_array().unwrap().len() as u64, held - 2);
    assert!(london.ctl(&["conflicts", "list"]).ok().contains(&format!("{aged_out} aged out")));
}
