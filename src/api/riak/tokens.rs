//! The opaque strings that clients hand back: vclocks, entity tags and continuations.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::reply::Failure;
use crate::{
    object::{Clock, MAX_NAME_BYTES, Name, Object, ObjectId, Sibling},
    store::{
        embedded::{Hit, Term},
        encode,
    },
};

const FORMAT: u8 = 1;
/// Far more than any actor writes, and far from where counting would stop.
const MAX_COUNTER: u64 = 1 << 60;

/// Adds a check that ties `body` to what it is about. It catches mistakes, not forgeries.
fn seal(subject: u64, body: &[u8]) -> Vec<u8> {
    let check = xxh3_64_with_seed(body, subject).to_le_bytes();
    [&[FORMAT][..], &check, body].concat()
}

fn unseal(subject: u64, sealed: &[u8]) -> Option<&[u8]> {
    let (check, body) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    (*check == xxh3_64_with_seed(body, subject).to_le_bytes()).then_some(body)
}

/// It holds at every site, but for this key alone. One actor writes all of a site's keys, so
/// another key's clock could cover writes that the client never saw, and erase them.
pub fn vclock(object: &Object) -> String {
    STANDARD.encode(seal(object.id.digest(), &encode(&object.clock)))
}

pub fn parse_vclock(id: &ObjectId, token: &[u8]) -> Result<Clock, Failure> {
    let sealed = STANDARD.decode(token).unwrap_or_default();
    let clock =
        unseal(id.digest(), &sealed).and_then(|body| rmp_serde::from_slice::<Clock>(body).ok());
    let clock =
        clock.filter(|clock| clock.entries().iter().all(|entry| entry.counter < MAX_COUNTER));
    clock.ok_or_else(|| {
        Failure::bad("the vclock is malformed or belongs to another key; read this key, and send the X-Riak-Vclock that comes with it")
    })
}

/// The same at every site, and different after any write.
pub fn etag(siblings: &[Sibling]) -> String {
    let versions: Vec<_> = siblings.iter().map(|sibling| (&sibling.dot, sibling.time_us)).collect();
    format!("{:022x}", xxh3_128(&encode(&versions)) >> 40)
}

/// `subject` tells apart the indexes that a continuation could be sent to.
pub fn continuation(subject: u64, hit: &Hit) -> String {
    let term = hit.term.as_ref().map(|term| match term {
        Term::Int(number) => Name::new(number.to_string()),
        Term::Bin(bytes) => bytes.clone(),
    });
    URL_SAFE_NO_PAD.encode(seal(subject, &encode(&(term, &hit.key))))
}

pub fn parse_continuation(subject: u64, field: &[u8], token: &str) -> Result<Hit, Failure> {
    let parse = || {
        let sealed = URL_SAFE_NO_PAD.decode(token).ok()?;
        let (term, key): (Option<Name>, Name) =
            rmp_serde::from_slice(unseal(subject, &sealed)?).ok()?;
        let term = term.map(|term| Term::parse(field, &term)).transpose().ok()?;
        (key.len() <= MAX_NAME_BYTES).then_some(Hit { term, key })
    };
    parse().ok_or_else(|| {
        Failure::bad("the continuation is malformed or belongs to another index; send the one that came with the last page")
    })
}
