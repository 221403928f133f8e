//! One connection to the database, set up so that values read the same everywhere.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{SinkExt, future::join};
use tokio::sync::{Mutex, Notify};
use tokio_postgres::{
    AsyncMessage, Client, Row, RowStream, Statement,
    types::{ToSql, Type},
};
use tokio_util::sync::CancellationToken;

use super::{
    address::Address,
    failure::{Attempt, Failure},
};

pub type Params<'a> = [&'a (dyn ToSql + Sync)];

/// Everything that changes how a value is written as text, or read from it.
pub const TEXT_FORMS: [&str; 8] = [
    "DateStyle = 'ISO, YMD'",
    "TimeZone = 'UTC'",
    "IntervalStyle = 'postgres'",
    "extra_float_digits = 3",
    "bytea_output = 'hex'",
    "lc_monetary = 'C'",
    "array_nulls = on",
    "xmloption = 'content'",
];

/// Every statement looks rows up by key, so a cached plan must use the index however small the
/// table was when it was made. The keepalives free our locks if this machine vanishes.
const SESSION: &str = "
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET enable_memoize = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET max_parallel_workers_per_gather = 0;
    SET standard_conforming_strings = on; SET row_security = off; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0;
    SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = '1min';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
    SET lock_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The rows in each chunk of a `COPY`.
pub const CHUNK_ROWS: usize = 256;
const MAX_STATEMENTS: usize = 2048;

pub struct Connection {
    client: Client,
    /// Each request takes its turn at this lock, so none passes one that is being prepared.
    statements: Mutex<HashMap<String, Statement>>,
    /// Signalled by each `NOTIFY` that this connection listens for.
    pub notified: Arc<Notify>,
    /// Kept by `deadlock::avoid`.
    pub may_wait_until: parking_lot::Mutex<Instant>,
}

/// Sends two requests in one round trip. The server runs them in order, and if the first aborts
/// the transaction, that is the failure that counts.
pub async fn both<A, B>(
    first: impl Future<Output = Attempt<A>>,
    second: impl Future<Output = Attempt<B>>,
) -> Attempt<(A, B)> {
    let (first, second) = join(first, second).await;
    Ok((first?, second?))
}

impl Connection {
    /// Connections that share `ended` close together, when it is cancelled or one of them fails.
    pub async fn open(address: &Address, ended: CancellationToken) -> Attempt<Self> {
        let connecting = address.connect();
        let unreachable = |cause: String| {
            Failure::unavailable(format!(
                "cannot connect to PostgreSQL: {cause}; check that it runs, and check store.url"
            ))
        };
        let (client, mut driver) = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| unreachable("it does not answer".into()))?
            .map_err(|error| unreachable(Failure::Sql(error).to_string()))?;
        let notified = Arc::new(Notify::new());
        let notify = notified.clone();
        tokio::spawn(async move {
            let drive = async {
                while let Some(Ok(message)) = poll_fn(|cx| driver.poll_message(cx)).await {
                    if matches!(message, AsyncMessage::Notification(_)) {
                        notify.notify_one();
                    }
                }
            };
            ended.run_until_cancelled(drive).await;
            ended.cancel();
        });
        let connection = Self {
            client,
            statements: Mutex::default(),
            notified,
            may_wait_until: Instant::now().into(),
        };
        let text_forms = TEXT_FORMS.map(|setting| format!("SET {setting};")).concat();
        connection.run(&(text_forms + SESSION)).await?;
        Ok(connection)
    }

    /// Runs statements that take no parameters.
    pub async fn run(&self, sql: &str) -> Attempt<()> {
        drop(self.statements.lock().await);
        Ok(self.client.batch_execute(sql).await?)
    }

    /// Rolls back the open transaction unless the attempt, which ends with a commit, succeeded.
    pub async fn conclude<T>(&self, attempt: Attempt<T>) -> Attempt<T> {
        if attempt.is_err() {
            self.run("ROLLBACK").await?;
        }
        attempt
    }

    pub async fn query(&self, sql: &str, params: &Params<'_>) -> Attempt<Vec<Row>> {
        let statement = self.prepared(sql).await?;
        Ok(self.client.query(&statement, params).await?)
    }

    pub async fn query_one(&self, sql: &str, params: &Params<'_>) -> Attempt<Row> {
        let statement = self.prepared(sql).await?;
        Ok(self.client.query_one(&statement, params).await?)
    }

    /// Rows arrive no faster than they are taken, so their total size does not matter.
    pub async fn stream(&self, sql: &str, params: &Params<'_>) -> Attempt<RowStream> {
        let statement = self.prepared(sql).await?;
        let rows = self.client.query_raw(&statement, params.iter().copied());
        Ok(rows.await?)
    }

    /// For joins, whose best order depends on how large the table is now.
    pub async fn stream_replanned(
        &self,
        sql: &str,
        arrays: &[Vec<Option<&str>>],
    ) -> Attempt<RowStream> {
        let params: Vec<_> = arrays.iter().map(|array| (array, Type::TEXT_ARRAY)).collect();
        drop(self.statements.lock().await);
        Ok(self.client.query_typed_raw(sql, params).await?)
    }

    /// The server works on each chunk while the next is being made.
    pub async fn copy_in(
        &self,
        sql: &str,
        chunks: impl Iterator<Item = Attempt<Vec<u8>>>,
    ) -> Attempt<()> {
        let statement = self.prepared(sql).await?;
        let mut sink = pin!(self.client.copy_in(&statement).await?);
        for chunk in chunks {
            sink.send(Bytes::from(chunk?)).await?;
        }
        sink.finish().await?;
        Ok(())
    }

    async fn prepared(&self, sql: &str) -> Attempt<Statement> {
        let mut statements = self.statements.lock().await;
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        if statements.len() == MAX_STATEMENTS {
            statements.clear();
        }
        let statement = self.client.prepare(sql).await?;
        statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}
