use std::{path::Path, sync::Arc, time::Duration};

use bytesize::ByteSize;

use super::{Change, Entry, Keep};
use crate::{
    config::{ChangeLogConfig, Config},
    object::histories::{blank, written},
    store::{Local, StoreError},
};

const FORGET_AT_ONCE: ChangeLogConfig =
    ChangeLogConfig { retain: Duration::ZERO, max_size: ByteSize::gib(1) };

fn open(folder: &Path) -> Local {
    Local::open(Arc::new(
        Config::parse("cluster_name = 'london'", &folder.join("rabl.toml")).unwrap(),
    ))
    .unwrap()
}

/// Commits one change at each time. Even times are to be replicated.
fn append(local: &Local, times: std::ops::RangeInclusive<u64>, keep: Keep) {
    for time_us in times {
        let object = Arc::new(written(&blank(), "london", "value", time_us));
        local
            .log
            .append(
                local.disk.db.batch(),
                vec![Change::local(object, time_us % 2 == 0).at(time_us)],
                keep,
            )
            .unwrap();
    }
}

fn times(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.time_us).collect()
}

#[tokio::test]
async fn entries_and_kept_objects_outlive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let local = open(folder.path());
    append(&local, 1..=2, Keep::Keys);
    append(&local, 3..=3, Keep::Objects);
    let position = local.log.head();
    drop(local);

    let local = open(folder.path());
    let entries = local.log.read(1, usize::MAX).await.unwrap();
    assert_eq!(times(&entries), [2, 3]);
    let attached: Vec<_> =
        entries.iter().map(|entry| entry.change().unwrap().object.is_some()).collect();
    assert_eq!(attached, [false, true]);
    assert!(local.log.history().contains(position));
    assert_ne!(local.log.head().epoch, position.epoch);
}

#[test]
fn the_backlog_counts_only_changes_to_replicate() {
    let folder = tempfile::tempdir().unwrap();
    let local = open(folder.path());
    append(&local, 1..=7, Keep::Keys);
    let backlog = |after| {
        local.log.backlog(after).map(|backlog| (backlog.objects, backlog.oldest_us)).unwrap()
    };
    assert_eq!([backlog(0), backlog(2), backlog(6)], [(3, Some(2)), (2, Some(4)), (0, None)]);
}

#[tokio::test]
async fn a_cursor_holds_entries_against_age_but_not_against_the_size_cap() {
    let folder = tempfile::tempdir().unwrap();
    let local = open(folder.path());
    append(&local, 1..=6, Keep::Keys);
    let _pin = local.log.pin(2);
    local.log.trim(&FORGET_AT_ONCE).unwrap();
    assert_eq!(times(&local.log.read(2, usize::MAX).await.unwrap()), [3, 4, 5, 6]);

    local.log.trim(&ChangeLogConfig { max_size: ByteSize::b(1), ..FORGET_AT_ONCE }).unwrap();
    assert!(matches!(
        local.log.read(2, usize::MAX).await,
        Err(StoreError::Trimmed { offset: 2, floor: 6 })
    ));
    drop(local);
    assert_eq!(
        open(folder.path()).log.head().offset,
        6,
        "offsets go on after an empty log reopens"
    );
}

#[tokio::test]
async fn a_journal_that_has_lost_its_end_is_a_gap() {
    let folder = tempfile::tempdir().unwrap();
    let local = open(folder.path());
    append(&local, 1..=9, Keep::Objects);
    local.log.set_tidemark().unwrap();
    let journal = local.disk.path().join("db/0.jnl");
    drop(local);
    let mut bytes = std::fs::read(&journal).unwrap();
    let last_write = bytes.windows(5).rposition(|window| window == b"value").unwrap();
    bytes.truncate(last_write);
    std::fs::write(&journal, bytes).unwrap();

    let entries = open(folder.path()).log.read(0, usize::MAX).await.unwrap();
    assert_eq!(times(&entries[..8]), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(entries[8].event, super::Event::Gap(None));
}

#[tokio::test]
async fn a_commit_that_was_torn_in_its_headers_is_left_out() {
    let folder = tempfile::tempdir().unwrap();
    append(&open(folder.path()), 1..=2, Keep::Keys);
    // Opened again, the journal has no spare room at its end.
    let local = open(folder.path());
    let journal = local.disk.path().join("db/0.jnl");
    let whole = std::fs::read(&journal).unwrap().len();
    append(&local, 3..=3, Keep::Keys);
    drop(local);
    let bytes = std::fs::read(&journal).unwrap();
    for cut in whole..whole + 40 {
        std::fs::write(&journal, [&bytes[..cut], &[0; 4096]].concat()).unwrap();
        let entries = open(folder.path()).log.read(0, usize::MAX).await.unwrap();
        assert_eq!(times(&entries), [1, 2], "{}", cut - whole);
    }
}

#[tokio::test]
async fn a_reader_never_gets_entries_from_beyond_the_head() {
    let folder = tempfile::tempdir().unwrap();
    let local = open(folder.path());
    let writer = std::thread::spawn({
        let local = local.clone();
        move || append(&local, 1..=300, Keep::Keys)
    });
    while !writer.is_finished() {
        let read = local.log.read(0, usize::MAX).await.unwrap().len() as u64;
        assert!(read <= local.log.head().offset);
    }
    writer.join().unwrap();
}
