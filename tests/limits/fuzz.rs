//! Seeded mutation fuzzing of the decoders, and of what runs on their output.
//!
//! `RABL_FUZZ_SEED` chooses other inputs, and `RABL_FUZZ_SCALE` multiplies their number.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use rabl::config::Config;
use rabl::dump::{BucketInfo, Ending, Header, Reader, Record};
use rabl::link::{Lane, Ledger, Load, Presence, Receiver, Sender};
use rabl::object::{Epoch, History};
use rabl::wire::{self, Body, Echo, Heartbeat, Message, Parcel, Receipt, Transmission};
use reqwest::Method;
use tokio_util::codec::Decoder;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::forge::{Forger, SEAL_BYTES, plain_parcel, sample_object, seal};
use crate::messages::assert_link_works;
use crate::support::{Broker, PATIENCE, Site, running_pair, send, setting, settle};

/// MessagePack's extremes and its largest headers.
const PACKED: &[&[u8]] = &[
    b"\x00",
    b"\x01",
    b"\xc0",
    b"\xc3",
    b"\xff",
    b"\x90",
    b"\xa0",
    b"\xc4\x00",
    b"\xce\xff\xff\xff\xff",
    b"\xcf\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\xcf\x80\0\0\0\0\0\0\0",
    b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xdd\xff\xff\xff\xff",
    b"\xdb\xff\xff\xff\xff",
];
const TEXTUAL: &[&[u8]] = &[
    b"",
    b"0",
    b"-1",
    b"99999999999999999999",
    b"18446744073709551615",
    b"%",
    b"%00",
    b"%ff",
    b"/",
    b",",
    b"\"",
    b"'",
    b"=",
    b"&",
    b"\n",
    b"[",
    b"{",
    b".",
    b" ",
    b"\xc3\xa9",
    b"\xff",
];

/// Damaged copies of the samples.
fn mutants<'a>(
    samples: &'a [Vec<u8>],
    tokens: &'a [&[u8]],
    count: u64,
) -> impl Iterator<Item = Vec<u8>> + 'a {
    let mut rng = Rng::with_seed(setting("RABL_FUZZ_SEED", 1));
    (0..count * setting("RABL_FUZZ_SCALE", 1)).map(move |_| {
        let mut bytes = rng.choice(samples).unwrap().clone();
        for _ in 0..rng.usize(1..=3) {
            let at = rng.usize(..=bytes.len());
            let donor = rng.choice(samples).unwrap();
            let (removed, inserted) = match rng.u8(..8) {
                0 => (rng.usize(1..16), Vec::new()),
                1 => (1, vec![rng.u8(..)]),
                2 => (
                    0,
                    donor
                        .iter()
                        .skip(rng.usize(..donor.len()))
                        .take(rng.usize(1..32))
                        .copied()
                        .collect(),
                ),
                3 => (0, rng.choice(tokens).unwrap().to_vec()),
                _ => (1, rng.choice(tokens).unwrap().to_vec()),
            };
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        bytes
    })
}

/// Counts the inputs that `consume` accepts, and shows any on which it panics.
fn count_accepted(
    inputs: impl Iterator<Item = Vec<u8>>,
    mut consume: impl FnMut(&[u8]) -> bool,
) -> usize {
    let accepted = inputs.filter(|input| {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| consume(input)));
        outcome.unwrap_or_else(|_| panic!("on the input b\"{}\"", input.escape_ascii()))
    });
    accepted.count()
}

/// One message of each kind, without its seal. Those for the link's queue come first.
fn sample_messages(forger: &Forger) -> Vec<Vec<u8>> {
    let plain = plain_parcel(vec![sample_object()]);
    let uncompressed = Bytes::from([&[0], &plain[..]].concat());
    let heartbeat = Heartbeat {
        echoes: vec![Echo { epoch: 1, stamp_us: 1, held_us: 1 }],
        history: History {
            log: 1,
            epochs: vec![Epoch { id: 1, start: 0 }, Epoch { id: 2, start: 1 }],
        },
        ..Heartbeat::default()
    };
    let receipt = Receipt {
        session: 1,
        seen: 1,
        applied: vec![0..1, 2..3],
        staged: vec![(1, 1)],
        ..Receipt::default()
    };
    let empty = Bytes::new;
    [
        forger.piece(1, 0, true, uncompressed.clone()),
        forger.piece(1, 0, false, uncompressed),
        forger.piece(1, 0, true, wire::compress(&plain_parcel(vec![sample_object(); 9]))),
        forger.message(Body::Probe(Transmission { session: 1, sequence: 2, settled: 1 }), empty()),
        forger.message(Body::Heartbeat(heartbeat), empty()),
        forger.message(Body::Receipt(receipt), empty()),
        forger.message(Body::Question { id: 1, topic: "status".into() }, wire::compress(b"\xc0")),
        forger.message(Body::Answer { id: 1, error: None }, wire::compress(b"\xc0")),
    ]
    .map(|message| message[SEAL_BYTES..].to_vec())
    .into()
}

