//! The result of one of `doctor`'s checks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    /// What was checked, in a word or two.
    pub check: String,
    pub detail: String,
    pub mend: Option<String>,
}

impl Finding {
    pub fn ok(check: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { level: Level::Ok, check: check.into(), detail: detail.into(), mend: None }
    }

    pub fn warning(
        check: impl Into<String>,
        detail: impl Into<String>,
        mend: impl Into<String>,
    ) -> Self {
        Self { level: Level::Warning, mend: Some(mend.into()), ..Self::ok(check, detail) }
    }

    pub fn failure(
        check: impl Into<String>,
        detail: impl Into<String>,
        mend: impl Into<String>,
    ) -> Self {
        Self { level: Level::Failure, ..Self::warning(check, detail, mend) }
    }
}
