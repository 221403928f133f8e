use super::codec::recorded;
use crate::{
    object::{Bucket, ClockEntry, Object},
    store::riak::{
        member::{Member, State, Status},
        rules::{Props, losers},
        spool::Place,
    },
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
    conflicts.into_iter().map(|conflict| conflict.loser.content.value).collect()
}

#[test]
fn the_earlier_of_two_concurrent_writes_loses_at_either_site() {
    let (early, late) = (write("early", 1, &[("a", 1)]), write("late", 2, &[("b", 1)]));
    assert_eq!(lost(&early, &[&late]), ["early"]);
    assert_eq!(lost(&late, &[&early]), ["early"]);
    assert_eq!(lost(&late, &[&early, &early]), ["early"]);
}

#[test]
fn an_overwritten_value_is_no_loser_whatever_its_time() {
    let (old, new) = (write("old", 9, &[("a", 1)]), write("new", 2, &[("a", 1), ("b", 1)]));
    assert!(lost(&old, &[&new]).is_empty());
    assert!(lost(&new, &[&old, &new]).is_empty());
}

#[test]
fn a_tie_in_time_saves_both_writes() {
    assert_eq!(lost(&write("x", 1, &[("a", 1)]), &[&write("y", 1, &[("b", 1)])]), ["y", "x"]);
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
    assert!(Props::default().objection(&bucket).unwrap().contains("bucket-type create"));

    let mend =
        |state| Member { name: "riak@one".into(), state }.fault().and_then(|fault| fault.mend);
    assert_eq!(mend(State::Up(status())), None);
    assert!(
        mend(State::Up(Status { delete_mode: "3000".into(), ..status() }))
            .unwrap()
            .contains("{delete_mode, keep}")
    );
    assert!(mend(State::LacksModule).unwrap().contains("install-riak-hook"));
}

/// Its daemon has delivered the spool to Paris as far as offset 50.
fn status() -> Status {
    let notice = [("paris".into(), Place { segment: 1, offset: 50 })].into();
    Status {
        spools: true,
        delete_mode: "keep".into(),
        notice: Some(notice),
        notice_age: Default::default(),
    }
}

#[test]
fn a_node_has_delivered_only_what_its_daemon_says() {
    let delivered = |state, peer: &str, offset| {
        Member { name: "riak@one".into(), state }
            .has_delivered(&peer.into(), Place { segment: 1, offset })
    };
    assert!(delivered(State::Up(status()), "paris", 50));
    assert!(!delivered(State::Up(status()), "paris", 51));
    assert!(!delivered(State::Up(status()), "rome", 8));
    assert!(!delivered(State::Down, "paris", 8));
}
