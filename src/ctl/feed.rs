//! `tail`: prints the change feed, and picks it up again if the connection breaks.

use std::io::{self, BufWriter, Stdout, Write};

use clap::{Args, Subcommand};
use futures_util::FutureExt;
use reqwest::{Method, Response};
use serde_json::Value;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::{Client, Failure, Result, printable, remark, size};
use crate::{
    api::admin::feed::{TAIL, TailQuery},
    feed::event::name_in,
    retry::Retry,
};

const PREVIEW_CHARS: usize = 200;

#[derive(Subcommand)]
pub enum Command {
    /// Print the changes to this site's store, local and replicated, as they happen
    Tail(Tail),
}

#[derive(Args)]
pub struct Tail {
    /// Start after this position; `0` is the beginning, and `oldest` is whatever is retained
    #[arg(long, value_name = "POSITION")]
    since: Option<String>,
    /// First print what the store holds, then the changes from exactly there
    #[arg(long, conflicts_with = "since")]
    snapshot: bool,
    /// Stop after this many objects
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Stop at the present instead of waiting for more
    #[arg(long)]
    no_follow: bool,
    /// Only what this CEL expression matches, as in 'key.startsWith("uk/") && json.age > 30'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Only this bucket or table, taken literally
    #[arg(long)]
    bucket: Option<String>,
    /// That bucket's type, or PostgreSQL schema
    #[arg(long = "type", value_name = "TYPE", requires = "bucket")]
    kind: Option<String>,
}

struct Printer<'a> {
    client: &'a Client,
    out: BufWriter<Stdout>,
    remaining: u64,
    /// The latest whole event. It is parsed only when its position is needed.
    last_line: Vec<u8>,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        let Self::Tail(Tail { since, snapshot, limit, no_follow, filter, bucket, kind }) = self;
        let follow = Some(!no_follow);
        let mut query =
            TailQuery { since, snapshot, follow, filter, bucket, kind, heartbeats: true };
        let out = BufWriter::with_capacity(256 << 10, io::stdout());
        let remaining = limit.unwrap_or(u64::MAX);
        let mut printer = Printer { client, out, remaining, last_line: Vec::new() };
        let mut response = open(client, &query).await?;
        let (mut resumed_after, mut retry) = (None, Retry::default());
        loop {
            let outcome = printer.print_all(response).await;
            printer.out.flush()?;
            let Some(interruption) = outcome? else { return Ok(()) };
            let Some(position) = printer.position().filter(|_| !no_follow) else {
                return Err(interruption);
            };
            if resumed_after.replace(position.clone()).is_none_or(|earlier| earlier != position) {
                let notice = printable(&interruption.to_string());
                remark(format!("rablctl: {notice}; trying to resume after {position}"));
                retry.reset();
            }
            (query.since, query.snapshot) = (Some(position), false);
            response = reopen(client, &query, &mut retry).await?;
        }
    }
}

async fn open(client: &Client, query: &TailQuery) -> Result<Response> {
    client.send(client.request(Method::GET, TAIL).query(query)).await
}

async fn reopen(client: &Client, query: &TailQuery, retry: &mut Retry) -> Result<Response> {
    loop {
        retry.pause().await;
        match open(client, query).await {
            Err(Failure::Unreachable(_)) => {}
            answer => return answer,
        }
    }
}

impl Printer<'_> {
    /// Returns what interrupted the stream, if anything did.
    async fn print_all(&mut self, response: Response) -> Result<Option<Failure>> {
        let mut body = StreamReader::new(self.client.chunks(response));
        let mut line = Vec::new();
        while self.remaining > 0 {
            line.clear();
            // Output is flushed only when input has run dry.
            let read = match body.read_until(b'\n', &mut line).now_or_never() {
                Some(read) => read,
                None => {
                    self.out.flush()?;
                    body.read_until(b'\n', &mut line).await
                }
            };
            match (read, name_in(&line)) {
                (Err(error), _) => return Ok(Some(error.into())),
                _ if line.is_empty() => break,
                (_, Some(b"error")) => {
                    return Ok(Some(Failure::No(field(&parse(&line)?, "reason"))));
                }
                (_, Some(b"heartbeat")) => {}
                (_, name) => {
                    self.remaining -= u64::from(matches!(name, Some(b"change" | b"snapshot")));
                    self.print(&line)?;
                }
            }
            std::mem::swap(&mut line, &mut self.last_line);
        }
        Ok(None)
    }

    fn print(&mut self, line: &[u8]) -> io::Result<()> {
        if self.client.json {
            self.out.write_all(line)
        } else {
            writeln!(self.out, "{}", printable(&describe(&parse(line)?)))
        }
    }

    /// There is none inside a snapshot.
    fn position(&self) -> Option<String> {
        Some(parse(&self.last_line).ok()?["position"].as_str()?.into())
    }
}

fn parse(line: &[u8]) -> io::Result<Value> {
    Ok(serde_json::from_slice(line)?)
}

/// A field as text, or empty if it is missing.
fn field(event: &Value, name: &str) -> String {
    let encoded = || Some(format!("base64:{}", event[format!("{name}_base64")].as_str()?));
    event[name].as_str().map(String::from).or_else(encoded).unwrap_or_default()
}

fn describe(event: &Value) -> String {
    let [kind, position, origin] = ["event", "position", "origin"].map(|name| field(event, name));
    let path = ["type", "bucket", "key"].map(|name| field(event, name));
    let path = path.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
    let columns = match kind.as_str() {
        "snapshot_end" => [position, "end of snapshot".into(), String::new(), String::new()],
        "gap" => [position, "GAP".into(), path, field(event, "reason")],
        "snapshot" => [kind, origin, path, preview(event)],
        _ => [position, origin, path, preview(event)],
    };
    columns.into_iter().filter(|column| !column.is_empty()).collect::<Vec<_>>().join("  ")
}

fn preview(event: &Value) -> String {
    let bytes = size(event["size"].as_u64().unwrap_or(0));
    match (event["siblings"].as_array(), event["value"].as_str()) {
        _ if event["deleted"] == true => "(deleted)".into(),
        (Some(siblings), _) => format!("({} siblings)", siblings.len()),
        (None, None) => format!("({bytes} of binary data)"),
        (None, Some(text)) => match text.char_indices().nth(PREVIEW_CHARS) {
            Some((end, _)) => format!("{}... ({bytes})", &text[..end]),
            None => text.into(),
        },
    }
}