/// Decodes a message and gives it to the state machine that would get it.
fn take_message(message: &Bytes) -> Option<()> {
    const NOW_US: u64 = 10_000_000;
    let Message { envelope, payload } = Message::decode(message).ok()?;
    let mut receiver = Receiver::new(1 << 20);
    match envelope.body.clone() {
        Body::Piece(piece) => {
            let whole = receiver.accept(1, piece, wire::decompress(&payload).ok()?).ok()??;
            receiver.applied(piece.transmission.session, piece.parcel);
            for object in Parcel::unpack(&whole).ok()?.objects {
                let mut merged = sample_object();
                merged.merge(object.clone());
                merged.expire(NOW_US);
                merged.write(&"one".into(), Default::default());
                std::hint::black_box((object.digest(), object.size(), object.id.to_string()));
            }
        }
        Body::Probe(transmission) => receiver.see(1, transmission),
        Body::Heartbeat(heartbeat) => {
            let (mut ledger, mut presence) =
                (Ledger::default(), Presence::new("a".into(), "embedded".into(), 1));
            ledger.witness(&envelope.node, envelope.position);
            ledger.check(&envelope.node, &heartbeat.history);
            presence.hear(&envelope, heartbeat, payload, 0, NOW_US, NOW_US);
            std::hint::black_box((presence.echoes(NOW_US), presence.refusal(NOW_US)));
        }
        Body::Receipt(receipt) => {
            let mut sender = Sender::new(1, 0, 1 << 20);
            for start in 0..3 {
                let pieces = vec![Bytes::from_static(b"piece"); 2];
                sender.offer(
                    Load {
                        lane: Lane::Live,
                        offsets: start..start + 1,
                        pieces,
                        objects: 1,
                        note: (),
                    },
                    false,
                    0,
                );
            }
            while sender.transmit(false, NOW_US).is_ok() {}
            sender.receive(&receipt, NOW_US);
            assert!(sender.cursor() <= 3);
            while sender.transmit(false, NOW_US).is_ok() {}
        }
        _ => {}
    }
    Some(())
}

#[test]
fn no_message_makes_the_decoders_or_the_state_machines_panic() {
    let samples = sample_messages(&Forger { from: "a".into(), to: "b".into() });
    let accepted = count_accepted(mutants(&samples, PACKED, 50_000), |input| {
        take_message(&seal(input)).is_some()
    });
    assert!(accepted > 1000, "only {accepted} got past the decoders");
}

/// A dump of one frame for each payload, with right checksums.
fn dump_of(payloads: &[&[u8]]) -> Vec<u8> {
    let (mut dump, mut chain) = (b"rabldump\x01".to_vec(), 0);
    for payload in payloads {
        let checked = [&(payload.len() as u32).to_be_bytes()[..], &[1], payload].concat();
        chain = xxh3_64_with_seed(&checked, chain);
        dump.extend(chain.to_be_bytes().into_iter().chain(checked));
    }
    dump
}

fn is_whole(dump: &[u8]) -> bool {
    let (mut reader, mut bytes) = (Reader::default(), BytesMut::from(dump));
    std::iter::from_fn(|| reader.decode_eof(&mut bytes).transpose()).all(|record| record.is_ok())
}

#[test]
fn no_dump_makes_its_reader_panic_and_no_damaged_one_passes() {
    let header = Header {
        site: "london".into(),
        store: "embedded".into(),
        position: Default::default(),
        time_us: 1,
        estimate: Some(1),
    };
    let (bucket, settings) = (sample_object().id.bucket, [("ttl".into(), "1s".into())].into());
    let payloads = [
        Record::Header(header),
        Record::Bucket(BucketInfo { bucket, hooked: true, settings }),
        Record::Objects(vec![sample_object()]),
        Record::Objects(vec![sample_object(); 99]),
        Record::Ending(Ending { objects: 100, ..Ending::default() }),
    ]
    .map(|record| {
        let mut plain = Vec::new();
        wire::write(&mut plain, &record);
        wire::compress(&plain).to_vec()
    });
    let whole = [dump_of(&payloads.each_ref().map(Vec::as_slice))];
    assert!(is_whole(&whole[0]));
    let damaged = mutants(&whole, PACKED, 10_000).filter(|dump| *dump != whole[0]);
    assert_eq!(count_accepted(damaged, is_whole), 0);

    let accepted = count_accepted(mutants(&payloads, PACKED, 20_000), |payload| {
        is_whole(&dump_of(&[&payloads[0], payload, &payloads[4]]))
    });
    assert!(accepted > 200, "only {accepted} got past the decoders");
}

