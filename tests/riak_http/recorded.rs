//! Replays exchanges recorded from Riak KV 3.2.0, and compares our answers with Riak's.
//!
//! Opaque strings differ, so each of Riak's is paired with ours where it first appears. From then
//! on it is swapped for ours, in requests and in expected answers alike.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Server,
    support::{Reply, send},
};

#[derive(Deserialize)]
struct Exchange {
    name: String,
    request: Message,
    response: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    method: String,
    path: String,
    status: u16,
    headers: Vec<(String, String)>,
    body_b64: String,
}

#[derive(Default)]
struct Opaque(BTreeMap<String, String>);

impl Opaque {
    fn pair(&mut self, riaks: &str, ours: &str) {
        let known = self.0.entry(riaks.into()).or_insert(ours.into());
        assert_eq!(known, ours, "Riak gave {riaks} both times");
    }

    fn swap(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (riaks, ours)| text.replace(riaks, ours))
    }

    /// Pairs what follows `marker` in two texts, up to the end of a line or a JSON string.
    fn pair_after(&mut self, marker: &str, riaks: &str, ours: &str) {
        let after = |text: &'_ str| -> Vec<String> {
            let rests = text.split(marker).skip(1);
            rests.map(|rest| rest.split(['\r', '\n', '"']).next().unwrap().into()).collect()
        };
        for (riaks, ours) in
            after(riaks).iter().zip(after(ours)).filter(|(riaks, _)| !riaks.is_empty())
        {
            self.pair(riaks, &ours);
        }
    }
}

#[test]
fn every_recorded_exchange_gets_riaks_answer() {
    let (server, mut opaque) = (Server::start(), Opaque::default());
    let lines = include_str!("recorded.jsonl").lines();
    assert_eq!(lines.clone().count(), 52);
    for line in lines {
        let Exchange { name, request, response } = serde_json::from_str(line).unwrap();
        println!("{name}");
        let mut replayed =
            server.request(request.method.parse().unwrap(), &opaque.swap(&request.path), &[]);
        for (name, value) in &request.headers {
            replayed = replayed.header(name, opaque.swap(value));
        }
        let ours =
            send(replayed.body(STANDARD.decode(request.body_b64).unwrap())).expect(response.status);
        let is_error_page =
            response.status > 400 && response.headers.iter().any(|(_, value)| value == "text/html");
        if is_error_page {
            // Riak sends its web server's HTML. We say what is wrong.
            assert_eq!(ours.header("content-type"), Some("text/plain"));
        } else {
            compare_headers(&response, &ours, &mut opaque);
            compare_bodies(&STANDARD.decode(response.body_b64).unwrap(), &ours, &mut opaque);
        }
    }
}

fn compare_headers(riaks: &Message, ours: &Reply, opaque: &mut Opaque) {
    let is_empty = riaks.headers.contains(&("Content-Length".into(), "0".into()));
    for (name, value) in &riaks.headers {
        let own = || ours.header(name).unwrap_or_else(|| panic!("no {name}"));
        match name.as_str() {
            "Vary" | "Content-Length" | "Transfer-Encoding" => continue,
            "Content-Type" if is_empty => continue,
            "Last-Modified" => {
                httpdate::parse_http_date(own()).unwrap();
                continue;
            }
            "X-Riak-Vclock" | "ETag" => {
                opaque.pair(value.trim_matches('"'), own().trim_matches('"'))
            }
            "Location" => opaque.pair_after("/keys/", value, own()),
            "Content-Type" => opaque.pair_after("boundary=", value, own()),
            _ => {}
        }
        assert_eq!(own(), opaque.swap(value), "{name}");
    }
    for name in ours.headers.keys().filter(|name| name.as_str().starts_with("x-riak")) {
        let mut names = riaks.headers.iter().map(|(riaks, _)| riaks);
        assert!(
            names.any(|riaks| riaks.eq_ignore_ascii_case(name.as_str())),
            "Riak sends no {name}"
        );
    }
}

fn compare_bodies(riaks: &[u8], ours: &Reply, opaque: &mut Opaque) {
    let (riaks_text, text) = (String::from_utf8_lossy(riaks), ours.text());
    match ours.header("content-type").unwrap_or("") {
        "application/json" => {
            opaque.pair_after("\"continuation\":\"", &riaks_text, &text);
            assert_eq!(unordered(&text), unordered(&opaque.swap(&riaks_text)));
        }
        multipart if multipart.starts_with("multipart/") => {
            let boundary = multipart.rsplit('=').next().unwrap();
            assert_eq!(parts(&text, boundary), parts(&opaque.swap(&riaks_text), boundary));
        }
        _ if ours.status == 300 => {
            opaque.pair_after("\n", &riaks_text, &text);
            assert_eq!(text, opaque.swap(&riaks_text));
        }
        _ => assert_eq!(ours.body, riaks),
    }
}

/// A series of JSON objects as one, with its lists sorted: Riak's come in no order.
fn unordered(json: &str) -> BTreeMap<String, Vec<String>> {
    let mut fields = BTreeMap::<String, Vec<String>>::new();
    for object in serde_json::Deserializer::from_str(json).into_iter::<BTreeMap<String, Value>>() {
        for (name, mut value) in object.unwrap() {
            // There is no ring, so no node is its claimant.
            value.as_object_mut().map(|props| props.remove("claimant"));
            let items = value.as_array().cloned().unwrap_or(vec![value]);
            let field = fields.entry(name).or_default();
            field.extend(items.iter().map(Value::to_string));
            field.sort();
        }
    }
    fields
}

/// Each part's lines, sorted, with the values of tags and dates left out.
fn parts(body: &str, boundary: &str) -> Vec<Vec<String>> {
    let line = |line: &str| match line.split_once(": ") {
        Some((name @ ("Etag" | "Last-Modified"), _)) => name.to_owned(),
        _ => line.to_owned(),
    };
    let parts = body.split(boundary).map(|part| part.split("\r\n").map(line).collect());
    let mut parts: Vec<Vec<String>> = parts.collect();
    parts.iter_mut().for_each(|lines| lines.sort());
    parts.sort();
    parts
}
