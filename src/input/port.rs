//! Admitting a listener's connections. Those that do not fit yet wait in the kernel's backlog.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::clients::{Client, Share};
use super::closing::{Closing, QUIET, RECHECK};
use super::memory::{Budget, Claim, Held};
use crate::logging::Throttle;

const MAX_CONNECTIONS: u64 = 256;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

static ACCEPT_FAILURES: Throttle = Throttle::new(Duration::from_secs(10));

pub struct Port {
    name: &'static str,
    budget: Arc<Budget>,
    places: Arc<Semaphore>,
    closing: Closing,
}

/// A client's place and the memory for its buffers, given up when dropped.
pub struct Seat {
    port: Arc<Port>,
    pub client: Arc<Client>,
    buffers: Held,
    _place: Option<OwnedSemaphorePermit>,
}

impl Port {
    pub fn new(name: &'static str, budget: Arc<Budget>, closing: Closing) -> Arc<Self> {
        // Most file descriptors are left to the queues, the brokers and the other listener.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let places = (descriptors / 4).clamp(1, MAX_CONNECTIONS) as usize;
        Arc::new(Self {
            name,
            budget,
            places: Arc::new(Semaphore::new(places)),
            closing,
        })
    }

    /// Runs `converse` for each connection. Returns when the port is closed and the last has ended.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        self: Arc<Self>,
        socket: TcpListener,
        buffer_bytes: impl Fn() -> usize,
        converse: impl Fn(TcpStream, Seat) -> F,
    ) {
        let connections = TaskTracker::new();
        // Only the wait is cancelled: a connection that was accepted is always served.
        let accepts_no_more = &self.closing.accepts_no_more;
        while let Some(accepted) = accepts_no_more.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((tcp, peer)) => {
                    let seat = self.admit(peer, buffer_bytes()).await;
                    connections.spawn(converse(tcp, seat));
                }
                Err(error) => {
                    if let Some(suppressed) = ACCEPT_FAILURES.ready() {
                        tracing::warn!(input = self.name, %error, suppressed, "cannot accept a connection");
                    }
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
        drop(socket);
        connections.close();
        while timeout(RECHECK, connections.wait()).await.is_err() {
            for client in self.budget.clients.of(self.name) {
                if client.silence() >= QUIET {
                    client.dismissed.cancel();
                }
            }
        }
    }

    async fn admit(self: &Arc<Self>, peer: SocketAddr, buffer_bytes: usize) -> Seat {
        let clients = &self.budget.clients;
        let place = tokio::select! {
            biased;
            place = self.places.clone().acquire_owned() => place.ok(),
            never = clients.press_for(Share::Place(self.name)) => match never {},
        };
        let buffers = tokio::select! {
            biased;
            buffers = self.budget.for_connection(buffer_bytes) => buffers,
            never = clients.press_for(Share::ConnectionMemory) => match never {},
        };
        Seat {
            port: self.clone(),
            client: clients.add(self.name, peer, self.closing.dismisses_all.child_token()),
            buffers,
            _place: place,
        }
    }
}

impl Seat {
    pub fn budget(&self) -> &Budget {
        &self.port.budget
    }

    pub fn claim(&self) -> Claim {
        self.port.budget.claim(Some(&self.client))
    }

    /// Whether another client like this one would have to wait.
    pub fn is_crowded(&self) -> bool {
        self.port.places.available_permits() == 0
            || !self.budget().has_room_for_connection(self.buffers.bytes())
    }

    /// Whether a stop has begun, so that the client should not count on this connection.
    pub fn is_stopping(&self) -> bool {
        self.port.closing.announced.is_cancelled()
    }

    /// Returns once the port is closed, and this connection is to end after its current request.
    pub async fn port_closed(&self) {
        self.port.closing.accepts_no_more.cancelled().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.budget().clients.remove(&self.client);
    }
}
