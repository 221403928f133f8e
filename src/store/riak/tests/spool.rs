use std::fs;

use tempfile::TempDir;

use crate::store::riak::spool::{Loss, Place, Spool};

struct Files {
    dir: TempDir,
    place: Option<Place>,
}

fn record(object: &[u8]) -> Vec<u8> {
    let body = [&7u64.to_be_bytes(), object].concat();
    let header = [(body.len() as u32).to_be_bytes(), crc32fast::hash(&body).to_be_bytes()].concat();
    [&header[..], &crc32fast::hash(&header).to_be_bytes(), &body].concat()
}

fn segment(objects: &[&str]) -> Vec<u8> {
    let records = objects.iter().flat_map(|object| record(object.as_bytes()));
    b"rablspl\x02".iter().copied().chain(records).collect()
}

impl Files {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("spool")).unwrap();
        Self { dir, place: None }
    }

    fn path(&self, number: u64) -> std::path::PathBuf {
        self.dir.path().join(format!("spool/{number:020}.spool"))
    }

    fn write(&self, number: u64, bytes: &[u8]) {
        fs::write(self.path(number), bytes).unwrap();
    }

    /// The objects and losses that have come since the last call.
    fn news(&mut self) -> Vec<String> {
        let (spool, mut news) = (Spool::new(self.dir.path()), Vec::new());
        while let Some(page) = spool.read(self.place).unwrap() {
            news.extend(
                page.records.iter().map(|record| String::from_utf8_lossy(&record.object).into()),
            );
            news.extend(page.loss.map(|loss: Loss| format!("{loss:?}")));
            spool.release(page.next).unwrap();
            self.place = Some(page.next);
        }
        news
    }
}

#[test]
fn consecutive_segments_are_read_once_and_then_deleted() {
    let mut files = Files::new();
    assert!(files.news().is_empty());
    files.write(9, &segment(&["a", "b"]));
    files.write(10, &segment(&["c"]));
    assert_eq!(files.news(), ["a", "b", "c"]);
    assert!(files.news().is_empty());
    assert!(!files.path(9).exists() && files.path(10).exists());
}

#[test]
fn a_record_that_is_still_being_written_is_waited_for() {
    let (mut files, whole) = (Files::new(), segment(&["first", "second"]));
    let mut news = Vec::new();
    for length in 0..=whole.len() {
        files.write(1, &whole[..length]);
        news.extend(files.news());
    }
    assert_eq!(news, ["first", "second"]);
}

#[test]
fn a_finished_segment_torn_at_any_byte_of_a_record_is_a_loss() {
    let whole = segment(&["first", "second"]);
    for length in segment(&["first"]).len() + 1..whole.len() {
        let mut files = Files::new();
        files.write(1, &whole[..length]);
        files.write(2, &segment(&["third"]));
        assert_eq!(files.news(), ["first", "Damaged", "third"], "cut at {length}");
    }
}

#[test]
fn damage_to_any_byte_of_a_record_is_a_loss_and_yields_nothing_false() {
    let whole = segment(&["first", "second", "third"]);
    for index in segment(&["first"]).len()..segment(&["first", "second"]).len() {
        let (mut files, mut damaged) = (Files::new(), whole.clone());
        damaged[index] ^= 0x40;
        files.write(1, &damaged);
        assert_eq!(files.news(), ["first"], "byte {index}");
        files.write(2, &segment(&["fourth"]));
        assert_eq!(files.news(), ["Damaged", "fourth"], "byte {index}");
    }
}

#[test]
fn a_record_inside_a_damaged_value_is_not_taken_for_a_write() {
    let mut files = Files::new();
    let mut bytes = [segment(&[]), record(&record(b"forged"))].concat();
    bytes[9] ^= 1;
    files.write(1, &bytes);
    files.write(2, &segment(&[]));
    assert_eq!(files.news(), ["Damaged"]);
}

#[test]
fn a_segment_that_lost_its_header_or_its_end_is_a_loss() {
    let mut files = Files::new();
    files.write(1, &[0; 64]);
    files.write(2, &segment(&["a", "b"]));
    assert_eq!(files.news(), ["Damaged", "a", "b"]);
    files.write(2, &segment(&["a"]));
    files.write(3, &segment(&["c"]));
    assert_eq!(files.news(), ["Damaged", "c"]);
}

#[test]
fn a_restart_an_overflow_and_a_wipe_are_losses() {
    let mut files = Files::new();
    files.write(10, &segment(&["a"]));
    files.write(12, &segment(&["after a restart"]));
    assert_eq!(files.news(), ["a", "Skipped", "after a restart"]);
    for (gone, next) in [(12, 13), (13, 5)] {
        fs::remove_file(files.path(gone)).unwrap();
        files.write(next, &segment(&["b"]));
        assert_eq!(files.news(), ["Skipped", "b"]);
    }
}

#[test]
fn a_later_format_is_refused_and_kept() {
    let files = Files::new();
    files.write(1, b"rablspl\x03");
    let error =
        Spool::new(files.dir.path()).read(Some(Place { segment: 1, offset: 8 })).unwrap_err();
    assert!(error.to_string().contains("format 3"), "{error}");
}

#[test]
fn format_1_is_read_and_format_2_marks_contested_objects() {
    let mut files = Files::new();
    files.write(1, &[&b"rablspl\x01"[..], &record(b"old")].concat());
    assert_eq!(files.news(), ["old"]);
    files.write(2, &segment(&["written", "\0contested"]));
    let page = Spool::new(files.dir.path()).read(Some(Place { segment: 2, offset: 8 }));
    let records = page.unwrap().unwrap().records;
    let read: Vec<_> = records.iter().map(|one| (one.is_contested, &one.object[..])).collect();
    assert_eq!(read, [(false, &b"written"[..]), (true, b"contested")]);
}
