//! The codec against objects recorded from Riak KV 3.2.0. `eetf` reads the terms independently.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use eetf::Term;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    object::{Bucket, Clock, ClockEntry, Name, Object, Sibling},
    store::riak::{
        codec::{decode, encode},
        fields::Reader,
        term,
    },
};

fn recordings() -> impl Iterator<Item = (Value, Bytes)> {
    include_str!("../../../../tests/data/riak-objects.jsonl").lines().map(|line| {
        let recording: Value = serde_json::from_str(line).unwrap();
        let bytes = unbase64(&recording["repl_v1_b64"]).into();
        (recording, bytes)
    })
}

pub fn recorded(name: &str) -> (Object, Bytes) {
    let (_, bytes) = recordings().find(|(recording, _)| recording["name"] == name).unwrap();
    (decode(&bytes).unwrap(), bytes)
}

fn unbase64(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

fn entry_json(actor: &[u8], counter: u64, timestamp: u64) -> Value {
    let hex: String = actor.iter().map(|byte| format!("{byte:02X}")).collect();
    json!({"actor_hex": hex, "counter": counter, "timestamp": timestamp})
}

fn term_json(term: &Term) -> Value {
    match term {
        Term::Binary(eetf::Binary { bytes }) | Term::ByteList(eetf::ByteList { bytes }) => {
            json!(String::from_utf8_lossy(bytes))
        }
        Term::List(eetf::List { elements }) => elements.iter().map(term_json).collect(),
        // The recording writes a link, `{{Bucket, Key}, Tag}`, as one list.
        Term::Tuple(eetf::Tuple { elements }) => {
            let parts = elements.iter().map(term_json);
            parts.flat_map(|part| part.as_array().cloned().unwrap_or(vec![part])).collect()
        }
        number => serde_json::from_str(&number.to_string()).unwrap(),
    }
}

fn sibling_json(sibling: &Sibling) -> Value {
    let meta = |name: &str| {
        let pair = sibling.content.meta.iter().find(|pair| *pair.0 == *name.as_bytes());
        pair.map(|pair| &pair.1[..])
    };
    let term = |name: &str| {
        meta(&format!("\x01{name}")).map(|value| term_json(&Term::decode(&value[1..]).unwrap()))
    };
    let dot_time = || u64::from_be_bytes(meta("dot-time").unwrap().try_into().unwrap());
    let (time, value, content_type) =
        (sibling.time_us, &sibling.content.value, &sibling.content.content_type);
    json!({
        "value_b64": BASE64_STANDARD.encode(value),
        "content_type": (!content_type.is_empty()).then(|| content_type.to_text()),
        "charset": term("charset"),
        "content_encoding": term("content-encoding"),
        "vtag": meta("vtag").map(String::from_utf8_lossy),
        "user_meta": term("X-Riak-Meta"),
        "indexes": term("index"),
        "links": term("Links"),
        "dot": sibling.dot.as_ref().map(|dot| entry_json(&dot.actor, dot.counter, dot_time())),
        "last_modified": [time / 1_000_000_000_000, time / 1_000_000 % 1_000_000, time % 1_000_000],
        "deleted": sibling.deleted,
    })
}

fn sorted(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<Value> = values.into_iter().collect();
    values.sort_by_key(Value::to_string);
    values
}

#[test]
fn every_recorded_object_decodes_to_its_recorded_meaning() {
    assert_eq!(recordings().count(), 21);
    for (recording, bytes) in recordings() {
        let (name, object) = (&recording["name"], decode(&bytes).unwrap());
        let bucket = Bucket::new(
            recording["bucket_type"].as_str().unwrap_or_default(),
            recording["bucket"].as_str().unwrap(),
        );
        assert_eq!(object.id, bucket.key(unbase64(&recording["key_b64"])), "{name}");

        let clock = object
            .clock
            .entries()
            .iter()
            .map(|entry| entry_json(&entry.actor, entry.counter, entry.timestamp));
        assert_eq!(
            sorted(clock),
            sorted(recording["vclock"].as_array().unwrap().clone()),
            "{name}"
        );

        let mut siblings = recording["siblings"].as_array().unwrap().clone();
        for sibling in &mut siblings {
            sibling.as_object_mut().unwrap().remove("value_text");
        }
        assert_eq!(sorted(object.siblings.iter().map(sibling_json)), sorted(siblings), "{name}");
    }
}

/// An encoded object's bytes, in an order that ignores what `riak_object:equal` ignores: the order
/// of clock entries, of siblings and of metadata.
fn canonical(bytes: &[u8]) -> impl PartialEq + std::fmt::Debug {
    let mut reader = Reader(bytes);
    let names = (reader.u8(), reader.field(), reader.field(), reader.field(), reader.take(2));
    let Ok(Term::List(clock)) = Term::decode(reader.field().unwrap()) else { panic!("no vclock") };
    let mut clock: Vec<String> = clock.elements.iter().map(Term::to_string).collect();
    clock.sort();
    let mut siblings = Vec::new();
    for _ in 0..reader.u32().unwrap() {
        let (value, meta) = (reader.field().unwrap(), reader.field().unwrap());
        let (fixed, pairs) = meta.split_at(14 + usize::from(meta[12]));
        let mut pairs = Reader(pairs);
        let mut pairs: Vec<_> =
            std::iter::from_fn(|| pairs.field().ok().zip(pairs.field().ok())).collect();
        pairs.sort();
        siblings.push((value, fixed, pairs));
    }
    siblings.sort();
    (names, clock, siblings, reader.0)
}

#[test]
fn every_recorded_object_encodes_back_to_an_equal_riak_object() {
    for (recording, bytes) in recordings() {
        let sent = crate::store::encode(&decode(&bytes).unwrap());
        let encoded = encode(&crate::store::decode(&sent).unwrap()).unwrap();
        assert_eq!(canonical(&encoded), canonical(&bytes), "{}", recording["name"]);
    }
}

#[test]
fn a_value_that_is_an_erlang_term_stays_one() {
    let (_, bytes) = recorded("plain");
    let tag = bytes.windows(6).position(|window| window == b"\x01hello").unwrap();
    let mut bytes = bytes.to_vec();
    bytes[tag] = 0;
    let encoded = encode(&decode(&bytes.clone().into()).unwrap()).unwrap();
    assert_eq!(canonical(&encoded), canonical(&bytes));
}

#[test]
fn a_cut_object_is_an_error_and_a_changed_one_is_no_panic() {
    for (_, bytes) in recordings() {
        for index in 0..bytes.len() {
            assert!(decode(&bytes.slice(..index)).is_err());
            let mut changed = bytes.to_vec();
            changed[index] ^= 0xff;
            if let Ok(object) = decode(&changed.into()) {
                let _ = encode(&object);
            }
        }
    }
}

#[test]
fn what_riak_could_not_read_is_refused() {
    let (mut object, _) = recorded("plain");
    object.siblings[0].content.meta.push(("colour".into(), "red".into()));
    assert!(encode(&object).unwrap_err().0.contains("another kind of store"));
    object.siblings.clear();
    assert!(encode(&object).is_err());
}

#[test]
fn user_metadata_and_indexes_read_as_in_the_http_api() {
    let readable = |name| {
        let pairs = crate::store::riak::metadata::readable(&recorded(name).0.siblings[0].content);
        pairs.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>()
    };
    assert_eq!(readable("pb_put_meta_2i"), ["x-riak-meta-colour: red", "x-riak-index-age_int: 7"]);
    let by_http = readable("user_meta_and_2i");
    assert_eq!((by_http.len(), by_http[0].as_str()), (6, "x-riak-meta-colour: blue"));
    assert_eq!(by_http[4], "x-riak-index-big_int: 123456789012345678901234567890");
    assert!(readable("tombstone").is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counters_of_every_width_are_written_as_erlang_reads_them(bits: u64, shift in 0..64u32) {
        let counter = bits >> shift;
        let clock = Clock::from(vec![ClockEntry { actor: Name::new([7]), counter, timestamp: bits }]);
        let mut bytes = Vec::new();
        term::put_clock(&mut bytes, &clock);
        prop_assert_eq!(Term::decode(&bytes[..]).unwrap().to_string(), format!("[{{<<7>>,{{{counter},{bits}}}}}]"));
        prop_assert_eq!(term::decode_clock(&bytes), Ok(clock));
    }
}
