//! Hostile messages in a link's queue.

use bytes::Bytes;
use rabl::object::Name;
use rabl::wire::{self, MAX_PAYLOAD_BYTES, VERSION};

use crate::assert_within_memory_cap;
use crate::forge::{Forger, plain_parcel, sample_object, seal};
use crate::support::{Broker, Site, linked_pair, running_pair, settle};

/// Puts the messages in Paris's queue, checks that Paris survives them and goes on, and says how
/// many it parked.
fn deliver(messages: impl FnOnce(&Forger) -> Vec<Bytes>) -> (u64, u64) {
    let (london, paris) = running_pair("users");
    settle(&[&london, &paris]);
    let forger = Forger { from: london.name.clone(), to: paris.name.clone() };
    Broker::shared().enqueue(&london.queue_to(&paris), &messages(&forger));
    assert_link_works(&london, &paris);
    paris.parked(&london)
}

pub fn assert_link_works(london: &Site, paris: &Site) {
    london.put("users", "after", "value");
    // Not `wait`, which fails while a forged object is parked.
    crate::support::eventually("a real write arrives", || paris.get("users", "after").is_some());
    assert_within_memory_cap(paris);
}

#[test]
fn messages_that_lie_about_lengths_or_nest_deeply_are_parked() {
    let huge = |marker: u8| [marker, 0xff, 0xff, 0xff, 0xff];
    let nested = [&[0x81, 0xa1, b'x'][..], &[0x91; 200_000]].concat();
    let parked = deliver(|forger| {
        [
            vec![seal(&[&[VERSION, 0x96][..], &huge(0xdb)].concat())],
            vec![seal(&[&[VERSION][..], &nested].concat())],
            forger.parcel(1, &[&[0x92][..], &huge(0xdd)].concat()),
            forger.parcel(2, &[&[0x92, 0x91, 0x93, 0x92, 0x92][..], &huge(0xc6)].concat()),
            forger.parcel(3, &nested),
        ]
        .concat()
    });
    assert_eq!(parked, (5, 0));
}

#[test]
fn messages_that_decompress_hugely_are_parked() {
    let honest = wire::compress(&vec![0; MAX_PAYLOAD_BYTES + 1]);
    let claiming =
        |bytes: u32| Bytes::from([&honest[..1], &bytes.to_be_bytes(), &honest[5..]].concat());
    let parked = deliver(|forger| {
        let payloads = [claiming(100), claiming(u32::MAX), honest.clone()];
        (1..)
            .zip(payloads)
            .map(|(number, payload)| forger.piece(number, 0, true, payload))
            .collect()
    });
    assert_eq!(parked, (3, 0));
}

#[test]
fn parcels_that_never_end_are_dropped() {
    let zeros = wire::compress(&vec![0; MAX_PAYLOAD_BYTES]);
    deliver(|forger| {
        let one_endless = (0..40).map(|index| forger.piece(1, index, false, zeros.clone()));
        let many_begun = (2..42).map(|number| forger.piece(number, 0, false, zeros.clone()));
        one_endless.chain(many_begun).collect()
    });
}

#[test]
fn a_parcel_too_large_to_hold_is_parked_as_such_and_fails_wait() {
    let (mut london, mut paris) = linked_pair();
    paris.set("limits.max_object", "1 KiB").start();
    london.start_hooked("users").put("users", "large", vec![0; 33 << 20]);
    let complaint = london.ctl(&["wait", "--timeout", "90s"]).exits(1).stderr;
    assert!(complaint.contains("raise limits.max_object"), "{complaint}");
    assert_eq!([paris.stat("consume_fail"), paris.stat("decode_error")], [1, 0]);
    assert!(paris.json(&["parked", "show", "1"])["object"].is_null());

    paris.terminate().set("limits.max_object", "64 MiB").start();
    paris.ctl(&["parked", "retry", "1"]).exits(1);
    paris.ctl(&["sync"]).ok();
    paris.ctl(&["parked", "discard", "1"]).ok();
    london.wait();
    assert_eq!(paris.get("users", "large").unwrap().len(), 33 << 20);
}

#[test]
fn a_small_message_cannot_unpack_into_millions_of_parts() {
    let mut object = sample_object();
    let part = (Name::new("~"), Name::new(""));
    object.siblings[0].content.meta = vec![part.clone()];
    let (plain, mut one) = (plain_parcel(vec![object]), Vec::new());
    wire::write(&mut one, &[&part]);
    let at = plain.windows(one.len()).position(|window| window == one).unwrap();
    let count = 10_000_000_u32;
    let many = [&[0xdd][..], &count.to_be_bytes(), &one[1..].repeat(count as usize)].concat();
    let swollen = [&plain[..at], &many, &plain[at + one.len()..]].concat();

    let (messages, objects) = deliver(|forger| forger.parcel(1, &swollen));
    assert_eq!(messages + objects, 1);
}
