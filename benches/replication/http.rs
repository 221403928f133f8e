//! The least HTTP/1.1 client that will do, since it shares its cores with what it measures.

use std::{io::Write, str::FromStr};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Url;

use crate::workload::Objects;

/// A URL under which each object is `URL/KEY`: a Riak bucket's keys, or a CouchDB database.
#[derive(Clone, Debug)]
pub struct Endpoint {
    address: String,
    path: String,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text)?;
        ensure!(
            url.scheme() == "http" && !url.authority().contains('@') && url.query().is_none(),
            "write it as http://HOST:PORT/PATH, with no credentials or query"
        );
        let host = url.host_str().context("it names no host")?;
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(80)),
            path: url.path().trim_end_matches('/').into(),
        })
    }
}

pub struct Connection<'a> {
    endpoint: &'a Endpoint,
    stream: TcpStream,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl<'a> Connection<'a> {
    pub async fn open(endpoint: &'a Endpoint) -> Result<Self> {
        let stream = TcpStream::connect(&endpoint.address)
            .await
            .with_context(|| format!("cannot connect to {}", endpoint.address))?;
        stream.set_nodelay(true)?;
        Ok(Self { endpoint, stream, request: Vec::new(), reply: Vec::with_capacity(16 << 10) })
    }

    pub async fn put(&mut self, objects: &Objects, number: u64) -> Result<()> {
        self.begin("PUT", objects.key(number))?;
        if objects.is_indexed {
            write!(self.request, "x-riak-index-number_int: {number}\r\n")?;
        }
        let value = objects.value(number);
        write!(
            self.request,
            "content-type: {}\r\ncontent-length: {}\r\n\r\n",
            objects.content_type(),
            value.size()
        )?;
        value.append_to(&mut self.request);
        let (status, body) = self.exchange().await?;
        ensure!(status / 100 == 2, refusal("PUT", status, body));
        Ok(())
    }

    pub async fn get(&mut self, key: u64) -> Result<Option<&[u8]>> {
        self.begin("GET", key)?;
        self.request.extend(b"accept: application/json, */*\r\n\r\n");
        let (status, body) = self.exchange().await?;
        ensure!([200, 404].contains(&status), refusal("GET", status, body));
        Ok((status == 200).then_some(body))
    }

    fn begin(&mut self, method: &str, key: u64) -> std::io::Result<()> {
        let Endpoint { address, path } = self.endpoint;
        self.request.clear();
        write!(self.request, "{method} {path}/{key:016x} HTTP/1.1\r\nhost: {address}\r\n")
    }

    async fn exchange(&mut self) -> Result<(u16, &[u8])> {
        self.stream.write_all(&self.request).await?;
        self.reply.clear();
        loop {
            let received = self.stream.read_buf(&mut self.reply).await?;
            ensure!(received > 0, "{} hung up", self.endpoint.address);
            if let Some((status, body)) = parse_head(&self.reply)?
                && self.reply.len() >= body.end
            {
                return Ok((status, &self.reply[body]));
            }
        }
    }
}

/// The status and the place of the body, once the whole head is there.
fn parse_head(reply: &[u8]) -> Result<Option<(u16, std::ops::Range<usize>)>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(reply)? else {
        return Ok(None);
    };
    let status = head.code.unwrap_or_default();
    let mut headers = head.headers.iter();
    let length = match headers.find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(header) => str::from_utf8(header.value)?.parse()?,
        None => {
            ensure!(status == 204, "a {status} reply has no Content-Length");
            0
        }
    };
    Ok(Some((status, start..start + length)))
}

fn refusal(method: &str, status: u16, body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    format!("a {method} was answered with {status}: {body:.300}")
}
