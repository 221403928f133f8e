//! Stock PostgreSQL as a store: a schema is a bucket type, a table a bucket, a primary key a key.
//!
//! A trigger queues each changed row's key inside the writer's transaction ([`trigger`]). The
//! daemon takes the committed keys ([`queue`]), versions their rows ([`ledger`], [`version`]) and
//! moves them to the change log ([`outbox`]). A peer's batch is merged in one transaction that
//! fires no triggers and gives way to local writers ([`apply`], [`attempt`], [`locks`],
//! [`deadlock`]).

mod address;
mod apply;
mod attempt;
mod batch;
mod capture;
mod catalog;
mod connection;
mod deadlock;
mod doctor;
mod failure;
mod grouping;
mod hook;
mod inspect;
mod ledger;
mod locks;
mod outbox;
mod put;
mod queue;
mod read;
mod risks;
mod row;
mod session;
mod setup;
mod survey;
mod table;
mod trigger;
mod version;
mod versions;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    address::Address,
    failure::{Attempt, Failure, detached},
    session::Session,
};
use super::{Found, Local, Refused, Result, Scan, Settings, Store, StoreError};
use crate::{
    config::PostgresConfig,
    finding::Finding,
    object::{Bucket, Content, Name, Object, ObjectId, Sibling, Site},
    retry::Retry,
};

/// The session, or why there is none. It is empty until the first attempt to connect has ended.
type State = Option<Result<Arc<Session>>>;

struct Postgres {
    state: watch::Receiver<State>,
    closed: CancellationToken,
    tasks: TaskTracker,
}

pub async fn open(local: &Local, config: &PostgresConfig) -> Result<Arc<dyn Store>> {
    resolve(config).map_err(StoreError::Refused)?;
    let (states, state) = watch::channel(None);
    let closed = CancellationToken::new();
    let connected = stay_connected(local.clone(), config.clone(), states, closed.clone());
    let tasks = TaskTracker::new();
    tasks.spawn(closed.clone().run_until_cancelled_owned(connected));
    tasks.close();
    Ok(Arc::new(Postgres { state, closed, tasks }))
}

fn resolve(config: &PostgresConfig) -> Result<Address, String> {
    Address::resolve(config).map_err(|problem| format!("store.url is unusable: {problem:#}"))
}

async fn connect(
    local: &Local,
    config: &PostgresConfig,
    ended: CancellationToken,
) -> Attempt<Arc<Session>> {
    // Each time, so that a renewed password or certificate needs no restart.
    let address = resolve(config).map_err(Failure::unavailable)?;
    let session = Session::open(local, &address, config.queue_limit, ended).await?;
    inspect::all(&session).await?;
    Ok(Arc::new(session))
}

async fn stay_connected(
    local: Local,
    config: PostgresConfig,
    states: watch::Sender<State>,
    closed: CancellationToken,
) {
    let (mut retry, mut reported) = (Retry::default(), String::new());
    loop {
        let ended = closed.child_token();
        let failure = match connect(&local, &config, ended.clone()).await {
            Ok(session) => {
                tracing::info!("connected to PostgreSQL");
                states.send_replace(Some(Ok(session.clone())));
                let failure = tokio::select! {
                    Err(failure) = session.capture.run() => failure,
                    Err(failure) = inspect::for_ever(&session) => failure,
                };
                ended.cancel();
                // A commit of this session must reach the log before the next one recovers.
                drop(session.capture.ledger.lock().await);
                reported.clear();
                failure
            }
            Err(failure) => failure,
        };
        ended.cancel();
        let reason = StoreError::from(failure).to_string();
        if reason != reported {
            tracing::warn!("{reason}");
        }
        states.send_replace(Some(Err(StoreError::Unavailable(reason.clone()))));
        reported = reason;
        retry.pause().await;
    }
}

