//! The conflict log.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};

use crate::{
    api::admin::{Answer, ApiError, objects::Named},
    clock::{now_us, rfc3339},
    daemon::Daemon,
    object::{Content, Site},
    report::Version,
    store::{self, Conflict, ConflictLog, blocking},
};

const MAX_LISTED: usize = 10_000;
const PREVIEW_BYTES: usize = 60;
/// Discarding reads what it drops, so it goes this much at a time.
const DISCARD_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    pub after: u64,
    pub limit: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self { after: 0, limit: 1000 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// How many the log holds and their size; how many it ever took, and dropped at its cap.
    pub held: u64,
    pub bytes: u64,
    pub recorded: u64,
    pub aged_out: u64,
    /// Oldest first.
    pub conflicts: Vec<Entry<Glimpse>>,
    /// The `after` of the next page, if there is one.
    pub next: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry<Loser> {
    pub id: u64,
    #[serde(flatten)]
    pub name: Named,
    pub recorded: String,
    pub loser: Loser,
    pub winner: Writer,
}

#[derive(Serialize, Deserialize)]
pub struct Writer {
    pub origin: Site,
    pub time: String,
}

#[derive(Serialize, Deserialize)]
pub struct Glimpse {
    #[serde(flatten)]
    pub writer: Writer,
    pub deleted: bool,
    pub bytes: usize,
    /// The start of the value.
    pub preview: String,
}

#[derive(Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub entry: Entry<Version>,
    /// What a client reads under the key now.
    pub current: Option<Version>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    pub id: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Discard {
    pub ids: Vec<u64>,
    pub all: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Discarded {
    pub discarded: usize,
}

pub(super) fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/conflicts", get(list))
        .route("/api/conflicts/{id}", get(show))
        .route("/api/conflicts/restore", post(restore))
        .route("/api/conflicts/discard", post(discard))
}

impl<Loser> Entry<Loser> {
    fn new(id: u64, conflict: &Conflict, loser: Loser) -> Self {
        let Conflict { id: object, winner_origin, winner_time_us, recorded_us, .. } = conflict;
        Self {
            id,
            name: object.into(),
            recorded: rfc3339(*recorded_us),
            loser,
            winner: Writer { origin: winner_origin.clone(), time: rfc3339(*winner_time_us) },
        }
    }
}

/// A value that has expired is not shown here either.
fn aged(mut conflict: Conflict) -> Conflict {
    if !conflict.loser.is_live(now_us()) {
        (conflict.loser.deleted, conflict.loser.content) = (true, Content::default());
    }
    conflict
}

fn glimpse((id, conflict): (u64, Conflict)) -> Entry<Glimpse> {
    let conflict = aged(conflict);
    let (loser, value) = (&conflict.loser, &conflict.loser.content.value);
    let glimpse = Glimpse {
        writer: Writer { origin: loser.origin.clone(), time: rfc3339(loser.time_us) },
        deleted: loser.deleted,
        bytes: value.len(),
        preview: String::from_utf8_lossy(&value[..value.len().min(PREVIEW_BYTES)]).into(),
    };
    Entry::new(id, &conflict, glimpse)
}

async fn list(daemon: State<Arc<Daemon>>, Query(paging): Query<Paging>) -> Answer<Page> {
    if !(1..=MAX_LISTED).contains(&paging.limit) {
        return Err(ApiError::usage(format!("give a limit of 1 to {MAX_LISTED}")));
    }
    let log = daemon.local.conflicts.clone();
    blocking(move || {
        let (counts, mut held) = (log.shelf.counts(), log.shelf.after(paging.after));
        let page = held.by_ref().take(paging.limit).map(|pair| pair.map(glimpse));
        let conflicts = page.collect::<store::Result<Vec<_>>>()?;
        Ok(Json(Page {
            held: counts.held,
            bytes: counts.bytes,
            recorded: counts.added,
            aged_out: counts.aged_out,
            next: held.next().and(conflicts.last()).map(|last| last.id),
            conflicts,
        }))
    })
    .await
}

async fn find(daemon: &Daemon, id: u64) -> Result<Conflict, ApiError> {
    let log = daemon.local.conflicts.clone();
    blocking(move || log.shelf.get(id)).await?.map(aged).ok_or_else(|| {
        ApiError::not_found(format!("there is no conflict {id}; see `rablctl conflicts list`"))
    })
}

async fn show(daemon: State<Arc<Daemon>>, Path(id): Path<u64>) -> Answer<Detail> {
    let conflict = find(&daemon, id).await?;
    let current = daemon.store.get(conflict.id.clone()).await?;
    Ok(Json(Detail {
        entry: Entry::new(id, &conflict, (&conflict.loser).into()),
        current: current.iter().max().map(Into::into),
    }))
}

/// Writes the loser as a new version, so it replicates like any write.
async fn restore(
    daemon: State<Arc<Daemon>>,
    Json(Restore { id }): Json<Restore>,
) -> Answer<Entry<Glimpse>> {
    let conflict = find(&daemon, id).await?;
    let loser = &conflict.loser;
    if loser.deleted && loser.expires_us.is_some() {
        return Err(ApiError::refused(format!(
            "the value of conflict {id} has expired; discard it"
        )));
    }
    let content = (!loser.deleted).then(|| loser.content.clone());
    daemon.store.put(conflict.id.clone(), content).await?;
    tracing::info!(key = %conflict.id, "a losing version was restored by an operator");
    let log = daemon.local.conflicts.clone();
    blocking(move || log.discard(&[id])).await?;
    Ok(Json(glimpse((id, conflict))))
}

async fn discard(daemon: State<Arc<Daemon>>, Json(wanted): Json<Discard>) -> Answer<Discarded> {
    // A mistyped number stops it before anything is gone.
    for id in &wanted.ids {
        find(&daemon, *id).await?;
    }
    let log = daemon.local.conflicts.clone();
    let work = move || if wanted.all { discard_all(&log) } else { log.discard(&wanted.ids) };
    Ok(Json(Discarded { discarded: blocking(work).await? }))
}

fn discard_all(log: &ConflictLog) -> store::Result<usize> {
    let (mut discarded, mut ids, mut bytes) = (0, Vec::new(), 0);
    for pair in log.shelf.after(0) {
        let (id, conflict) = pair?;
        ids.push(id);
        bytes += size_of::<Conflict>() + conflict.loser.content.value.len();
        if bytes >= DISCARD_BYTES {
            discarded += log.discard(&std::mem::take(&mut ids))?;
            bytes = 0;
        }
    }
    Ok(discarded + log.discard(&ids)?)
}
