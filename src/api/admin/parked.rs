//! What the links could not apply or send.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::{Answer, ApiError, objects::Named};
use crate::{
    clock::rfc3339,
    daemon::Daemon,
    object::Site,
    report::Version,
    store::{self, Parked, ParkedItem, blocking},
};

const MAX_LISTED: usize = 10_000;
const MAX_REASONS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub number: u64,
    pub peer: Site,
    pub time: String,
    /// `None` for a message that could not be read.
    pub object: Option<Named>,
    pub bytes: usize,
    pub reason: String,
    /// The daemon retries it by itself.
    pub waiting: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    pub siblings: Vec<Version>,
    pub message_base64: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    #[serde(default)]
    pub after: u64,
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub held: u64,
    pub items: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    #[serde(default)]
    pub numbers: Vec<u64>,
    #[serde(default)]
    pub all: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub removed: usize,
    pub staying: usize,
    /// Why the first few stay.
    pub reasons: BTreeMap<u64, String>,
}

type Items = Vec<(u64, Parked)>;

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/parked", get(list))
        .route("/api/parked/{number}", get(show))
        .route(
            "/api/parked/retry",
            post(async |daemon, chosen| work_through(daemon, chosen, retry).await),
        )
        .route(
            "/api/parked/discard",
            post(async |daemon, chosen| work_through(daemon, chosen, discard).await),
        )
}

impl Row {
    fn new(number: u64, Parked { peer, time_us, item }: &Parked) -> Self {
        Self {
            number,
            peer: peer.clone(),
            time: rfc3339(*time_us),
            object: item.id().map(Into::into),
            bytes: item.size(),
            reason: item.reason().into(),
            waiting: item.is_waiting(),
        }
    }
}

async fn list(daemon: State<Arc<Daemon>>, Query(paging): Query<Paging>) -> Answer<Listing> {
    let (parking, limit) = (daemon.local.parking.clone(), paging.limit.unwrap_or(100));
    if limit > MAX_LISTED {
        return Err(ApiError::usage(format!(
            "list at most {MAX_LISTED} at a time, and go on with `after`"
        )));
    }
    blocking(move || {
        let items = parking.shelf.after(paging.after).take(limit);
        let rows = items.map(|item| item.map(|(number, parked)| Row::new(number, &parked)));
        Ok(Json(Listing {
            items: rows.collect::<store::Result<_>>()?,
            held: parking.shelf.counts().held,
        }))
    })
    .await
}

async fn show(daemon: State<Arc<Daemon>>, Path(number): Path<u64>) -> Answer<Detail> {
    let parked = read(&daemon, number).await?;
    let (siblings, message_base64) = match &parked.item {
        ParkedItem::Object(refused) => {
            (refused.object.siblings.iter().map(Into::into).collect(), None)
        }
        ParkedItem::Message { bytes, .. } => (Vec::new(), Some(STANDARD.encode(bytes))),
        ParkedItem::Oversize { .. } | ParkedItem::Unsent(_) => (Vec::new(), None),
    };
    Ok(Json(Detail { row: Row::new(number, &parked), siblings, message_base64 }))
}

async fn read(daemon: &Daemon, number: u64) -> Result<Parked, ApiError> {
    let parking = daemon.local.parking.clone();
    blocking(move || parking.shelf.get(number)).await?.ok_or_else(|| {
        ApiError::not_found(format!(
            "no parked item has the number {number}; see `rablctl parked list`"
        ))
    })
}

/// Hands the chosen items to `work` a page at a time. It returns those that stay, with their reasons.
async fn work_through<F: Future<Output = store::Result<Vec<(u64, String)>>>>(
    State(daemon): State<Arc<Daemon>>,
    Json(mut chosen): Json<Selection>,
    work: fn(Arc<Daemon>, Items) -> F,
) -> Answer<Outcome> {
    if chosen.all != chosen.numbers.is_empty() {
        return Err(ApiError::usage("give either the items' numbers, or `all`"));
    }
    chosen.numbers.sort_unstable();
    // A mistyped number changes nothing.
    for number in &chosen.numbers {
        read(&daemon, *number).await?;
    }
    let (mut after, last) = match chosen.numbers[..] {
        [] => (0, daemon.local.parking.shelf.counts().added),
        [first, ..] => (first - 1, chosen.numbers[chosen.numbers.len() - 1]),
    };
    let mut outcome = Outcome::default();
    loop {
        let parking = daemon.local.parking.clone();
        let mut items = blocking(move || parking.page(after)).await?;
        items.retain(|(number, _)| *number <= last);
        let Some((end, _)) = items.last() else {
            return Ok(Json(outcome));
        };
        after = *end;
        items.retain(|(number, _)| chosen.all || chosen.numbers.binary_search(number).is_ok());
        let tried = items.len();
        let staying = work(daemon.clone(), items).await?;
        outcome.removed += tried - staying.len();
        outcome.staying += staying.len();
        outcome.reasons.extend(staying.into_iter().take(MAX_REASONS - outcome.reasons.len()));
    }
}

async fn retry(daemon: Arc<Daemon>, items: Items) -> store::Result<Vec<(u64, String)>> {
    let mut by_peer: BTreeMap<Site, Items> = BTreeMap::new();
    for item in items {
        by_peer.entry(item.1.peer.clone()).or_default().push(item);
    }
    let mut staying = Vec::new();
    for (name, items) in by_peer {
        match daemon.peers.get(&name) {
            Some(peer) => staying.extend(peer.retry_all(items).await?),
            None => {
                let reason = format!("{name} is no longer a peer; add it to the config file again");
                staying.extend(items.into_iter().map(|(number, _)| (number, reason.clone())));
            }
        }
    }
    Ok(staying)
}

async fn discard(daemon: Arc<Daemon>, items: Items) -> store::Result<Vec<(u64, String)>> {
    let numbers: Vec<_> = items.into_iter().map(|(number, _)| number).collect();
    let count = blocking(move || daemon.local.parking.discard(&numbers)).await?;
    tracing::info!(count, "parked items discarded by an operator");
    Ok(Vec::new())
}
