//! Delivery's side of a connection: a task, with a producer, for each partition in use.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sdp_destination::Request;
use sdp_destination::outbox::{Outbox, Outboxes};
use sdp_engine::connection::{Partitions, Receipt, Streaming, Trouble};
use sdp_formats::message::Message;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::failure::Failure;
use super::producer::Producer;
use super::pulse::Pulse;
use super::sending;
use super::settings::PulsarSettings;
use super::topic::{First, Route, Topic};

pub struct Pulsar {
    topic: Arc<Topic>,
    outboxes: Outboxes,
    /// That of each partition's latest producer.
    pulses: HashMap<u32, Arc<Pulse>>,
    patience: Duration,
    /// What delivery was last told, and so routes by.
    told_partitions: Cell<u32>,
    runtime: Handle,
    _counting: AbortOnDropHandle<()>,
}

pub async fn connect(settings: &PulsarSettings, request: &Request<'_>) -> Result<Pulsar, String> {
    let (topic, first) = (Topic::connect(settings, request).await).map_err(|it| it.cause)?;
    let (mut outboxes, mut pulses) = (Outboxes::default(), HashMap::new());
    if let First::Open(partition, producer) = first {
        let pulse = Arc::clone(pulses.entry(partition).or_default());
        let opened = std::future::ready(Ok(*producer));
        tokio::spawn(serve(outboxes.open(partition), pulse, opened));
    }
    Ok(Pulsar {
        outboxes,
        pulses,
        patience: request.waits.patience(),
        told_partitions: Cell::new(topic.partitions()),
        runtime: Handle::current(),
        _counting: AbortOnDropHandle::new(tokio::spawn(topic.clone().follow_partitions())),
        topic,
    })
}

/// Ends with the outbox, and closes its socket.
async fn serve(
    outbox: Arc<Outbox>,
    pulse: Arc<Pulse>,
    opening: impl Future<Output = Result<Producer, Failure>>,
) {
    let work = async {
        match opening.await {
            Ok(producer) => sending::serve(producer, &outbox, &pulse).await,
            Err(failure) => failure,
        }
    };
    match outbox.while_open(work).await {
        // A producer that is closed while idle, as when its topic moves, is no error.
        Some(_) if outbox.retire() => {}
        Some(failure) if failure.is_pushback() => outbox.throttle(failure.cause, None),
        Some(failure) => outbox.fail(failure.cause),
        None => {}
    }
}

impl Streaming for Pulsar {
    fn partitions(&self) -> Partitions {
        let count = self.topic.partitions();
        self.told_partitions.set(count);
        Partitions {
            count,
            hash: self.topic.settings.key_hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let route = Route {
            partition,
            partitions: self.told_partitions.get(),
        };
        self.outboxes.send(partition, messages, |outbox| {
            let url = &self.topic.url;
            outbox.set_waiting_for(format!("Pulsar does not open a producer on {url}"));
            let pulse = Arc::<Pulse>::default();
            self.pulses.insert(partition, pulse.clone());
            let opening = self.topic.clone().reopen(route);
            self.runtime.spawn(serve(outbox, pulse, opening));
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.topic.max_message_bytes())
    }

    /// Any topic can be compacted at any time.
    fn may_be_compacted(&self) -> bool {
        true
    }

    fn failure(&mut self) -> Option<String> {
        self.outboxes.failure_of_all()
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        Some(Trouble {
            cause: self.pulses.get(&partition)?.throttling(self.patience)?,
            is_broker_answering: true,
        })
    }

    fn give_up(&mut self, partition: u32) {
        self.outboxes.give_up(partition);
    }

    fn resume(&mut self, partition: u32) {
        self.outboxes.resume(partition);
    }
}
