//! Delivery's side of a connection: a task, with a producer, for each partition in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use sdp_engine::connection::{Connection, Partitions, Receipt};
use sdp_formats::message::Message;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Cluster, first_success};
use super::convert::topic_url;
use super::producer::Producer;
use super::settings::PulsarSettings;
use crate::destination::outbox::{Outbox, Outboxes};

/// How many partitions, spread over the topic, must refuse a producer before connecting fails.
const MAX_PARTITIONS_TRIED: u32 = 16;
const COUNTING_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

struct Topic {
    settings: PulsarSettings,
    cluster: Cluster,
    url: String,
    /// Zero if it is not partitioned.
    partitions: AtomicU32,
    /// The lowest of the brokers' limits so far.
    max_message_bytes: AtomicUsize,
}

struct Pulsar {
    topic: Arc<Topic>,
    outboxes: Outboxes,
    runtime: Handle,
    _counting: AbortOnDropHandle<()>,
}

pub async fn connect(
    settings: PulsarSettings,
    topic: String,
) -> Result<Box<dyn Connection>, String> {
    let (cluster, url) = (Cluster::new(&settings)?, topic_url(&settings, &topic));
    let count = cluster.count_partitions(&url).await?;
    let topic = Arc::new(Topic {
        settings,
        cluster,
        url,
        partitions: AtomicU32::new(count),
        max_message_bytes: AtomicUsize::new(usize::MAX),
    });

    // One producer shows the right to send. Other partitions may be sick.
    let step = count.div_ceil(MAX_PARTITIONS_TRIED).max(1) as usize;
    let tries = (0..count.max(1)).step_by(step).map(|partition| {
        let topic = topic.clone();
        async move { Ok((partition, topic.open(partition).await?)) }
    });
    let (partition, producer) = first_success(tries)
        .await
        .map_err(|causes| causes.into_iter().next().unwrap_or_default())?;

    let mut outboxes = Outboxes::default();
    let outbox = outboxes.open(partition);
    tokio::spawn(topic.clone().serve(partition, outbox, Some(producer)));
    Ok(Box::new(Pulsar {
        outboxes,
        runtime: Handle::current(),
        _counting: AbortOnDropHandle::new(tokio::spawn(topic.clone().follow_partitions())),
        topic,
    }))
}

impl Topic {
    async fn open(&self, partition: u32) -> Result<Producer, String> {
        let name = match self.partitions.load(Ordering::Relaxed) {
            0 => self.url.clone(),
            _ => format!("{}-partition-{partition}", self.url),
        };
        let producer = Producer::open(&self.cluster, &self.settings, name).await?;
        (self.max_message_bytes).fetch_min(producer.max_message_bytes(), Ordering::Relaxed);
        Ok(producer)
    }

    /// Ends with the outbox, and closes its socket.
    async fn serve(self: Arc<Self>, partition: u32, outbox: Arc<Outbox>, open: Option<Producer>) {
        let work = async {
            outbox.set_waiting_for(format!("Pulsar does not open a producer on {}", self.url));
            let producer = match open {
                Some(producer) => producer,
                None => match self.open(partition).await {
                    Ok(producer) => producer,
                    Err(cause) => return cause,
                },
            };
            producer.serve(&self.cluster.access, &outbox).await
        };
        // A producer that is closed while idle, as when its topic moves, is no error.
        if let Some(cause) = outbox.while_open(work).await
            && !outbox.retire()
        {
            outbox.fail(cause);
        }
    }

    /// Sending goes on with the old count if a new one cannot be had.
    async fn follow_partitions(self: Arc<Self>) {
        // A topic that is not partitioned cannot become so.
        while self.partitions.load(Ordering::Relaxed) > 0 {
            sleep(self.settings.partitions_interval).await;
            match timeout(COUNTING_TIMEOUT, self.cluster.count_partitions(&self.url)).await {
                Ok(Ok(count)) if count > 0 => self.partitions.store(count, Ordering::Relaxed),
                other => tracing::debug!("cannot count the partitions of {}: {other:?}", self.url),
            }
        }
    }
}

impl Connection for Pulsar {
    fn partitions(&self) -> Partitions {
        Partitions {
            count: self.topic.partitions.load(Ordering::Relaxed).max(1),
            hash: self.topic.settings.key_hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        self.outboxes.send(partition, messages, |outbox| {
            (self.runtime).spawn(self.topic.clone().serve(partition, outbox, None));
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.topic.max_message_bytes.load(Ordering::Relaxed))
    }

    fn failure(&mut self) -> Option<String> {
        self.outboxes.failure_of_all()
    }

    fn give_up(&mut self, partition: u32) {
        self.outboxes.give_up(partition);
    }

    fn resume(&mut self, partition: u32) {
        self.outboxes.resume(partition);
    }
}