#[test]
fn no_config_file_makes_its_reader_panic() {
    let sample =
        "cluster_name = 'london'\nbrokers = ['amqp://a:b@h:1/v?heartbeat=5', { env = 'E' }]
[store]\nkind = 'embedded'\nlisten = '127.0.0.1:1'\n[change_log]\nretain = '1h'\nmax_size = '1 GiB'
[peers.paris]\nbrokers = ['amqps://h']\nwindow = 1000000\nbandwidth = '1 MB'\ndirection = 'both'\n";
    let accepted = count_accepted(mutants(&[sample.into()], TEXTUAL, 5_000), |input| {
        Config::parse(&String::from_utf8_lossy(input), Path::new("/rabl.toml")).is_ok()
    });
    assert!(accepted > 50, "only {accepted} were valid");
}

#[test]
fn a_daemon_outlives_mangled_messages() {
    let (london, paris) = running_pair("users");
    settle(&[&london, &paris]);
    let (broker, queue) = (Broker::shared(), london.queue_to(&paris));
    let samples = sample_messages(&Forger { from: london.name.clone(), to: paris.name.clone() });
    let (for_queue, for_inbox) = samples.split_at(4);

    // Each takes a session of its own, or all but the first would be passed over as repeats.
    let renumber = |(session, input): (u64, Vec<u8>)| match Message::decode(&seal(&input)) {
        Ok(mut message) => {
            if let Body::Piece(piece) = &mut message.envelope.body {
                piece.transmission.session = session;
            }
            message.encode()
        }
        Err(_) => seal(&input),
    };
    let messages: Vec<Bytes> = (2..).zip(mutants(for_queue, PACKED, 3_000)).map(renumber).collect();
    broker.enqueue(&queue, &messages);
    let messages: Vec<Bytes> =
        mutants(for_inbox, PACKED, 1_000).map(|input| seal(&input)).collect();
    broker.publish(&format!("{queue}.control"), &paris.name, &messages);

    assert_link_works(&london, &paris);
    assert!(paris.stat("consume") > 20 && paris.stat("decode_error") > 20);
    // What it stored must not trip what reads it.
    send(paris.http(Method::GET, "/types/type/buckets/forged/keys/key"));
    for command in [&["status"][..], &["parked", "list"], &["conflicts", "list"], &["dump"]] {
        let output = paris.ctl(command);
        assert!(matches!(output.code, 0 | 1), "{}", output.stderr);
    }
}

#[test]
fn a_daemon_outlives_mangled_requests() {
    let mut site = Site::new("london");
    site.start().put("b", "k", "value");
    let read = send(site.object(Method::GET, "b", "k"));
    let (vclock, etag) = (read.header("x-riak-vclock").unwrap(), read.header("etag").unwrap());
    let request = |start: &str, headers: &str, body: &str| {
        format!("{start} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
            .into_bytes()
    };
    let (text, json) =
        ("Content-Type: text/plain; charset=utf-8\r\n", "Content-Type: application/json\r\n");
    let described = format!(
        "{text}X-Riak-Vclock: {vclock}\r\nX-Riak-Meta-A: b\r\nX-Riak-Index-n_int: 1, 2\r\nLink: </buckets/b/keys/k>; riaktag=\"t\"\r\n"
    );
    let conditional = format!(
        "If-None-Match: {etag}\r\nIf-Modified-Since: Sat, 01 Jan 2000 00:00:00 GMT\r\nAccept: multipart/mixed, */*;q=0.5\r\n"
    );
    let samples = [
        request("PUT /buckets/b/keys/k?returnbody=true&w=2", &described, "value"),
        request("POST /types/t/buckets/b/keys", text, "value"),
        request("GET /buckets/b/keys/k?r=quorum", &conditional, ""),
        request("DELETE /buckets/b/keys/k?timeout=10", "", ""),
        request("GET /buckets/b/keys?keys=stream", "", ""),
        request("GET /buckets/b/index/n_int/0/9?max_results=1&return_terms=true", "", ""),
        request("GET /buckets/b/index/$key/a/z?term_regex=%5Ek&stream=true", "", ""),
        request(
            "PUT /buckets/c/props",
            json,
            r#"{"props":{"allow_mult":true,"ttl":"10s","n_val":3}}"#,
        ),
    ];
    let succeeded = count_accepted(mutants(&samples, TEXTUAL, 2_000), |input| {
        let mut stream = TcpStream::connect(("127.0.0.1", site.store_port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reply = Vec::new();
        // The daemon may hang up at any point.
        let _ = stream.write_all(input).and_then(|()| stream.shutdown(Shutdown::Write));
        let _ = stream.read_to_end(&mut reply);
        assert!(!reply.starts_with(b"HTTP/1.1 500"), "{}", reply.escape_ascii());
        reply.starts_with(b"HTTP/1.1 2")
    });
    assert!(succeeded > 50, "only {succeeded} succeeded");
    crate::assert_within_memory_cap(&site);
}
