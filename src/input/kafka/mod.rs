//! A produce-only Kafka broker: one node, and one partition for each topic that selects a publisher.
//!
//! - A record is acked only once it is durable, and so is everything that its idempotent producer
//!   sent before it.
//! - A connection's requests enter the queues in order, without waiting for each other's syncs,
//!   and are answered in order.
//! - Whatever is refused for our own reasons gets an error that clients retry.

mod budget;
mod cluster;
mod complaints;
mod connection;
mod frame;
mod produce;
mod response;
mod sasl;
pub mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::KafkaListener;
use crate::input::access;
use budget::Budget;
use complaints::Complaint;
use sdp_engine::Engine;
use sdp_engine::producers::Producers;

const MAX_CONNECTIONS: u64 = 256;
const MAX_PRODUCERS: usize = 1024;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// How long a client that does not read its answers can delay a stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    socket: TcpListener,
    address: SocketAddr,
    settings: KafkaListener,
    access: access::Current,
    producers: Producers,
}

/// What the connections share.
struct Listener {
    settings: KafkaListener,
    access: access::Current,
    engine: Arc<Engine>,
    producers: Producers,
    /// Two budgets, always taken in this order, so that no request waits for what it holds.
    frame_budget: Budget,
    record_budget: Budget,
    /// Producers expect an offset. It counts records, and means nothing downstream.
    next_offset: AtomicI64,
    stop: CancellationToken,
}

impl Server {
    pub async fn bind(settings: &KafkaListener, access: access::Current) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(settings.listen).await.with_context(|| {
            format!(
                "cannot listen on {} (forwarder.kafka.listen)",
                settings.listen
            )
        })?;
        let address = socket.local_addr()?;
        tracing::info!(input = "kafka", %address, "listening");
        Ok(Self {
            socket,
            address,
            settings: settings.clone(),
            access,
            producers: Producers::new(
                getrandom::u64().map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?,
                MAX_PRODUCERS,
            ),
        })
    }

    /// On `stop`, takes no new request, answers those already submitted, and returns.
    pub async fn serve(self, engine: Arc<Engine>, stop: CancellationToken) {
        let listener = Arc::new(Listener {
            settings: self.settings,
            access: self.access,
            engine,
            producers: self.producers,
            frame_budget: Budget::new(),
            record_budget: Budget::new(),
            next_offset: AtomicI64::new(0),
            stop: stop.clone(),
        });
        let limit = connection_limit();
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((_, peer)) if connections.len() >= limit => listener.complain(
                    Complaint::Connections,
                    peer,
                    format_args!("{limit} connections are open already"),
                ),
                Ok((socket, peer)) => {
                    connections.spawn(connection::serve(listener.clone(), socket, peer));
                }
                Err(error) => {
                    listener.complain(Complaint::Connections, self.address, error);
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
        drop(self.socket);
        let closed = async { while connections.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(STOP_GRACE, closed).await;
    }
}

/// Leaves most file descriptors to the queues and the publishers.
fn connection_limit() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4).min(MAX_CONNECTIONS) as usize
}
