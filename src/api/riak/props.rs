//! Bucket properties, in Riak's JSON.

use axum::{http::StatusCode, response::Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Api,
    reply::{self, Failure, Reply},
    route::{QUORUMS, is_quorum},
};
use crate::{
    api::listener::Paced,
    object::{Bucket, Name},
    store::{
        StoreError,
        embedded::{Policy, Properties},
    },
};

const MAX_BODY_BYTES: usize = 64 << 10;

fn hook() -> Value {
    json!({ "mod": "rabl_hook", "fun": "rablicate" })
}

fn to_json(bucket: &Bucket, properties: &Properties) -> Value {
    let Policy { hooked, allow_mult, ttl } = properties.policy;
    let mut props = json!({
        "allow_mult": allow_mult,
        "basic_quorum": false,
        "big_vclock": 50,
        "chash_keyfun": { "mod": "riak_core_util", "fun": "chash_std_keyfun" },
        "dvv_enabled": bucket.is_typed(),
        "dw": "quorum",
        "last_write_wins": false,
        "linkfun": { "mod": "riak_kv_wm_link_walker", "fun": "mapreduce_linkfun" },
        "n_val": 3,
        "node_confirms": 0,
        "notfound_ok": true,
        "old_vclock": 86400,
        "postcommit": Vec::from_iter(hooked.then(hook)),
        "pr": 0,
        "precommit": [],
        "pw": 0,
        "r": "quorum",
        "rw": "quorum",
        "small_vclock": 50,
        "sync_on_write": "backend",
        "w": "quorum",
        "young_vclock": 20,
    });
    if !bucket.name.is_empty() {
        props["name"] = json!(bucket.name);
    }
    if bucket.is_typed() {
        props["active"] = true.into();
    } else {
        props["write_once"] = false.into();
    }
    if let Some(ttl) = ttl {
        props["ttl"] = humantime::format_duration(ttl).to_string().into();
    }
    for (name, value) in &properties.inert {
        props[name] = serde_json::from_str(value).unwrap_or_default();
    }
    props
}

fn show(bucket: &Bucket, properties: &Properties) -> Response {
    reply::json(StatusCode::OK, &json!({ "props": to_json(bucket, properties) }))
}

pub fn of_type(kind: &Name) -> Response {
    let any = Bucket::new(kind, "");
    show(&any, &Properties::initial(&any))
}

/// Applies one property, or says what is wrong with it.
fn set(
    bucket: &Bucket,
    properties: &mut Properties,
    name: &str,
    value: &Value,
) -> Result<(), &'static str> {
    let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
    let policy = &mut properties.policy;
    match name {
        "allow_mult" => policy.allow_mult = value.as_bool().ok_or("not_boolean")?,
        "postcommit" => {
            let hooks = value.as_array().filter(|hooks| hooks.iter().all(|given| *given == hook()));
            let hooks = hooks.ok_or(
                "the only hook is {\"mod\": \"rabl_hook\", \"fun\": \"rablicate\"}, in a list",
            )?;
            policy.hooked = !hooks.is_empty();
        }
        "ttl" => {
            let ttl = match value {
                Value::Null => Some(None),
                Value::String(text) => Policy::parse_ttl(text),
                _ => value.as_u64().and_then(|seconds| Policy::parse_ttl(&format!("{seconds}s"))),
            };
            policy.ttl =
                ttl.ok_or("give whole seconds, a duration such as \"7days\", or \"never\"")?;
        }
        _ => {
            match name {
                "n_val" | "big_vclock" | "small_vclock" | "old_vclock" | "young_vclock" => {
                    require(value.is_u64(), "not_integer")?;
                }
                "basic_quorum" | "notfound_ok" | "dvv_enabled" => {
                    require(value.is_boolean(), "not_boolean")?
                }
                "sync_on_write" => {
                    let known = matches!(value.as_str(), Some("backend" | "one" | "all"));
                    require(known, "not_valid_sync_param")?;
                }
                _ if QUORUMS.contains(&name) => {
                    require(
                        value.is_u64() || value.as_str().is_some_and(is_quorum),
                        "not_valid_quorum",
                    )?;
                }
                // A client may write back all that it has read.
                _ => {
                    let unchanged = to_json(bucket, properties).get(name) == Some(value);
                    return require(unchanged, "this store does not support it; leave it out");
                }
            }
            properties.inert.insert(name.into(), value.to_string());
        }
    }
    Ok(())
}

impl Api {
    pub(super) fn get_props(&self, bucket: &Bucket) -> Response {
        show(bucket, &self.store.properties(bucket))
    }

    pub(super) async fn put_props(&self, bucket: &Bucket, body: Paced) -> Reply {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Given {
            props: Map<String, Value>,
        }
        let (body, _held) = self.bodies.read(body).await?;
        if body.len() > MAX_BODY_BYTES {
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "properties may take 64 KiB"));
        }
        let Given { props } = serde_json::from_slice(&body).map_err(|error| {
            Failure::bad(format!(
                "the body must be JSON of the form {{\"props\": {{...}}}}: {error}"
            ))
        })?;
        let mut trial = self.store.properties(bucket);
        let problems = props.iter().filter_map(|(name, value)| {
            let problem = set(bucket, &mut trial, name, value).err()?;
            Some((name.clone(), problem.into()))
        });
        let problems: Map<String, Value> = problems.collect();
        if !problems.is_empty() {
            return Ok(reply::json(StatusCode::BAD_REQUEST, &problems.into()));
        }
        // Again on the writer's own copy, so that a change made meanwhile is kept.
        let edited = bucket.clone();
        let edit = move |properties: &mut Properties| {
            let apply = |(name, value): (&String, _)| set(&edited, properties, name, value);
            props.iter().try_for_each(apply).map_err(|problem| StoreError::Refused(problem.into()))
        };
        self.store.edit_properties(bucket, edit).await?;
        Ok(reply::empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn reset_props(&self, bucket: &Bucket) -> Reply {
        let initial = Properties::initial(bucket);
        let edit = move |properties: &mut Properties| {
            *properties = initial;
            Ok(())
        };
        self.store.edit_properties(bucket, edit).await?;
        Ok(reply::empty(StatusCode::NO_CONTENT))
    }
}
