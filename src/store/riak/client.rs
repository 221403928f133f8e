//! Requests to `rabl_hook`, over the Unix socket in its directory.
//!
//! Every message is a frame: a 32-bit length, then that many bytes. A connection's first frame is
//! the secret. Each later one is a list of length-prefixed fields: a request's name and arguments,
//! or a reply's `ok`, `more` (another reply follows) or `error`, and its results.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::fields::{put_field, put_sized, split};
use crate::store::{Result, StoreError};

const VERSION: &[u8] = b"2";
const MAX_IDLE: usize = 8;
/// Longer than the hook's own time limits, so that its more exact error comes first.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    dir: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

struct Connection(BufReader<UnixStream>);

struct Reply {
    is_last: bool,
    fields: Vec<Bytes>,
}

impl Client {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), idle: Mutex::default() }
    }

    pub async fn call(&self, request: &[&[u8]]) -> Result<Vec<Bytes>> {
        self.call_within(PATIENCE, request).await
    }

    pub async fn call_within(&self, limit: Duration, request: &[&[u8]]) -> Result<Vec<Bytes>> {
        let exchange = async {
            let mut connection = self.ask(request).await?;
            let reply = connection.receive().await?;
            let mut idle = self.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push(connection);
            }
            Ok(reply.fields)
        };
        let late = || {
            StoreError::Unavailable(format!(
                "Riak did not answer within {limit:?}; see whether it is overloaded"
            ))
        };
        timeout(limit, exchange).await.unwrap_or_else(|_| Err(late()))
    }

    /// The replies to a request that has many. Riak sends them no faster than they are taken.
    pub async fn stream(
        &self,
        request: &[&[u8]],
    ) -> Result<impl Stream<Item = Result<Vec<Bytes>>> + use<>> {
        let mut connection = self.ask(request).await?;
        Ok(async_stream::try_stream! {
            loop {
                let Reply { is_last, fields } = connection.receive().await?;
                if is_last {
                    break;
                }
                yield fields;
            }
        })
    }

    async fn ask(&self, request: &[&[u8]]) -> Result<Connection> {
        let reusable = std::iter::from_fn(|| self.idle.lock().pop()).find(Connection::is_open);
        let mut connection = match reusable {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut frame = Vec::with_capacity(request.iter().map(|field| field.len() + 8).sum());
        put_sized(&mut frame, |frame| request.iter().for_each(|field| put_field(frame, field)));
        connection.0.write_all(&frame).await.map_err(lost)?;
        Ok(connection)
    }

    async fn connect(&self) -> Result<Connection> {
        let unreachable = |error| unreachable(&self.dir, &error);
        let secret = tokio::fs::read(self.dir.join("secret")).await.map_err(unreachable)?;
        let socket = UnixStream::connect(self.dir.join("socket")).await.map_err(unreachable)?;
        let mut connection = Connection(BufReader::new(socket));
        let mut frame = Vec::new();
        put_field(&mut frame, &secret);
        connection.0.write_all(&frame).await.map_err(lost)?;
        if connection.receive().await?.fields == [VERSION] {
            Ok(connection)
        } else {
            Err(StoreError::Unavailable(
                "Riak runs the rabl_hook of another release; run this release's bin/install-riak-hook and restart Riak".into(),
            ))
        }
    }
}

impl Connection {
    fn is_open(&self) -> bool {
        self.0
            .get_ref()
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    async fn receive(&mut self) -> Result<Reply> {
        let mut frame = vec![0; self.0.read_u32().await.map_err(lost)? as usize];
        self.0.read_exact(&mut frame).await.map_err(lost)?;
        let fields = split(&frame.into()).map_err(|_| unexpected())?;
        match fields.split_first().map(|(status, fields)| (&status[..], fields)) {
            Some((b"ok", fields)) => Ok(Reply { is_last: true, fields: fields.to_vec() }),
            Some((b"more", fields)) => Ok(Reply { is_last: false, fields: fields.to_vec() }),
            Some((b"error", [why])) => Err(failed(&String::from_utf8_lossy(why))),
            _ => Err(unexpected()),
        }
    }
}

pub fn failed(why: &str) -> StoreError {
    StoreError::Unavailable(match why {
        "starting" => "this Riak node is starting or stopping".into(),
        _ => format!("Riak answered {why}; see `riak admin cluster status` and its log"),
    })
}

pub fn unexpected() -> StoreError {
    StoreError::Unavailable(
        "rabl_hook sent a reply that this rabld cannot read; install the hook of this release"
            .into(),
    )
}

fn lost(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("the connection to Riak was lost: {error}"))
}

pub fn unreachable(dir: &Path, error: &io::Error) -> StoreError {
    let mend = match error.kind() {
        io::ErrorKind::PermissionDenied => "; run rabld as Riak's user, or in its group",
        io::ErrorKind::NotFound => {
            "; the hook module is missing: run bin/install-riak-hook, restart Riak, and check store.dir"
        }
        io::ErrorKind::ConnectionRefused => {
            "; start Riak, or if it runs, its hook module is missing: run bin/install-riak-hook and restart it"
        }
        _ => "",
    };
    StoreError::Unavailable(format!("cannot reach rabl_hook in {}: {error}{mend}", dir.display()))
}
