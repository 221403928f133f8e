//! How names become keys in the database, so that a bucket, or an index of one, is a range.

use fjall::Slice;

use crate::object::{Bucket, Name, ObjectId};

const ESCAPED_ZERO: [u8; 2] = [0, 0xff];
const END: [u8; 2] = [0, 1];

/// Appends a part that others may follow. Parts sort as their bytes do.
pub fn push_part(key: &mut Vec<u8>, part: &[u8]) {
    for (index, run) in part.split(|&byte| byte == 0).enumerate() {
        if index > 0 {
            key.extend_from_slice(&ESCAPED_ZERO);
        }
        key.extend_from_slice(run);
    }
    key.extend_from_slice(&END);
}

/// Takes the first part off a key.
pub fn take_part(key: &mut &[u8]) -> Name {
    let end = key.windows(2).position(|pair| pair == END);
    let (escaped, rest) = key.split_at(end.unwrap_or(key.len()));
    *key = rest.get(END.len()..).unwrap_or_default();
    if !escaped.contains(&0) {
        return Name::new(escaped);
    }
    let kept = (0..escaped.len()).filter(|&index| index == 0 || escaped[index - 1] != 0);
    Name::new(kept.map(|index| escaped[index]).collect::<Vec<u8>>())
}

pub fn of_kind(kind: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(96);
    push_part(&mut key, kind);
    key
}

pub fn of_bucket(bucket: &Bucket) -> Vec<u8> {
    let mut key = of_kind(&bucket.kind);
    push_part(&mut key, &bucket.name);
    key
}

pub fn of_object(id: &ObjectId) -> Slice {
    let mut key = of_bucket(&id.bucket);
    key.extend_from_slice(&id.key);
    key.into()
}

pub fn to_object(mut key: &[u8]) -> ObjectId {
    let bucket = Bucket { kind: take_part(&mut key), name: take_part(&mut key) };
    ObjectId { bucket, key: Name::new(key) }
}

/// The least key above all that start with `prefix`, which must end with a part.
pub fn past(mut prefix: Vec<u8>) -> Vec<u8> {
    if let Some(last) = prefix.last_mut() {
        *last += 1;
    }
    prefix
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::object::histories::seeded;

    fn id() -> impl Strategy<Value = ObjectId> {
        let name = || prop::collection::vec(prop::sample::select(vec![0u8, 1, 2, 0xff]), 0..4);
        (name(), name(), name()).prop_map(|(kind, name, key)| Bucket::new(kind, name).key(key))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn keys_round_trip_in_order_and_buckets_never_overlap(a in id(), b in id()) {
            prop_assert_eq!(&to_object(&of_object(&a)), &a);
            prop_assert_eq!(of_object(&a).cmp(&of_object(&b)), a.cmp(&b));
            let bucket = of_bucket(&a.bucket)..past(of_bucket(&a.bucket));
            prop_assert_eq!(bucket.contains(&of_object(&b).to_vec()), a.bucket == b.bucket);
        }
    }
}
