//! A produce-only Kafka broker: one node, and one partition for each topic that selects a publisher.
//!
//! - A record is acked only once it is durable, and so is everything that its idempotent producer
//!   sent before it.
//! - A connection's requests enter the queues in order, without waiting for each other's syncs,
//!   and are answered in order.
//! - Whatever is refused for our own reasons gets an error that clients retry.

mod answers;
mod client;
mod cluster;
mod complaints;
mod connection;
mod deferral;
mod frame;
mod listener;
mod produce;
mod response;
mod sasl;
mod unpack;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use sdp_engine::Engine;
use sdp_engine::producers::Producers;
use tokio::net::TcpListener;

use self::complaints::Complaint;
use self::listener::Listener;
use super::access;
use super::clients::KAFKA;
use super::closing::Closing;
use super::memory::Budget;
use super::port::{Port, Terms, WhenFull};
use crate::config::KafkaListener;

/// As many are remembered as there may be connections, and no fewer than this.
const LEAST_PRODUCERS: usize = 1024;

pub struct Server {
    socket: TcpListener,
    settings: KafkaListener,
    access: access::Current,
    producers: Producers,
}

impl Server {
    pub fn new(
        socket: TcpListener,
        settings: &KafkaListener,
        access: access::Current,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            socket,
            settings: settings.clone(),
            access,
            producers: Producers::new(
                getrandom::u64()
                    .map_err(|error| anyhow::anyhow!("cannot generate a random number: {error}"))?,
                LEAST_PRODUCERS.max(settings.max_connections()),
            ),
        })
    }

    /// Returns once `closing` has ended the last connection.
    pub async fn serve(self, engine: Arc<Engine>, budget: Arc<Budget>, closing: Closing) {
        let listener = Arc::new(Listener {
            settings: self.settings,
            access: self.access,
            engine,
            producers: self.producers,
            next_offset: AtomicI64::new(0),
        });
        let terms = || {
            let buffer_bytes = listener.access.borrow().kafka_demand.bytes_each;
            let (places, _) = listener.limit();
            Terms {
                places,
                buffer_bytes,
            }
        };
        let refuse = |peer| {
            let (_, limit) = listener.limit();
            listener.complain(Complaint::TooManyConnections, peer, limit);
        };
        let converse = |tcp, seat| connection::serve(listener.clone(), tcp, seat);
        let port = Port::new(KAFKA, budget, closing);
        port.serve(self.socket, terms, WhenFull::Refuse(&refuse), converse)
            .await;
    }
}