impl Postgres {
    async fn session(&self) -> Result<Arc<Session>> {
        let mut state = self.state.clone();
        let state = state.wait_for(Option::is_some).await.ok();
        let state = state.and_then(|state| state.clone());
        state.unwrap_or_else(|| Err(StoreError::Unavailable("the store is closed".into())))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

#[async_trait]
impl Store for Postgres {
    async fn hook(&self, bucket: &Bucket, accepted: &[String]) -> Result<()> {
        let (session, bucket, accepted) =
            (self.session().await?, self.qualify(bucket.clone()), accepted.to_vec());
        detached(async move { hook::add(&session, &bucket, &accepted).await }).await
    }

    async fn unhook(&self, bucket: &Bucket) -> Result<()> {
        let (session, bucket) = (self.session().await?, self.qualify(bucket.clone()));
        detached(async move { hook::remove(&session, &bucket).await }).await
    }

    async fn hooks(&self) -> Result<Vec<Bucket>> {
        let session = self.session().await?;
        detached(async move { hook::list(&session).await }).await
    }

    async fn settle(&self) -> Result<()> {
        let session = self.session().await?;
        detached(async move { session.capture.settle().await }).await
    }

    async fn apply(&self, origin: &Site, objects: Vec<Object>) -> Result<Vec<Refused>> {
        let (session, origin) = (self.session().await?, origin.clone());
        detached(async move { session.applier.lock().await.apply(&origin, objects).await }).await
    }

    async fn fetch(&self, ids: Vec<ObjectId>, max_bytes: usize) -> Result<Vec<Found>> {
        let session = self.session().await?;
        detached(async move { read::fetch(&session, &ids, max_bytes).await }).await
    }

    async fn scan(&self, buckets: Option<Vec<Bucket>>) -> Result<Scan> {
        detached(read::scan(self.session().await?, buckets)).await
    }

    async fn put(&self, id: ObjectId, content: Option<Content>) -> Result<()> {
        let session = self.session().await?;
        detached(async move { put::put(&session, &id, content.as_ref()).await }).await
    }

    async fn get(&self, id: ObjectId) -> Result<Vec<Sibling>> {
        let session = self.session().await?;
        detached(async move {
            let key = {
                let db = session.plain.lock().await;
                let table = session.catalog.reread(&db, &id.bucket).await?;
                put::spell_key(&db, &table, &id).await?
            };
            let winner = match read::fetch(&session, &[id.bucket.key(key)], 0).await?.pop() {
                Some(Found::Object(mut object)) => object.siblings.pop(),
                _ => None,
            };
            Ok(Vec::from_iter(winner.filter(|winner| !winner.deleted)))
        })
        .await
    }

    async fn health(&self) -> Result<()> {
        let session = self.session().await?;
        let of_hook = session.hooks.lock().iter().find_map(|hook| hook.problem.clone());
        let problem = of_hook.or_else(|| session.capture.problem.lock().clone());
        problem.map_or(Ok(()), |problem| Err(StoreError::Refused(problem)))
    }

    async fn close(&self) {
        let session = self.state.borrow().clone();
        let _no_commit = match &session {
            Some(Ok(session)) => Some(session.capture.ledger.lock().await),
            _ => None,
        };
        self.closed.cancel();
        self.tasks.wait().await;
    }

    fn qualify(&self, bucket: Bucket) -> Bucket {
        match bucket.is_typed() {
            true => bucket,
            false => Bucket::new("public", bucket.name),
        }
    }

    /// A row has none; the hash of its table's columns is for other daemons.
    fn metadata(&self, _content: &Content) -> Vec<(Name, Name)> {
        Vec::new()
    }

    async fn settings(&self, bucket: &Bucket) -> Result<Settings> {
        let (session, bucket) = (self.session().await?, bucket.clone());
        detached(async move {
            let db = session.plain.lock().await;
            match session.catalog.reread(&db, &bucket).await {
                Err(Failure::Table(_)) => Ok(Settings::new()),
                table => Ok(table?.settings()),
            }
        })
        .await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        let diagnosed = match self.session().await {
            Ok(session) => detached(async move { doctor::diagnose(&session).await }).await,
            Err(error) => Err(error),
        };
        diagnosed.unwrap_or_else(|error| vec![doctor::failed("postgres", &error.to_string())])
    }
}
