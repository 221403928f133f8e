//! Questions from one site to another, through the brokers.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::Peer;
use crate::{
    clock::{random_id, sleep_until, steady_us},
    object::Site,
    wire::{self, Body},
};

/// The most that a question or an answer may take, compressed. It fits the smallest `amqp.max_message`.
const MAX_QUESTION_BYTES: usize = 120 << 10;

const FIRST_REPEAT: Duration = Duration::from_secs(1);
const SLOWEST_REPEAT: Duration = Duration::from_secs(4);
const MAX_ANSWERING: usize = 64;
const REMEMBERED_ANSWERS: usize = 32;
/// Lets a waiting piece go between two instalments. The limit's burst makes up for the pause.
const GIVE_WAY_US: u64 = 20_000;

/// A question is repeated until it is answered, so its handler may, rarely, run more than once.
pub trait Question: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TOPIC: &'static str;
    /// Whether it and its answer wait for the link's bandwidth limit.
    const IS_BULK: bool = false;
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AskError {
    #[error("{0} did not answer in time")]
    Silent(Site),
    #[error("{0}: {1}")]
    Failed(Site, String),
}

type Reply = Result<Bytes, String>;

struct Handler {
    answer: Box<dyn Fn(Arc<Peer>, Bytes) -> BoxFuture<'static, Reply> + Send + Sync>,
    is_bulk: bool,
}

