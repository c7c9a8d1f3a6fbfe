//! A produce-only Kafka broker: one node, and one partition for each topic that selects a publisher.
//!
//! - A record is acked only once it is durable, and so is everything that its idempotent producer
//!   sent before it.
//! - A connection's requests enter the queues in order, without waiting for each other's syncs,
//!   and are answered in order.
//! - Whatever is refused for our own reasons gets an error that clients retry.

mod client;
mod cluster;
mod complaints;
mod connection;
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

use self::listener::Listener;
use super::clients::KAFKA;
use super::closing::Closing;
use super::memory::Budget;
use super::port::Port;
use super::{access, tls};
use crate::config::KafkaListener;

const MAX_PRODUCERS: usize = 1024;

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
                getrandom::u64().map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?,
                MAX_PRODUCERS,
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
        let buffer_bytes = || {
            let access = listener.access.borrow();
            connection::MEMORY_BYTES + tls::memory_bytes(access.kafka_tls.as_ref())
        };
        let converse = |tcp, seat| connection::serve(listener.clone(), tcp, seat);
        let port = Port::new(KAFKA, budget, closing);
        port.serve(self.socket, buffer_bytes, converse).await;
    }
}
