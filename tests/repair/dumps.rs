//! `rablctl dump` and `load`.

use std::{collections::BTreeMap, fs, io::Write, net::TcpStream, process::Command};

use bytes::BytesMut;
use rabl::{
    dump::{Reader, Record},
    object::{Name, Object},
};
use reqwest::Method;
use serde_json::json;
use tokio_util::codec::Decoder;

use crate::{
    stage::*,
    support::{Site, binary, eventually, link, noise, run, send, settle},
};

/// Dumps a site to a new file, and returns its path and position.
fn dump(site: &Site) -> (String, String) {
    let path = site.dir().join(format!("{}.dump", fastrand::u32(..))).display().to_string();
    let dumped = site.ctl(&["--json", "dump", &path]).exits(0).json();
    (path, dumped["position"].as_str().unwrap().into())
}

fn objects_in(path: &str) -> Vec<Object> {
    let (mut reader, mut bytes) = (Reader::default(), BytesMut::from(&fs::read(path).unwrap()[..]));
    let records = std::iter::from_fn(|| reader.decode_eof(&mut bytes).unwrap());
    records
        .flat_map(|record| if let Record::Objects(page) = record { page } else { Vec::new() })
        .collect()
}

#[test]
fn a_dump_restores_versions_tombstones_settings_and_hooks() {
    let mut london = Site::new("london");
    let props = json!({"props": {"allow_mult": true}});
    send(london.start_hooked(BUCKET).http(Method::PUT, "/buckets/carts/props").json(&props))
        .expect(204);
    send(london.http(Method::PUT, "/buckets/empty/props").json(&props)).expect(204);
    fill(&london, 0..100);
    london.put(BUCKET, "large", noise(1, 5 << 20));
    london.delete(BUCKET, &key(0));
    london.put("carts", "ada", "tea");
    london.put("carts", "ada", "milk");
    let (path, _) = dump(&london);

    fs::remove_dir_all(london.kill().data_dir()).unwrap();
    assert_eq!(london.start().json(&["load", &path])["objects"], 102);
    assert_eq!(objects_in(&dump(&london).0), objects_in(&path));
    assert_eq!(london.get(BUCKET, "large").unwrap(), noise(1, 5 << 20));
    send(london.object(Method::GET, "carts", "ada")).expect(300);
    let empty = send(london.http(Method::GET, "/buckets/empty/props")).json();
    assert_eq!(empty["props"]["allow_mult"], true);
    assert_eq!(london.json(&["hooks"]), json!([{"type": "", "bucket": BUCKET}]));

    london.put(BUCKET, &key(1), "later");
    london.delete(BUCKET, &key(2));
    send(london.http(Method::DELETE, "/buckets/carts/props")).expect(204);
    assert!(london.ctl(&["load", &path]).ok().contains("carts: it keeps its settings"));
    assert_eq!(london.get_text(BUCKET, &key(1)).unwrap(), "later", "a load undoes no write");
    assert_eq!(london.get(BUCKET, &key(2)), None);
}

#[test]
fn a_restored_bucket_gets_its_settings_though_a_peer_has_filled_it_first() {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    link(&mut london, &mut paris);
    let props = json!({"props": {"allow_mult": true}});
    send(london.start().http(Method::PUT, "/buckets/carts/props").json(&props)).expect(204);
    paris.start_hooked("carts").put("carts", "ada", "tea");
    paris.wait();
    let (path, _) = dump(&london);

    fs::remove_dir_all(london.kill().data_dir()).unwrap();
    london.start();
    eventually("the peer has sent it back", || london.get("carts", "ada").is_some());
    london.ctl(&["load", &path]).ok();
    let restored = send(london.http(Method::GET, "/buckets/carts/props")).json();
    assert_eq!(restored["props"]["allow_mult"], true);
}

