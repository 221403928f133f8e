//! The HTTP server behind both the data and the admin address: TLS, limits and a graceful stop.

mod body;
mod browser;
mod patience;
mod token;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    body::Body,
    http::{Request, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::future::Either;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use body::{BodyBudget, BodyError, Held};
pub use browser::Audience;
use browser::BrowserGuard;
pub use patience::Paced;
use patience::{PATIENCE, Watched};
pub use token::Token;

use crate::{config::ServerTls, tls::server_config};

/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 1024;
/// The request line and headers. It is also the most that a connection buffers.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long requests in hand get to finish at a stop.
const GRACE: Duration = Duration::from_secs(3);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<&ServerTls>) -> anyhow::Result<Self> {
        let tls = tls.map(server_config).transpose()?.map(|config| Arc::new(config).into());
        let socket = listen(address).with_context(|| {
            format!("cannot listen on {address}; stop what is using it, or set `listen` to another address")
        })?;
        if tls.is_none() && !address.ip().to_canonical().is_loopback() {
            tracing::warn!(
                "{address} has no TLS, so its token and data cross the network in the clear; set `tls` beside `listen`"
            );
        }
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the admin routes until `stop`.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let service = TowerToHyperService::new(router);
        let handle = move |request| {
            let response = service.call(request);
            async { response.await.into_response() }
        };
        self.serve_with(Audience::Operators, handle, stop).await;
    }

    /// Answers each request with `handle`, until `stop`.
    pub async fn serve_with<F: Future<Output = Response> + Send + 'static>(
        self,
        audience: Audience,
        handle: impl Fn(Request<Paced>) -> F + Clone + Send + Sync + 'static,
        stop: CancellationToken,
    ) {
        let server = Server {
            guard: BrowserGuard::new(audience, self.address, self.tls.is_some()),
            tls: self.tls,
            audience,
            handle,
        };
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => {
                    match accepted {
                        // A token for each, because waiting on a shared one takes its lock.
                        Ok((stream, _)) => drop(connections.spawn(server.clone().accept(stream, stop.child_token()))),
                        Err(error) => {
                            tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                            sleep(Duration::from_millis(250)).await;
                        }
                    }
                }
            }
        }
        drop(self.socket);
        let finished = async { while connections.join_next().await.is_some() {} };
        if timeout(GRACE, finished).await.is_err() {
            connections.shutdown().await;
        }
    }
}

#[derive(Clone)]
struct Server<H> {
    tls: Option<TlsAcceptor>,
    audience: Audience,
    guard: BrowserGuard,
    handle: H,
}

impl<H, F> Server<H>
where
    H: Fn(Request<Paced>) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    async fn accept(self, stream: TcpStream, stop: CancellationToken) {
        // It fails only on a connection that has already gone.
        drop(stream.set_nodelay(true));
        // Or a stalled reader of a stream has megabytes rendered into its socket.
        #[cfg(target_os = "linux")]
        if self.audience == Audience::Operators {
            drop(socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10));
        }
        let stream = Watched::new(stream);
        let Some(tls) = &self.tls else {
            return self.converse(stream, stop).await;
        };
        let handshake = timeout(PATIENCE, tls.accept(stream));
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(handshake).await {
            Box::pin(self.converse(stream, stop)).await;
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        stop: CancellationToken,
    ) {
        let service = service_fn(|request: Request<Incoming>| {
            let response = match self.guard.check(&request) {
                Ok(()) => Either::Left((self.handle)(request.map(Paced::new))),
                Err(reason) => {
                    Either::Right(async move { (StatusCode::FORBIDDEN, reason).into_response() })
                }
            };
            async { Ok::<Response<Body>, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(MAX_HEAD_BYTES)
            .title_case_headers(true)
            // A write runs to its end, and keeps its share of memory, even if its client leaves.
            // An operator's request may wait for ever, so that one must notice.
            .half_close(self.audience == Audience::Programs)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let ended = tokio::select! {
            biased;
            ended = &mut connection => ended,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::trace!("an HTTP connection ended: {error}");
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}
