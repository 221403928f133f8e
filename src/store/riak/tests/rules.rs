use super::codec::recorded;
use crate::{
    object::{Bucket, Content, Sibling},
    store::riak::{
        member::{Member, State, Status},
        rules::{Props, losers},
        spool::Place,
    },
};

/// The values that are logged from an object with these dotless siblings, oldest first.
fn lost(writes: &[(&'static str, u64)]) -> Vec<bytes::Bytes> {
    let (mut object, _) = recorded("plain");
    let plain = object.siblings.remove(0);
    for &(value, time_us) in writes {
        let content = Content { value: value.into(), ..plain.content.clone() };
        object.siblings.push(Sibling { time_us, content, ..plain.clone() });
    }
    losers(&object, 0).into_iter().map(|conflict| conflict.loser.content.value).collect()
}

#[test]
fn all_but_the_latest_of_concurrent_writes_lose() {
    assert_eq!(lost(&[("early", 1), ("middle", 2), ("late", 3)]), ["early", "middle"]);
    assert!(lost(&[("same", 1), ("same", 2)]).is_empty());
}

#[test]
fn a_tie_in_time_saves_both_writes() {
    assert_eq!(lost(&[("x", 1), ("y", 1)]), ["x", "y"]);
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
