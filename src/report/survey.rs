//! Questions to all sites, through the brokers. A silent site is named, and never waited out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Count, Heard, Reporter, Status};
use crate::{
    object::{Bucket, Site},
    peer::{AskError, Peer, Question},
};

const PATIENCE: Duration = Duration::from_secs(5);
/// A site whose heartbeats keep coming gets this long to count a large bucket.
const COUNT_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Heartbeats come every second.
const SILENCE_SECONDS: f64 = 4.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Survey {
    Status,
    Count(Bucket),
    Profile,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    /// JSON, whose named fields let sites of different releases read each other.
    json: String,
    peers: Vec<Site>,
}

impl Question for Survey {
    const TOPIC: &'static str = "survey.1";
    type Answer = Reply;
}

/// One site's answer, or why there is none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteAnswer<T> {
    pub site: Site,
    pub answer: Option<T>,
    pub error: Option<String>,
    /// From its last heartbeat, if it did not answer.
    pub last_known: Option<Heard>,
}

impl Reporter {
    pub fn status_everywhere(self: Arc<Self>) -> impl Stream<Item = SiteAnswer<Status>> {
        self.survey(Survey::Status)
    }

    pub fn count_everywhere(
        self: Arc<Self>,
        bucket: Bucket,
    ) -> impl Stream<Item = SiteAnswer<Count>> {
        self.survey(Survey::Count(bucket))
    }

    /// Yields each site once, as its answer comes: this one, its peers, and last any that only they know.
    pub(super) fn survey<T: DeserializeOwned + Send>(
        self: Arc<Self>,
        survey: Survey,
    ) -> impl Stream<Item = SiteAnswer<T>> {
        async_stream::stream! {
            let (own, peers) = (&self.daemon.local.config.cluster_name, &self.daemon.peers);
            let mut pending = FuturesUnordered::new();
            pending.push(self.reply(survey.clone()).map(|reply| (own.clone(), reply)).boxed());
            for peer in peers.values() {
                pending.push(ask(peer, &survey).map(|reply| (peer.name.clone(), reply)).boxed());
            }
            let mut strangers = BTreeMap::new();
            while let Some((site, reply)) = pending.next().await {
                let answer = reply.and_then(|reply| {
                    strangers.extend(reply.peers.into_iter().map(|name| (name, site.clone())));
                    serde_json::from_str(&reply.json)
                        .map_err(|error| format!("its answer is unreadable ({error}); run the same release there"))
                });
                let error = answer.as_ref().err().cloned();
                let silent = peers.get(&site).filter(|_| error.is_some());
                let last_known = silent.and_then(|peer| Heard::from(peer, survey.bucket()));
                yield SiteAnswer { site, answer: answer.ok(), error, last_known };
            }
            strangers.retain(|name, _| name != own && !peers.contains_key(name));
            for (site, known_to) in strangers {
                let error = Some(format!("it is a peer of {known_to}, not of this site; ask there"));
                yield SiteAnswer { site, answer: None, error, last_known: None };
            }
        }
    }

    pub(super) fn answer_surveys(self: &Arc<Self>) {
        let reporter = self.clone();
        self.daemon.answers.on(move |_, survey: Survey| {
            let reporter = reporter.clone();
            async move { reporter.reply(survey).await }
        });
    }

    async fn reply(&self, survey: Survey) -> Result<Reply, String> {
        let answer = match survey {
            Survey::Status => Ok(to_json(self.status().await)),
            Survey::Count(bucket) => self.count(&bucket).await.map(to_json),
            Survey::Profile => self.profile().await.map(to_json),
        };
        let json = answer.map_err(|error| error.to_string())?.to_string();
        Ok(Reply { json, peers: self.daemon.peers.keys().cloned().collect() })
    }
}

impl Survey {
    fn bucket(&self) -> Option<&Bucket> {
        match self {
            Self::Count(bucket) => Some(bucket),
            Self::Status | Self::Profile => None,
        }
    }
}

async fn ask(peer: &Arc<Peer>, survey: &Survey) -> Result<Reply, String> {
    let timeout = if survey.bucket().is_some() { COUNT_PATIENCE } else { PATIENCE };
    let outcome = tokio::select! {
        outcome = peer.ask(survey, timeout) => outcome,
        () = falls_silent(peer) => Err(AskError::Silent(peer.name.clone())),
    };
    outcome.map_err(|error| match error {
        AskError::Silent(_) => "it did not answer in time".into(),
        AskError::Failed(_, reason) => reason,
    })
}

async fn falls_silent(peer: &Arc<Peer>) {
    tokio::time::sleep(PATIENCE).await;
    loop {
        let status = peer.status().await;
        if !status.reachable || status.last_heard_seconds.is_none_or(|age| age > SILENCE_SECONDS) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn to_json(answer: impl Serialize) -> Value {
    serde_json::to_value(answer).expect("answers are plain data")
}
