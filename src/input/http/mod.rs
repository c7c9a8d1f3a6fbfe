//! `POST /v1/points`, `/metrics` and `/healthz`.
//!
//! Connections and the memory for bodies are both bounded. When either runs out, the client that
//! has kept us waiting longest gives up its share, so slow clients cannot starve good ones.

mod body;
mod clients;
mod connection;
mod gzip;
mod memory;
mod refusal;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access;
use crate::config::HttpListener;
use crate::logging::Throttle;
use clients::Clients;
use sdp_engine::Engine;

const MAX_CONNECTIONS: u64 = 256;
/// Connections beyond the limit wait here, in the kernel.
const BACKLOG: u32 = 4096;

static ACCEPT_FAILURES: Throttle = Throttle::new(Duration::from_secs(10));

pub struct Server {
    listener: TcpListener,
    access: access::Current,
}

impl Server {
    pub fn bind(settings: &HttpListener, access: access::Current) -> anyhow::Result<Self> {
        let listener = listen(settings.listen).with_context(|| {
            format!(
                "cannot listen for HTTP on {} (forwarder.http.listen)",
                settings.listen
            )
        })?;
        let address = listener.local_addr()?;
        tracing::info!(input = "http", %address, tls = settings.tls.is_some(), "listening");
        Ok(Self { listener, access })
    }

    /// Once stopped, takes no new request, answers those already submitted and returns.
    pub async fn serve(self, engine: Arc<Engine>, stop: CancellationToken) {
        let clients = Clients::new(connection_limit(), stop.clone());
        let router = routes::router(engine, self.access.clone());
        let connections = TaskTracker::new();
        let accepting = async {
            loop {
                match self.listener.accept().await {
                    Ok((tcp, peer)) => {
                        let seat = clients.admit(peer).await;
                        let tls = self.access.borrow().http_tls.clone();
                        connections.spawn(connection::serve(tcp, tls, router.clone(), seat));
                    }
                    Err(error) => {
                        if let Some(suppressed) = ACCEPT_FAILURES.ready() {
                            tracing::warn!(%error, suppressed, "cannot accept an HTTP connection");
                        }
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        };
        stop.run_until_cancelled(accepting).await;
        drop(self.listener);
        connections.close();
        connections.wait().await;
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Leaves most file descriptors to the queues, the brokers and the other listener.
fn connection_limit() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4).clamp(1, MAX_CONNECTIONS) as usize
}
