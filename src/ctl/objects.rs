//! Reading and writing single objects, for a quick try.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use clap::{Args, Subcommand};
use reqwest::{
    Method, RequestBuilder,
    header::{CONTENT_TYPE, HeaderValue},
};
use url::form_urlencoded::byte_serialize;

use super::{BucketName, Client, Failure, Result, printable, remark, say_json, size};
use crate::{
    api::admin::{hooks::check_length, objects::Reading},
    object::Bucket,
};

#[derive(Subcommand)]
pub enum Command {
    /// Write an object, superseding what this site holds
    Put {
        #[command(flatten)]
        object: ObjectName,
        /// Read from standard input if absent
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Defaults to text/plain for UTF-8, and to application/octet-stream otherwise
        #[arg(long, value_name = "TYPE")]
        content_type: Option<HeaderValue>,
    },
    /// Print an object's value; exit 1 if there is none
    Get(ObjectName),
    /// Delete an object
    Delete(ObjectName),
}

#[derive(Args)]
pub struct ObjectName {
    #[command(flatten)]
    bucket: BucketName,
    /// The key, taken literally
    #[arg(allow_negative_numbers = true)]
    key: OsString,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::Put { object, value, content_type } => {
                let value = match value {
                    Some(value) => value.into_vec(),
                    None => read_input(client.get("/api/object/limit").await?)?,
                };
                let guessed = HeaderValue::from_static(match str::from_utf8(&value) {
                    Ok(_) => "text/plain",
                    Err(_) => "application/octet-stream",
                });
                let request = object.request(client, Method::PUT)?;
                let request = request.header(CONTENT_TYPE, content_type.unwrap_or(guessed));
                write(client, request.body(value)).await
            }
            Self::Delete(object) => write(client, object.request(client, Method::DELETE)?).await,
            Self::Get(object) => {
                let reading: Reading = client.call(object.request(client, Method::GET)?).await?;
                if client.json { say_json(&reading) } else { print_values(&reading) }
            }
        }
    }
}

impl ObjectName {
    fn request(&self, client: &Client, method: Method) -> Result<RequestBuilder> {
        let Bucket { kind, name } = self.bucket.bucket();
        // The daemon would refuse an overlong URL before it could say why.
        check_length("key", self.key.as_bytes()).map_err(Failure::Usage)?;
        check_length("bucket name", &name).map_err(Failure::Usage)?;
        if !kind.is_empty() {
            check_length("bucket type", &kind).map_err(Failure::Usage)?;
        }
        let [kind, name, key] = [&kind[..], &name[..], self.key.as_bytes()]
            .map(|bytes| byte_serialize(bytes).collect::<String>());
        Ok(client.request(method, &format!("/api/object?type={kind}&bucket={name}&key={key}")))
    }
}

/// Stops at the limit: the input may be endless, and a refusal in mid-upload looks like a lost daemon.
fn read_input(limit_bytes: u64) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    if io::stdin().take(limit_bytes.saturating_add(1)).read_to_end(&mut value)? as u64 > limit_bytes
    {
        let limit = size(limit_bytes);
        return Err(Failure::No(format!(
            "the value is larger than {limit}; send less, or raise limits.max_object"
        )));
    }
    Ok(value)
}

async fn write(client: &Client, request: RequestBuilder) -> Result {
    let written: serde_json::Value = client.call(request).await?;
    if client.json { say_json(&written) } else { Ok(()) }
}

/// A pipe gets a sole value byte for byte. A terminal gets text that cannot drive it.
fn print_values(reading: &Reading) -> Result {
    let mut out = io::stdout().lock();
    let has_siblings = reading.siblings.len() > 1;
    if has_siblings {
        let count = reading.siblings.len();
        remark(format!("{count} siblings follow, oldest first; --json tells them apart"));
    }
    let versions =
        if has_siblings { &reading.siblings[..] } else { std::slice::from_ref(&reading.latest) };
    for value in versions.iter().filter_map(|version| version.bytes()) {
        if out.is_terminal() {
            for line in String::from_utf8_lossy(&value).lines() {
                writeln!(out, "{}", printable(line))?;
            }
        } else {
            out.write_all(&value)?;
            out.write_all(if has_siblings { b"\n" } else { b"" })?;
        }
    }
    Ok(out.flush()?)
}
