//! Objects with believable pasts, for property tests.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{Bucket, Clock, Content, Name, Object, Sibling, Write};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn blank() -> Object {
    Object::empty(Bucket::untyped("bucket").key("key"))
}

/// `object` after `site` has read it and written `value`.
pub fn written(object: &Object, site: &str, value: &str, time_us: u64) -> Object {
    let content = Some(Content { value: value.to_owned().into(), ..Content::default() });
    let mut object = object.clone();
    let context = object.clock.clone();
    object.write(
        &site.into(),
        Write { content, context, time_us, origin: site.into(), expires_us: None },
    );
    object
}

pub fn values<'a>(siblings: impl IntoIterator<Item = &'a Sibling>) -> Vec<&'a str> {
    siblings.into_iter().map(|sibling| str::from_utf8(&sibling.content.value).unwrap()).collect()
}

/// Three copies of one key after random writes, deletes, expiries and exchanges between them.
pub fn replicas() -> impl Strategy<Value = [Object; 3]> {
    let value = prop::option::weighted(0.8, prop::collection::vec(any::<u8>(), 0..40));
    let step = (0..3_usize, 0..3_usize, 0..5_u8, value, 0..4_u64, prop::option::of(0..4_u64));
    prop::collection::vec(step, 0..24).prop_map(|steps| {
        let mut copies = [blank(), blank(), blank()];
        for (site, other, action, value, time_us, expires_us) in steps {
            let other = copies[other].clone();
            let copy = &mut copies[site];
            let context = match action {
                0 => Clock::default(),
                1 => copy.clock.clone(),
                2 => other.clock,
                3 => {
                    copy.merge(other);
                    continue;
                }
                _ => {
                    copy.expire(time_us);
                    continue;
                }
            };
            let content = value.map(|value| Content {
                content_type: "text/plain".into(),
                meta: vec![("colour".into(), Name::new(&value))],
                value: value.into(),
            });
            let origin = site.to_string();
            copy.write(
                &Name::new(&origin),
                Write { content, context, time_us, origin: origin.into(), expires_us },
            );
        }
        copies
    })
}
