//! The feed as a stream of bytes for one client: JSON lines, or server-sent events.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Feed, FeedError, Selection, Start,
    crowd::Crowd,
    event::{Event, Values},
    reader::{Reader, STALL_LIMIT},
};
use crate::{object::Position, store::blocking};

/// Small, because a stalled client leaves a few of them in memory.
const BATCH_BYTES: usize = 128 << 10;
const PIECE_BYTES: usize = 256 << 10;
const LARGE_BYTES: usize = 2 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Lines,
    LinesWithHeartbeats,
    ServerSentEvents,
}

pub struct TailRequest {
    pub start: Start,
    pub selection: Selection,
    /// Whether to wait for more at the end.
    pub follow: bool,
    pub framing: Framing,
}

pub struct Tail {
    /// What the stream starts after, unless it starts with a snapshot.
    pub position: Option<Position>,
    /// It ends with an error if it was cut short without an `error` event.
    pub bytes: BoxStream<'static, io::Result<Bytes>>,
}

struct Pump {
    reader: Reader,
    crowd: Arc<Crowd>,
    framing: Framing,
    /// `None` marks a clean end.
    client: mpsc::Sender<Option<Bytes>>,
}

enum Stop {
    Failed(FeedError),
    ClientLost,
}

impl Feed {
    pub async fn tail(&self, request: TailRequest) -> Result<Tail, FeedError> {
        let TailRequest { start, selection, follow, framing } = request;
        let seat = self.crowd.admit()?;
        let mut reader = Reader::open(&self.source, start, selection, BATCH_BYTES).await?;
        if !follow {
            reader.end_at_present().await?;
        }
        let position = reader.position();
        let (client, mut pieces) = mpsc::channel(1);
        let pump = Pump { reader, crowd: self.crowd.clone(), framing, client: client.clone() };
        self.tasks.spawn(async move {
            let tails = metrics::gauge!("rabl_feed_tails");
            tails.increment(1);
            tokio::select! {
                () = pump.run() => {}
                () = client.closed() => {}
            }
            tails.decrement(1);
            drop(seat);
        });
        let bytes = async_stream::try_stream! {
            while let Some(piece) = pieces.recv().await.ok_or(io::ErrorKind::UnexpectedEof)? {
                yield piece;
            }
        };
        Ok(Tail { position, bytes: bytes.boxed() })
    }
}

impl Pump {
    async fn run(mut self) {
        let outcome = self.pump().await;
        let Self { reader, framing, client, .. } = self;
        drop(reader);
        match outcome {
            Ok(()) => {}
            Err(Stop::Failed(error)) => {
                let last_words = framing.render(&[Event::Error(error.with_mend())]);
                client.send(Some(last_words)).await.ok();
            }
            Err(Stop::ClientLost) => return,
        }
        client.send(None).await.ok();
    }

    async fn pump(&mut self) -> Result<(), Stop> {
        let (crowd, framing) = (self.crowd.clone(), self.framing);
        let (mut sifting, mut heartbeat_due) = (false, Instant::now());
        while !self.reader.is_finished() {
            if Instant::now() >= heartbeat_due {
                let heartbeat = self.reader.position().filter(|_| framing != Framing::Lines);
                let heartbeat = framing.render(heartbeat.map(Event::Heartbeat).as_slice());
                self.send(heartbeat, false).await?;
                heartbeat_due = Instant::now() + HEARTBEAT_INTERVAL;
            }
            if timeout_at(heartbeat_due, self.reader.ready()).await.is_err() {
                continue;
            }

            let turn = if sifting { Some(crowd.await_turn().await) } else { None };
            let reading = crowd.begin_reading().await;
            let batch = self.reader.next().await.map_err(Stop::Failed)?;
            sifting = batch.rejected > batch.events.len();
            turn.into_iter().for_each(|turn| crowd.end_turn(turn));
            if batch.events.is_empty() {
                continue;
            }
            let bytes = blocking(move || framing.render(&batch.events)).await;
            let mut room = None;
            if bytes.len() > LARGE_BYTES {
                room = Some(crowd.hold_large(bytes.len()).await.map_err(Stop::Failed)?);
            }
            drop(reading);
            self.send(bytes, room.is_some() || self.reader.position().is_none()).await?;
        }
        Ok(())
    }

    async fn send(&mut self, bytes: Bytes, costly_to_hold: bool) -> Result<(), Stop> {
        let patience = if costly_to_hold { STALL_LIMIT } else { Duration::MAX };
        for piece in bytes.chunks(PIECE_BYTES) {
            let slot = timeout(patience, self.client.reserve()).await;
            // A copy, so that a piece left in a stalled connection does not keep the whole alive.
            slot.ok()
                .and_then(Result::ok)
                .ok_or(Stop::ClientLost)?
                .send(Some(Bytes::copy_from_slice(piece)));
        }
        Ok(())
    }
}

impl Framing {
    fn render(self, events: &[Event]) -> Bytes {
        let mut out = Vec::new();
        for event in events {
            if self == Self::ServerSentEvents {
                if let Some(position) = event.position() {
                    out.extend_from_slice(format!("id: {position}\n").as_bytes());
                }
                // An id alone moves a browser's place without waking its script.
                if !matches!(event, Event::Heartbeat(_)) {
                    out.extend_from_slice(b"data: ");
                    event.write_json(&mut out, Values::Included);
                    out.push(b'\n');
                }
            } else {
                event.write_json(&mut out, Values::Included);
            }
            out.push(b'\n');
        }
        out.into()
    }
}
