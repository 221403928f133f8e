//! User metadata and indexes as text, under the names that Riak's HTTP API gives them.

use eetf::{Binary, ByteList, List, Term, Tuple};

use crate::object::{Content, Name};

const LISTS: [(&[u8], &[u8]); 2] =
    [(b"\x01X-Riak-Meta", b"x-riak-meta-"), (b"\x01index", b"x-riak-index-")];

/// Only for contents read from this Riak, whose terms Erlang itself has encoded.
pub fn readable(content: &Content) -> Vec<(Name, Name)> {
    let mut readable = Vec::new();
    for (list_name, prefix) in LISTS {
        let list = content.meta.iter().find(|(name, _)| **name == *list_name);
        let list = list.and_then(|(_, tagged)| Term::decode(tagged.strip_prefix(&[0])?).ok());
        let Some(Term::List(List { elements: pairs })) = list else { continue };
        for pair in pairs {
            if let Term::Tuple(Tuple { elements }) = pair
                && let [name, value] = &elements[..]
            {
                // HTTP clients' names are stored with the prefix, and other clients' without.
                let name = text(name).to_ascii_lowercase();
                let name = [prefix, name.strip_prefix(prefix).unwrap_or(&name)].concat();
                readable.push((Name::new(name), Name::new(text(value))));
            }
        }
    }
    readable
}

fn text(term: &Term) -> Vec<u8> {
    match term {
        Term::Binary(Binary { bytes }) | Term::ByteList(ByteList { bytes }) => bytes.clone(),
        Term::List(list) if list.is_nil() => Vec::new(),
        other => other.to_string().into(),
    }
}
