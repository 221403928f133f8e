//! Reading a config file, and saying where it is wrong.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{Config, Contradiction, StoreConfig, values::FOLDER};

#[derive(Debug, thiserror::Error)]
#[error("{}{place}: {problem}", file.display())]
pub struct ConfigError {
    file: PathBuf,
    place: String,
    problem: String,
}

pub(super) fn later<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StoreConfig, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| StoreConfig::default())
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let unreadable = |error: std::io::Error| ConfigError {
            file: file.into(),
            place: String::new(),
            problem: format!("cannot read the config file: {error}"),
        };
        let text = std::fs::read_to_string(file).map_err(unreadable)?;
        Self::parse(&text, &std::path::absolute(file).map_err(unreadable)?)
    }

    /// Parses `text` as the contents of `file`, where relative paths start.
    pub fn parse(text: &str, file: &Path) -> Result<Self, ConfigError> {
        let error_at = |span: Option<Range<usize>>, key: Option<&str>, problem: String| {
            let line =
                span.map(|span| format!(", line {}", text[..span.start].matches('\n').count() + 1));
            let place =
                line.unwrap_or_default() + &key.map(|key| format!(", `{key}`")).unwrap_or_default();
            ConfigError { file: file.into(), place, problem }
        };
        // Only the message is shown, never the line: it may hold a password.
        let document = DeTable::parse(text)
            .map_err(|error| error_at(error.span(), None, error.message().into()))?;
        let keys = keys_of(document.get_ref(), "");
        FOLDER.set(file.parent().unwrap_or(file).into());
        let config = deserialize(document);
        FOLDER.take();
        let config = config.map_err(|error| {
            let span = error.span().filter(|span| !span.is_empty());
            let within = keys
                .iter()
                .filter(|(_, place)| span.as_ref().is_some_and(|span| place.contains(&span.start)));
            let key = within.min_by_key(|(_, place)| place.len()).map(|(key, _)| key.as_str());
            error_at(span, key, explain(error.message()))
        })?;
        config.check().map_err(|Contradiction { key, problem }| {
            let named =
                keys.iter().filter(|(name, _)| format!("{key}.").starts_with(&format!("{name}.")));
            let span = named.max_by_key(|(name, _)| name.len()).map(|(_, place)| place.clone());
            error_at(span, Some(&key), problem)
        })?;
        Ok(config)
    }
}

fn deserialize(document: Spanned<DeTable>) -> Result<Config, toml::de::Error> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Kind {
        #[default]
        Embedded,
        Riak,
        Postgres,
    }
    let section = document.get_ref().get("store").cloned();
    let mut config = Config::deserialize(toml::de::Deserializer::from(document))?;
    if let Some(mut section) = section {
        let kind = match section.get_mut() {
            DeValue::Table(table) => table.remove("kind"),
            _ => None,
        };
        let kind = kind.map(|kind| Kind::deserialize(ValueDeserializer::from(kind))).transpose()?;
        let section = ValueDeserializer::from(section);
        config.store = match kind.unwrap_or_default() {
            Kind::Embedded => StoreConfig::Embedded(Deserialize::deserialize(section)?),
            Kind::Riak => StoreConfig::Riak(Deserialize::deserialize(section)?),
            Kind::Postgres => StoreConfig::Postgres(Deserialize::deserialize(section)?),
        };
    }
    Ok(config)
}

/// Every dotted key, with the text that it and its value take up.
fn keys_of(table: &DeTable, prefix: &str) -> Vec<(String, Range<usize>)> {
    let mut keys = Vec::new();
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        if let DeValue::Table(inner) = value.get_ref() {
            keys.extend(keys_of(inner, &format!("{name}.")));
        }
        keys.push((
            name,
            key.span().start.min(value.span().start)..key.span().end.max(value.span().end),
        ));
    }
    keys
}

/// Serde's message, without any string it quotes, and with the likely mend for a misspelling.
fn explain(message: &str) -> String {
    if let Some((start, rest)) = message.split_once(": string \"") {
        let expected = rest.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        return format!(
            "{start}: a string, expected {}",
            expected.replace("a sequence", "a list in [brackets]")
        );
    }
    let mut names = message.split('`').skip(1).step_by(2);
    let closest = names.next().filter(|_| message.starts_with("unknown ")).and_then(|given| {
        let given = given.to_lowercase();
        names
            .map(|name| (strsim::damerau_levenshtein(&given, name), name))
            .min()
            .filter(|(edits, _)| *edits <= 3)
    });
    let message = message.replace("unknown field", "unknown key");
    match closest {
        Some((_, name)) => format!("{message}; did you mean `{name}`?"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<Config, String> {
        Config::parse(&format!("cluster_name = 'london'\n{rest}"), Path::new("/etc/rabl/rabl.toml"))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn relative_paths_start_at_the_files_folder() {
        assert_eq!(&*parse("data_dir = 'here'").unwrap().data_dir, Path::new("/etc/rabl/here"));
        assert_eq!(&*parse("").unwrap().data_dir, Path::new("/etc/rabl/data"));
    }

    #[test]
    fn errors_name_the_line_the_key_and_the_mend() {
        for (text, expected) in [
            ("brokerz = []", ["line 2", "`brokerz`", "did you mean `brokers`"]),
            (
                "[store]\nkind = 'embedded'\nlisen = ''",
                ["line 4", "`store.lisen`", "did you mean `listen`"],
            ),
            ("[store]\nkind = 'raik'", ["line 3", "`store.kind`", "did you mean `riak`"]),
            ("[peers.paris]\nbrokers = 'amqp://h'", ["line 3", "`peers.paris.brokers`", "a list"]),
            ("\n[peers.london]", ["line 3", "`peers.london`", "its own peer"]),
            (
                "[peers.paris]\nbandwidth = '10 Mb'",
                ["line 3", "`peers.paris.bandwidth`", "may mean bits"],
            ),
            ("[peers.paris]", ["line 2", "`peers.paris.brokers`", "list at least one"]),
            ("brokers = ['amqps://h?cacertfile=ca.pem']", ["line 2", "`brokers`", "ca_file"]),
        ] {
            let error = parse(text).unwrap_err();
            assert!(expected.iter().all(|part| error.contains(part)), "{text:?} gave: {error}");
        }
    }

    #[test]
    fn passwords_are_never_printed() {
        let good = parse("brokers = ['amqp://ann:hunter2@host']").unwrap();
        let mut printed = vec![format!("{good:?}"), serde_json::to_string(&good).unwrap()];
        for bad in [
            "'amqp://ann:hunter2@host'",
            "['amqp://ann:hunter2@host",
            "['amqp://ann:1/hunter2@host']",
            "['http://ann:hunter2@host']",
        ] {
            printed.push(parse(&format!("brokers = {bad}")).unwrap_err());
        }
        assert!(printed.iter().all(|text| !text.contains("hunter2")), "{printed:#?}");
    }
}
