//! One written version of an object, as JSON shows it.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use crate::{
    clock::rfc3339,
    object::{Name, Sibling, Site},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub origin: Site,
    pub time: String,
    pub deleted: bool,
    pub content_type: Name,
    /// Set if the value is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Set if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
}

impl From<&Sibling> for Version {
    fn from(sibling: &Sibling) -> Self {
        let bytes = &sibling.content.value;
        let text = str::from_utf8(bytes).ok();
        Self {
            origin: sibling.origin.clone(),
            time: rfc3339(sibling.time_us),
            deleted: sibling.deleted,
            content_type: sibling.content.content_type.clone(),
            value: text.filter(|_| !sibling.deleted).map(Into::into),
            value_base64: text.is_none().then(|| STANDARD.encode(bytes)),
        }
    }
}

impl Version {
    /// The value, unless this is a delete.
    pub fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match &self.value {
            Some(text) => Some(text.as_bytes().into()),
            None => STANDARD.decode(self.value_base64.as_ref()?).ok().map(Into::into),
        }
    }
}
