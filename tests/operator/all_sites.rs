//! Questions to all sites.

use serde_json::{Value, json};

use crate::{assert_has, support::*};

fn counts(survey: &Value) -> Value {
    let sites = survey["sites"].as_array().unwrap().iter();
    sites.map(|site| json!([site["answer"]["objects"], site["answer"]["bytes"]])).collect()
}

#[test]
fn each_site_answers_once_and_a_dead_one_is_named_with_its_last_figures() {
    let (mut london, mut paris) = linked_pair();
    let mut rome = Site::new("rome");
    link(&mut london, &mut rome);
    link(&mut paris, &mut rome);
    for site in [&mut london, &mut paris, &mut rome] {
        site.start_hooked("users");
    }
    for key in ["ada", "alan", "grace"] {
        london.put("users", key, "12345");
    }
    london.delete("users", "alan");
    settle(&[&london, &paris, &rome]);
    rome.ctl(&["stop"]).ok();
    rome.put("users", "edsger", "1");

    let survey = london.ctl(&["--json", "count", "users", "--all-sites"]).exits(0).json();
    assert_eq!(counts(&survey), json!([[2, 10], [2, 10], [3, 11]]));
    eventually_eq(
        "london hears of the write",
        || london.json(&["count", "users"])["awaited"].clone(),
        1,
    );
    let everywhere = london.ctl(&["status", "--all-sites"]).ok();
    assert_has(&everywhere, &[&format!("{}: healthy", paris.name), "3 of 3 sites answered"]);

    rome.kill();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let status = london.ctl(&["status", "--all-sites"]).exits(1).stdout;
            let missing = format!("2 of 3 sites answered; missing: {}", rome.name);
            assert_has(
                &status,
                &["NO ANSWER", "ago it was healthy, with a backlog of 1", &missing],
            );
        });
        let survey = london.ctl(&["--json", "count", "users", "--all-sites"]).exits(1).json();
        assert_eq!(counts(&survey), json!([[2, 10], [2, 10], [null, null]]));
        assert_eq!((&survey["complete"], &survey["answered"]), (&json!(false), &json!(2)));
        let last_known = &survey["sites"][2]["last_known"];
        assert_eq!(last_known["count"]["objects"], 3);
        assert!(last_known["age_seconds"].as_f64().unwrap() >= 4.0);
    });
}

#[test]
fn a_site_that_only_a_peer_knows_makes_the_answer_incomplete() {
    let (mut london, mut paris) = linked_pair();
    let rome = Site::new("rome");
    london.start();
    paris.add_peer(&rome).start();
    london.wait();
    let count = london.ctl(&["count", "users", "--all-sites"]).exits(1).stdout;
    assert_has(
        &count,
        &[&format!("{}: NO ANSWER: it is a peer of {}", rome.name, paris.name), "2 of 3"],
    );
}

#[test]
fn count_shows_what_a_reader_sees_after_a_conflict() {
    let (london, paris) = running_pair("users");
    london.put("users", "deleted-last", "old");
    settle(&[&london, &paris]);
    london.ctl(&["stop"]).ok();
    london.put("users", "deleted-last", "a loser");
    london.put("users", "written-twice", "a loser");
    paris.delete("users", "deleted-last");
    paris.put("users", "written-twice", "won");
    london.ctl(&["start"]).ok();
    settle(&[&london, &paris]);
    assert_eq!(counts(&london.json(&["count", "users", "--all-sites"])), json!([[1, 3], [1, 3]]));
}
