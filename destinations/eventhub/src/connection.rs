//! Delivery's side of a connection. The work is done on a thread of the connection's own.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use sdp_destination::outbox::Outboxes;
use sdp_engine::connection::{Connection, Partitions, Receipt, Streaming};
use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;
use sdp_net::Waits;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::access::HubAccess;
use super::hub::Hub;
use super::worker::{Work, Worker};

/// Room for what [`Message::size`] leaves out: the batch id, a key made from it and AMQP's framing.
const FRAMING_BYTES: usize = 512;

struct EventHub {
    hub: Arc<Hub>,
    outboxes: Outboxes,
    /// A partition has one open outbox at most.
    work: mpsc::UnboundedSender<Work>,
    _stop: DropGuard,
}

pub async fn connect(access: HubAccess, waits: Waits) -> Result<Connection, String> {
    let hub = Arc::new(Hub::new(access, &waits));
    let (work, inbox) = mpsc::unbounded_channel();
    let (opened, is_open) = oneshot::channel();
    let stop = CancellationToken::new();
    let stop_on_drop = stop.clone().drop_guard();

    let worker = Worker::new(hub.clone(), inbox, opened);
    std::thread::Builder::new()
        .name("eventhub".into())
        .spawn(move || worker.run(&stop))
        .map_err(|error| format!("cannot start the Event Hubs client's thread: {error}"))?;
    if is_open.await.is_err() {
        return Err(hub.failure.get().cloned().unwrap_or_default());
    }
    Ok(Connection::streaming(EventHub {
        hub,
        outboxes: Outboxes::default(),
        work,
        _stop: stop_on_drop,
    }))
}

impl Streaming for EventHub {
    fn partitions(&self) -> Partitions {
        Partitions {
            count: self.hub.partition_ids.lock().len() as u32,
            hash: KeyHash::Lookup3,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        self.outboxes.send(partition, messages, |outbox| {
            if self.work.send((partition, outbox.clone())).is_err() {
                outbox.fail(self.hub.failure.get().cloned().unwrap_or_default());
            }
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        let limit = self.hub.max_transfer_bytes.load(Ordering::Relaxed);
        Some(limit.saturating_sub(FRAMING_BYTES))
    }

    /// A sender cannot ask whether a hub is compacted.
    fn may_be_compacted(&self) -> bool {
        true
    }

    fn failure(&mut self) -> Option<String> {
        self.hub.failure.get().cloned()
    }

    fn give_up(&mut self, partition: u32) {
        self.outboxes.give_up(partition);
    }

    fn resume(&mut self, partition: u32) {
        self.outboxes.resume(partition);
    }

    fn bottleneck(&mut self) -> Option<String> {
        let partitions = self.partitions().count;
        let mut meter = self.hub.meter.lock();
        meter.bottleneck(Instant::now(), partitions)
    }
}
