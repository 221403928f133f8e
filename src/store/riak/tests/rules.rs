use super::codec::recorded;
use crate::{
    object::{Bucket, ClockEntry, Object},
    store::riak::rules::{Member, Props, losers},
};

/// A dotless write, as an untyped bucket makes them.
fn write(value: &'static str, time_us: u64, clock: &[(&str, u64)]) -> Object {
    let (mut object, _) = recorded("plain");
    let entries = clock.iter().map(|&(actor, counter)| ClockEntry {
        actor: actor.into(),
        counter,
        timestamp: 0,
    });
    object.clock = entries.collect::<Vec<_>>().into();
    (object.siblings[0].time_us, object.siblings[0].content.value) = (time_us, value.into());
    object
}

fn lost(held: &Object, incoming: &[&Object]) -> Vec<bytes::Bytes> {
    let conflicts = losers(vec![held.clone()], incoming.iter().copied(), 0);
    conflicts
        .into_iter()
        .map(|conflict| conflict.loser.content.value)
        .collect()
}

#[test]
fn the_earlier_of_two_concurrent_writes_loses_at_either_site() {
    let (early, late) = (
        write("early", 1, &[("a", 1)]),
        write("late", 2, &[("b", 1)]),
    );
    assert_eq!(lost(&early, &[&late]), ["early"]);
    assert_eq!(lost(&late, &[&early]), ["early"]);
    assert_eq!(lost(&late, &[&early, &early]), ["early"]);
}

#[test]
fn an_overwritten_value_is_no_loser_whatever_its_time() {
    let (old, new) = (
        write("old", 9, &[("a", 1)]),
        write("new", 2, &[("a", 1), ("b", 1)]),
    );
    assert!(lost(&old, &[&new]).is_empty());
    assert!(lost(&new, &[&old, &new]).is_empty());
}

#[test]
fn a_tie_in_time_saves_both_writes() {
    assert_eq!(
        lost(&write("x", 1, &[("a", 1)]), &[&write("y", 1, &[("b", 1)])]),
        ["y", "x"]
    );
}

#[test]
fn settings_that_lose_data_are_named_with_their_mend() {
    let bucket = Bucket::new("t", "b");
    let objection =
        |name: &str, value: &str| Props([(name.into(), value.into())].into()).objection(&bucket);
    for name in ["write_once", "consistent", "last_write_wins"] {
        assert!(objection(name, "true").unwrap().contains(name));
        assert_eq!(objection(name, "false"), None);
    }
    assert!(
        Props::default()
            .objection(&bucket)
            .unwrap()
            .contains("bucket-type create")
    );

    let mend = |delete_mode: &str| {
        let member = Member {
            name: "riak@one".into(),
            spools: true,
            has_daemon: true,
            delete_mode: delete_mode.into(),
        };
        member.fault().and_then(|fault| fault.mend)
    };
    assert_eq!(mend("keep"), None);
    assert!(mend("3000").unwrap().contains("{delete_mode, keep}"));
    assert!(mend("").unwrap().contains("install-riak-hook"));
}
