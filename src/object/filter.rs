//! Which keys may go to a peer.

use serde::{Deserialize, Serialize};

use super::{Name, ObjectId};

/// Matches the keys that fit every field it gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeyRule {
    /// The bucket type or schema; `default` names untyped buckets.
    #[serde(rename = "type")]
    pub kind: Option<Name>,
    pub bucket: Option<Name>,
    pub prefix: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeyFilter {
    /// If given, a key must match one of these.
    pub only: Option<Vec<KeyRule>>,
    /// A key that matches one of these stays home.
    pub except: Vec<KeyRule>,
}

impl KeyRule {
    pub fn matches(&self, id: &ObjectId) -> bool {
        let kind: &[u8] = if id.bucket.is_typed() { &id.bucket.kind } else { b"default" };
        self.kind.as_deref().is_none_or(|wanted| wanted == kind)
            && self.bucket.as_ref().is_none_or(|wanted| *wanted == id.bucket.name)
            && id.key.starts_with(&self.prefix)
    }
}

impl KeyFilter {
    pub fn allows(&self, id: &ObjectId) -> bool {
        let any = |rules: &[KeyRule]| rules.iter().any(|rule| rule.matches(id));
        self.only.as_deref().is_none_or(any) && !any(&self.except)
    }
}
