//! A TCP proxy that stands for a bad network between a daemon and a broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Broker, Site, block_on, free_port, linked_pair, runtime};

#[derive(Clone, Copy, Default)]
struct Faults {
    black_hole: bool,
    flip_one_byte_in: Option<usize>,
    delay: Duration,
    bytes_per_second: Option<u64>,
    /// Raising this closes the open connections.
    resets: u64,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    forwarded: AtomicU64,
    flipped: AtomicU64,
}

pub struct Proxy {
    /// The broker's URL by way of this proxy.
    pub url: String,
    pub port: u16,
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
}

/// London and Paris, not yet started, each reaching the other's broker through the proxy.
pub fn pair_across_wan() -> (Site, Site, Proxy) {
    let wan = Proxy::to(Broker::shared().port);
    let (mut london, mut paris) = linked_pair();
    london.set_peer(&paris, "brokers", vec![wan.url.as_str()]);
    paris.set_peer(&london, "brokers", vec![wan.url.as_str()]);
    (london, paris, wan)
}

impl Proxy {
    /// Forwards to a port on loopback.
    pub fn to(target_port: u16) -> Proxy {
        let (port, shared) = (free_port(), Arc::<Shared>::default());
        let listener = block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        Proxy {
            url: format!("amqp://127.0.0.1:{port}"),
            port,
            acceptor: runtime().spawn(accept(listener, target_port, shared.clone())),
            shared,
        }
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(change);
    }

    /// Lets nothing through and tells nobody, not even of a closed connection.
    pub fn black_hole(&self) {
        self.change(|faults| faults.black_hole = true);
    }

    /// Flips a bit in about one byte of every `bytes`, in both directions.
    pub fn flip_one_byte_in(&self, bytes: usize) {
        self.change(|faults| faults.flip_one_byte_in = Some(bytes));
    }

    /// Delays each direction.
    pub fn delay(&self, delay: Duration) {
        self.change(|faults| faults.delay = delay);
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: u64) {
        self.change(|faults| faults.bytes_per_second = Some(bytes_per_second));
    }

    /// Closes the open connections.
    pub fn reset_connections(&self) {
        self.change(|faults| faults.resets += 1);
    }

    /// Ends every fault. What a black hole held back arrives late, as TCP would resend it.
    pub fn heal(&self) {
        self.change(|faults| *faults = Faults { resets: faults.resets, ..Faults::default() });
    }

    pub fn bytes_forwarded(&self) -> u64 {
        self.shared.forwarded.load(Relaxed)
    }

    pub fn bytes_flipped(&self) -> u64 {
        self.shared.flipped.load(Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn accept(listener: TcpListener, target_port: u16, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        connections.spawn(relay(client, target_port, shared.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(client: TcpStream, target_port: u16, shared: Arc<Shared>) -> io::Result<()> {
    let mut faults = shared.faults.subscribe();
    let resets = shared.passable().await.resets;
    let server = TcpStream::connect(("127.0.0.1", target_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    tokio::select! {
        () = shared.forward(from_client, to_server) => {}
        () = shared.forward(from_server, to_client) => {}
        _ = faults.wait_for(|faults| faults.resets != resets) => {}
    }
    Ok(())
}

impl Shared {
    async fn passable(&self) -> Faults {
        let mut faults = self.faults.subscribe();
        *faults.wait_for(|faults| !faults.black_hole).await.unwrap()
    }

    async fn forward(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
        // Reading runs ahead of writing, so that a delay does not also limit the rate.
        let (in_flight, mut arriving) = mpsc::channel(256);
        let read = async move {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let segment = (Instant::now(), buffer[..length].to_vec());
                if in_flight.send(segment).await.is_err() {
                    break;
                }
            }
            drop(in_flight);
            std::future::pending().await
        };
        let write = async {
            while let Some((sent, mut segment)) = arriving.recv().await {
                self.disturb(sent, &mut segment).await;
                if to.write_all(&segment).await.is_err() {
                    break;
                }
                self.forwarded.fetch_add(segment.len() as u64, Relaxed);
            }
            self.passable().await;
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
    }

    async fn disturb(&self, sent: Instant, segment: &mut [u8]) {
        let faults = self.passable().await;
        if !faults.delay.is_zero() {
            sleep_until(sent + faults.delay).await;
        }
        if let Some(rate) = faults.bytes_per_second {
            sleep(Duration::from_secs_f64(segment.len() as f64 / rate as f64)).await;
        }
        let victim = faults.flip_one_byte_in.map(|span| fastrand::usize(..span));
        if let Some(byte) = victim.and_then(|index| segment.get_mut(index)) {
            *byte ^= 1 << fastrand::u8(..8);
            self.flipped.fetch_add(1, Relaxed);
        }
    }
}
