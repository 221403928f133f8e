//! Writing at a source and reading at a sink, the same way for every system.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{sleep, sleep_until};

use crate::{
    http::{Connection, Endpoint},
    workload::Objects,
};

pub const CONNECTIONS: u64 = 64;

/// An object that has not arrived after this long counts as lost.
const PATIENCE: Duration = Duration::from_secs(300);

/// Runs on this thread alone, which leaves the other cores to the system under test.
pub fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(work)
}

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: u64,
    pub duration: Duration,
    pub most_objects: u64,
    pub per_second: Option<f64>,
}

impl Load {
    pub fn lasting(duration: Duration) -> Self {
        Self { connections: CONNECTIONS, duration, most_objects: u64::MAX, per_second: None }
    }

    pub fn of(most_objects: u64) -> Self {
        Self { most_objects, ..Self::lasting(Duration::MAX) }
    }
}

/// Writes objects from number 0 on, each connection one at a time, and returns how many.
pub async fn write(source: &Endpoint, objects: &Objects, load: Load) -> Result<u64> {
    let (next, began) = (Cell::new(0), Instant::now());
    let writer = async || {
        let mut connection = Connection::open(source).await?;
        while began.elapsed() < load.duration && next.get() < load.most_objects {
            let number = next.replace(next.get() + 1);
            if let Some(rate) = load.per_second {
                sleep_until((began + Duration::from_secs_f64(number as f64 / rate)).into()).await;
            }
            connection.put(objects, number).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..load.connections).map(|_| writer())).await?;
    Ok(next.get())
}

/// Finds out when a sink came to have a series of objects, by reading alone.
///
/// Reading them all takes longer than replicating them, so that cannot be what stops the clock.
/// One connection first awaits the newest objects and a spread of the others, and then every object
/// is read and compared, newest first. Whenever either pass has to wait for an object, the clock
/// runs on until it turns up. So no order of arrival is assumed.
pub struct Arrival<'a> {
    sink: &'a Endpoint,
    objects: &'a Objects,
    count: u64,
    began: Instant,
    complete: Cell<Instant>,
}

impl<'a> Arrival<'a> {
    const SAMPLE: u64 = 2 * CONNECTIONS;

    /// The first pass.
    pub async fn await_sample(
        sink: &'a Endpoint,
        objects: &'a Objects,
        count: u64,
        began: Instant,
    ) -> Result<Self> {
        let arrival = Self { sink, objects, count, began, complete: Cell::new(Instant::now()) };
        let newest = count.saturating_sub(Self::SAMPLE)..count;
        let spread = (0..Self::SAMPLE).map(|step| step * count / Self::SAMPLE);
        let mut connection = Connection::open(sink).await?;
        for number in spread.chain(newest).rev() {
            arrival.await_object(&mut connection, number).await?;
        }
        Ok(arrival)
    }

    /// The second pass. Returns the time from the start until the sink had everything.
    pub async fn check_all(self) -> Result<Duration> {
        let unread = Cell::new(self.count);
        let reader = async || {
            let mut connection = Connection::open(self.sink).await?;
            while let Some(number) = unread.get().checked_sub(1) {
                unread.set(number);
                self.await_object(&mut connection, number).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..CONNECTIONS).map(|_| reader())).await?;
        Ok(self.complete.get() - self.began)
    }

    async fn await_object(&self, connection: &mut Connection<'_>, number: u64) -> Result<()> {
        // Rare enough to cost the sink little, and often enough to be right within half a percent.
        let pause = self.began.elapsed() / 200;
        if poll(connection, self.objects, number, pause).await? > 0 {
            self.complete.set(Instant::now());
        }
        Ok(())
    }
}

/// Reads until the object is there, and returns how often it was not.
async fn poll(
    sink: &mut Connection<'_>,
    objects: &Objects,
    number: u64,
    pause: Duration,
) -> Result<u64> {
    let (key, began) = (objects.key(number), Instant::now());
    let mut misses = 0;
    loop {
        if let Some(body) = sink.get(key).await? {
            ensure!(
                objects.value(number).is(body),
                "the sink has other bytes under {key:016x} than were written"
            );
            return Ok(misses);
        }
        ensure!(began.elapsed() < PATIENCE, "{key:016x} has not reached the sink in {PATIENCE:?}");
        misses += 1;
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }
}

/// One write at a time, each timed from the start of its PUT until a GET at the sink returns it.
/// `pause` lies between those GETs. The times come sorted.
pub async fn time_single_writes(
    [source, sink]: &[Endpoint; 2],
    objects: &Objects,
    duration: Duration,
    pause: Duration,
) -> Result<Vec<Duration>> {
    let mut source = Connection::open(source).await?;
    let mut sink = Connection::open(sink).await?;
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.is_empty() || began.elapsed() < duration {
        let (number, started) = (times.len() as u64, Instant::now());
        source.put(objects, number).await?;
        poll(&mut sink, objects, number, pause).await?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times)
}