#[test]
fn a_dump_can_be_piped_to_another_site_whose_peers_then_get_it() {
    let (mut london, mut paris, mut rome) =
        (Site::new("london"), Site::new("paris"), Site::new("rome"));
    link(&mut paris, &mut rome);
    start_all(&mut [&mut paris, &mut rome]);
    fill(london.start_hooked(BUCKET), 0..50);
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" --config "$1" dump | "$0" --config "$2" load"#]);
    run(shell.args([binary("rablctl"), london.config_path(), paris.config_path()])).ok();
    settle(&[&paris, &rome]);
    assert_eq!(rome.get(BUCKET, &key(49)).unwrap(), value(49));
}

#[test]
fn a_cut_off_or_damaged_dump_is_refused_before_anything_is_loaded() {
    let (mut london, mut paris) = (Site::new("london"), Site::new("paris"));
    london.start().put(BUCKET, "a", noise(1, 3 << 20));
    london.put(BUCKET, "b", noise(2, 3 << 20));
    let (path, _) = dump(&london);
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 1000] ^= 1;
    paris.start();
    for (bytes, problem) in [
        (&whole[..whole.len() - 1], "cut off"),
        (&[], "cut off"),
        (&flipped, "damaged"),
        (b"name,age\n", "not a rabl dump"),
    ] {
        fs::write(&path, bytes).unwrap();
        let said = paris.ctl(&["load", &path]).exits(1).text();
        assert!(said.contains(problem), "{said}");
    }
    assert_eq!(paris.get(BUCKET, "a"), None);
    let refusal = send(paris.admin(Method::POST, "/api/load").body(flipped)).expect(409);
    assert!(refusal.text().contains("damaged"));
}

#[test]
fn a_dump_and_the_changes_after_its_position_equal_the_store() {
    const WRITES: u64 = 600;
    let mut london = Site::new("london");
    fill(london.start_hooked(BUCKET), 0..2000);
    let (path, position) = std::thread::scope(|threads| {
        threads.spawn(|| {
            for number in 0..WRITES {
                london.put(BUCKET, &key(number * 7 % 300), number.to_string());
            }
        });
        dump(&london)
    });
    london.delete(BUCKET, &key(5));

    let contents = |path: &str| -> BTreeMap<Name, Option<Vec<u8>>> {
        let entry = |object: Object| {
            let winner = object.winner().filter(|winner| !winner.deleted);
            (object.id.key.clone(), winner.map(|winner| winner.content.value.to_vec()))
        };
        objects_in(path).into_iter().map(entry).collect()
    };
    let mut rebuilt = contents(&path);
    for line in london.ctl(&["--json", "tail", "--since", &position, "--no-follow"]).ok().lines() {
        let change: serde_json::Value = serde_json::from_str(line).unwrap();
        let value = change["value"].as_str().filter(|_| change["deleted"] == false);
        rebuilt.insert(change["key"].as_str().unwrap().into(), value.map(Into::into));
    }
    assert!(rebuilt == contents(&dump(&london).0));
}

#[test]
fn what_a_load_took_in_before_a_crash_reaches_the_peers() {
    let (mut rome, (mut london, paris)) = (Site::new("rome"), pair());
    rome.start().put(BUCKET, "ada", "Lovelace");
    let whole = fs::read(dump(&rome).0).unwrap();
    let mut upload = TcpStream::connect(("127.0.0.1", london.admin_port)).unwrap();
    let headers =
        format!("authorization: Bearer {}\r\ncontent-length: {}", london.token(), whole.len());
    write!(upload, "POST /api/load HTTP/1.1\r\nhost: 127.0.0.1\r\n{headers}\r\n\r\n").unwrap();
    upload.write_all(&whole[..whole.len() - 1]).unwrap();
    eventually("the object is loaded", || london.get(BUCKET, "ada").is_some());
    london.kill().start().wait();
    assert_eq!(paris.get_text(BUCKET, "ada").unwrap(), "Lovelace");
}