/// How this daemon answers each topic.
#[derive(Default)]
pub struct Answers(RwLock<HashMap<&'static str, Arc<Handler>>>);

impl Answers {
    /// `handler` gets the link that the question came over.
    pub fn on<Q: Question, F>(&self, handler: impl Fn(Arc<Peer>, Q) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Q::Answer, String>> + Send + 'static,
    {
        let answer = move |peer, payload: Bytes| {
            let answering = unpack(&payload).map(|question| handler(peer, question));
            async move { pack(&answering?.await?) }.boxed()
        };
        self.0
            .write()
            .insert(Q::TOPIC, Arc::new(Handler { answer: Box::new(answer), is_bulk: Q::IS_BULK }));
    }
}

#[derive(Default)]
pub(super) struct Calls {
    asked: HashMap<u64, oneshot::Sender<Reply>>,
    answering: Vec<u64>,
    answered: VecDeque<(u64, Bytes)>,
}

/// Forgets a question however its asking or answering ends.
struct Call(Arc<Peer>, u64);

impl Drop for Call {
    fn drop(&mut self) {
        let mut calls = self.0.calls.lock();
        calls.asked.remove(&self.1);
        calls.answering.retain(|id| *id != self.1);
    }
}

impl Peer {
    /// Asks one of the peer's daemons, waiting for one to be alive.
    pub async fn ask<Q: Question>(
        self: &Arc<Self>,
        question: &Q,
        timeout: Duration,
    ) -> Result<Q::Answer, AskError> {
        self.ask_among(None, question, timeout).await
    }

    pub async fn ask_node<Q: Question>(
        self: &Arc<Self>,
        node: &Site,
        question: &Q,
        timeout: Duration,
    ) -> Result<Q::Answer, AskError> {
        self.ask_among(Some(node), question, timeout).await
    }

    async fn ask_among<Q: Question>(
        self: &Arc<Self>,
        wanted: Option<&Site>,
        question: &Q,
        timeout: Duration,
    ) -> Result<Q::Answer, AskError> {
        let failed = |reason| AskError::Failed(self.name.clone(), reason);
        let (id, (reply, replied)) = (random_id(), oneshot::channel());
        let message = self
            .seal(Body::Question { id, topic: Q::TOPIC.into() }, pack(question).map_err(failed)?);
        self.calls.lock().asked.insert(id, reply);
        let _call = Call(self.clone(), id);
        self.pay_for(&message, Q::IS_BULK).await;
        let keep_asking = async {
            let mut pause = FIRST_REPEAT;
            loop {
                let reachable = |state: &super::State| {
                    let mut alive = state.presence.alive(steady_us());
                    let found = alive.find(|(name, node)| {
                        wanted.is_none_or(|wanted| wanted == *name)
                            && state.routes[node.route].open.is_some()
                    });
                    found.map(|(name, node)| (name.clone(), node.route))
                };
                let (node, route) = self.until(reachable).await;
                self.meters.question_bytes.add(message.len() as u64);
                self.ports[route].post(Some(&node), message.clone());
                tokio::time::sleep(pause).await;
                pause = SLOWEST_REPEAT.min(pause * 2);
                self.pay_for(&message, Q::IS_BULK).await;
            }
        };
        tokio::select! {
            Ok(reply) = replied => reply.and_then(|payload| unpack(&payload)).map_err(failed),
            _ = tokio::time::timeout(timeout, keep_asking) => Err(AskError::Silent(self.name.clone())),
        }
    }

    pub(super) fn take_answer(&self, id: u64, reply: Reply) {
        if let Some(asker) = self.calls.lock().asked.remove(&id) {
            asker.send(reply).ok();
        }
    }

    pub(super) fn take_question(
        self: &Arc<Self>,
        index: usize,
        node: Site,
        id: u64,
        topic: String,
        payload: Bytes,
    ) {
        let mut calls = self.calls.lock();
        if calls.answering.contains(&id) || calls.answering.len() >= MAX_ANSWERING {
            return;
        }
        calls.answering.push(id);
        let earlier = calls.answered.iter().find(|(answered, _)| *answered == id);
        let earlier = earlier.map(|(_, message)| message.clone());
        drop(calls);
        let (call, handler) = (Call(self.clone(), id), self.answers.0.read().get(&*topic).cloned());
        self.tasks.spawn(async move {
            let peer = &call.0;
            let message = match (earlier, &handler) {
                (Some(message), _) => message,
                (None, Some(handler)) => {
                    peer.remember(id, (handler.answer)(peer.clone(), payload).await)
                }
                (None, None) => peer.remember(
                    id,
                    Err(format!("it does not know the question {topic:.64?}; upgrade it")),
                ),
            };
            peer.pay_for(&message, handler.is_some_and(|handler| handler.is_bulk)).await;
            peer.meters.question_bytes.add(message.len() as u64);
            peer.ports[index].post(Some(&node), message);
        });
    }

    /// Seals an answer, and keeps it in case the question is repeated.
    fn remember(&self, id: u64, reply: Reply) -> Bytes {
        let body = Body::Answer { id, error: reply.clone().err() };
        let message = self.seal(body, reply.unwrap_or_default());
        let mut calls = self.calls.lock();
        calls.answered.push_front((id, message.clone()));
        calls.answered.truncate(REMEMBERED_ANSWERS);
        message
    }

    /// Waits until the bandwidth limit allows a message. It pays a piece's worth at a time, so that
    /// live changes are not held up for all of it.
    async fn pay_for(&self, message: &[u8], is_bulk: bool) {
        let is_limited = || is_bulk && self.state.lock().sender.bandwidth().is_some();
        if !is_limited() {
            return;
        }
        let (mut due, _turn) = (message.len(), self.paying.lock().await);
        while due > 0 && is_limited() {
            let instalment = due.min(self.state.lock().sender.piece_bytes(MAX_QUESTION_BYTES));
            let paid_us = self.state.lock().sender.charge(instalment, steady_us());
            sleep_until(Some(paid_us + GIVE_WAY_US)).await;
            due -= instalment;
        }
    }
}

fn pack(value: &impl Serialize) -> Reply {
    let mut plain = Vec::new();
    wire::write(&mut plain, value);
    let payload = wire::compress(&plain);
    if payload.len() > MAX_QUESTION_BYTES || plain.len() > wire::MAX_PAYLOAD_BYTES {
        return Err(format!(
            "a question or answer of {} bytes is over the limit of {MAX_QUESTION_BYTES}",
            payload.len()
        ));
    }
    Ok(payload)
}

fn unpack<T: DeserializeOwned>(payload: &Bytes) -> Result<T, String> {
    wire::decompress(payload)
        .and_then(|plain| wire::read(&plain))
        .map_err(|error| format!("a question or answer is unreadable: {error}"))
}
