//! Counting a message's values before building them: two bytes on the wire can take forty in memory.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// About fifty thousand objects, which is several times the largest parcel that is ever sent.
pub(super) const MAX_VALUES: usize = 2_000_000;

/// Walks any value that we send, and fails when the count runs out.
#[derive(Clone, Copy)]
pub(super) struct Budget<'a>(pub &'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let spent = || D::Error::custom(format_args!("it has more than {MAX_VALUES} parts"));
        self.0.set(self.0.get().checked_sub(1).ok_or_else(spent)?);
        deserializer.deserialize_any(self)
    }
}

macro_rules! pass {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a string, an array or a map")
    }

    pass!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
    pass!(visit_str(&str), visit_bytes(&[u8]));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }
}
