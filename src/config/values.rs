//! Kinds of value that several sections use.

use std::{
    cell::RefCell,
    fmt,
    ops::Deref,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    /// The folder of the file being parsed. Serde has no other way to pass it down to every path.
    pub(super) static FOLDER: RefCell<PathBuf> = RefCell::default();
}

/// A path that, if relative, starts at the config file's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PathBuf")]
pub struct FilePath(PathBuf);

impl FilePath {
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(FOLDER.with_borrow(|folder| folder.join(path)))
    }
}

impl From<PathBuf> for FilePath {
    fn from(path: PathBuf) -> Self {
        Self::new(path)
    }
}

impl Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for FilePath {
    fn as_ref(&self) -> &Path {
        self
    }
}

/// A string that cannot be printed: given in place, as `{ env = "NAME" }` or as `{ file = "PATH" }`.
/// It is looked up when used, so `rablctl` can read a config whose secrets it cannot.
#[derive(Clone, Debug)]
pub enum Secret {
    Given(SecretString),
    Env(String),
    File(FilePath),
}

impl Secret {
    pub fn reveal(&self) -> Result<SecretString, String> {
        let text = match self {
            Self::Given(secret) => secret.expose_secret().to_owned(),
            Self::Env(name) => std::env::var(name)
                .map_err(|_| format!("the environment variable {name} is not set to text"))?,
            Self::File(path) => std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read the secret in {}: {error}", path.display()))?
                .trim_start_matches('\u{feff}')
                .trim()
                .to_owned(),
        };
        if text.is_empty() { Err(format!("the secret {self} is empty")) } else { Ok(text.into()) }
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Given(_) => f.write_str("<hidden>"),
            Self::Env(name) => write!(f, "<from ${name}>"),
            Self::File(path) => write!(f, "<from {}>", path.display()),
        }
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            deny_unknown_fields,
            expecting = r#"expected a string, { env = "NAME" } or { file = "PATH" }"#
        )]
        enum Source {
            Given(String),
            Env { env: String },
            File { file: FilePath },
        }
        Ok(match Source::deserialize(deserializer)? {
            Source::Given(text) => Self::Given(text.into()),
            Source::Env { env } => Self::Env(env),
            Source::File { file } => Self::File(file),
        })
    }
}

/// Names of sites, nodes and targets become parts of queue names, which dots separate.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !plain || !(1..=64).contains(&name.len()) {
        Err("use 1 to 64 letters, digits, `-` and `_` for the name".into())
    } else if name == "amq" {
        Err("RabbitMQ reserves the name `amq`; choose another".into())
    } else {
        Ok(())
    }
}
