//! Whether one copy of an object holds anything that another lacks, decided without its values.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    object::{Clock, Content, Object, Sibling},
    wire,
};

/// An outline larger than this is cut down to its key and digest, so that any fits in a question.
const MAX_BYTES: usize = 64 << 10;

/// What is wrong with a site's copy of an object, compared with its peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lack {
    Missing,
    /// The peer's copy supersedes it.
    Outdated,
    /// Each copy holds a write that the other has not seen.
    Diverged,
    /// The copies give different contents for one write, so one was changed behind our back.
    Altered,
    /// It fails its checksum.
    Damaged,
}

/// An object with a hash in place of each value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub object: Object,
    digest: u64,
    /// It had too many siblings to show.
    is_cut: bool,
}

impl Outline {
    pub fn of(object: &Object) -> Self {
        let outlined = outlined(object);
        let is_cut = outlined.size() > MAX_BYTES;
        let shown = if is_cut { Object::empty(outlined.id) } else { outlined };
        Self { object: shown, digest: object.digest(), is_cut }
    }

    /// Whether it shows a write that `site` once took itself, and that its `clock` no longer counts.
    pub fn has_write_lost_by(&self, site: &str, clock: &Clock) -> bool {
        let own = self.object.siblings.iter().filter(|sibling| sibling.origin == site);
        own.filter_map(|sibling| sibling.dot.as_ref()).any(|dot| !clock.covers(dot))
    }

    /// What `copy` lacks of the outlined object. `None` means that merging it in would change nothing.
    pub fn lacked_by(&self, copy: &Object) -> Option<Lack> {
        if self.digest == copy.digest() {
            return None;
        }
        if self.is_cut {
            return Some(Lack::Diverged);
        }
        let (offered, held) = (&self.object, outlined(copy));
        let is_altered = |sibling: &Sibling| {
            let same_write = |own: &&Sibling| own.dot.is_some() && own.dot == sibling.dot;
            let facts = |of: &Sibling| (of.time_us, of.expires_us, of.deleted, of.content.clone());
            held.siblings.iter().find(same_write).is_some_and(|own| facts(own) != facts(sibling))
        };
        if offered.siblings.iter().any(is_altered) {
            return Some(Lack::Altered);
        }
        let mut merged = held.clone();
        merged.merge(offered.clone());
        match merged.digest() {
            digest if digest == held.digest() => None,
            digest if digest == offered.digest() => Some(Lack::Outdated),
            _ => Some(Lack::Diverged),
        }
    }
}

fn outlined(object: &Object) -> Object {
    let mut object = object.clone();
    // Whether a value has expired yet depends on the local clock, so it must make no difference.
    object.expire(u64::MAX);
    for sibling in &mut object.siblings {
        let Content { content_type, meta, value } = std::mem::take(&mut sibling.content);
        let mut summary = Vec::new();
        wire::write(&mut summary, &(content_type, meta, xxh3_64(&value)));
        sibling.content.value = xxh3_64(&summary).to_le_bytes().to_vec().into();
    }
    object
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::object::histories::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_copy_lacks_something_exactly_when_a_merge_would_change_it([a, b, _] in replicas()) {
            let mut merged = b.clone();
            merged.merge(a.clone());
            prop_assert_eq!(Outline::of(&a).lacked_by(&b).is_some(), merged.digest() != b.digest());
            prop_assert_eq!(Outline::of(&a).lacked_by(&merged), None);
        }
    }

    #[test]
    fn each_kind_of_difference_is_named() {
        let first = written(&blank(), "london", "tea", 1);
        let second = written(&first, "london", "milk", 2);
        let rival = written(&first, "paris", "wine", 3);
        let mut altered = second.clone();
        altered.siblings[0].content.value = "silk".into();
        let lack = |copy| Outline::of(&second).lacked_by(copy);
        assert_eq!(lack(&first), Some(Lack::Outdated));
        assert_eq!(lack(&rival), Some(Lack::Diverged));
        assert_eq!(lack(&altered), Some(Lack::Altered));
    }

    #[test]
    fn an_object_with_thousands_of_siblings_still_has_a_small_outline() {
        let mut crowded = blank();
        for site in 0..2000 {
            crowded.siblings.extend(written(&blank(), &site.to_string(), "value", 1).siblings);
        }
        let outline = Outline::of(&crowded);
        assert!(outline.object.size() < 100);
        assert_eq!(outline.lacked_by(&crowded), None);
        assert_eq!(outline.lacked_by(&blank()), Some(Lack::Diverged));
    }
}
