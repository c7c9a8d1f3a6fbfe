//! Delivery's side of a connection: a task, with a producer, for each partition in use.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sdp_destination::Request;
use sdp_destination::keys::Contents;
use sdp_destination::outbox::{Outbox, Outboxes};
use sdp_engine::connection::{Partitions, Receipt, Streaming};
use sdp_formats::message::Message;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Cluster, first_success};
use super::convert::topic_url;
use super::producer::{Producer, max_message_bytes};
use super::settings::PulsarSettings;
use super::shape::{IfMissing, Shape};

/// How many partitions, spread over the topic, must refuse a producer before connecting fails.
const MAX_PARTITIONS_TRIED: u32 = 16;
const COUNTING_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

struct Topic {
    settings: PulsarSettings,
    cluster: Cluster,
    url: String,
    contents: Contents,
    /// As it was last read.
    shape: Mutex<Shape>,
    /// The lowest of the brokers' limits so far.
    max_message_bytes: AtomicUsize,
}

/// Where delivery has sent a message.
#[derive(Clone, Copy)]
struct Route {
    partition: u32,
    /// How many partitions it chose among.
    partitions: u32,
}

pub struct Pulsar {
    topic: Arc<Topic>,
    outboxes: Outboxes,
    /// What delivery was last told, and so routes by.
    told_partitions: Cell<u32>,
    /// No producer was opened, since the topic may be missing and that would create it.
    pub is_topic_unconfirmed: bool,
    runtime: Handle,
    _counting: AbortOnDropHandle<()>,
}

pub async fn connect(settings: &PulsarSettings, request: &Request<'_>) -> Result<Pulsar, String> {
    let (cluster, url) = (Cluster::new(settings)?, topic_url(settings, request.topic));
    let mut socket = cluster.any_host().await?;
    let if_missing = match (request.has_points)() {
        true => IfMissing::Create,
        false => IfMissing::Leave,
    };
    let shape = Shape::ask(&mut socket, &cluster.access, &url, if_missing).await?;
    let shape = shape.ok_or_else(|| socket.address.blame(&missing(&url, if_missing)))?;
    let is_topic_unconfirmed =
        shape == Shape::Plain && if_missing == IfMissing::Leave && !socket.tells_missing_topics();
    let topic = Arc::new(Topic {
        max_message_bytes: AtomicUsize::new(max_message_bytes(settings, &socket)),
        settings: settings.clone(),
        cluster,
        url,
        contents: Contents::of(request.is_dead_letter_topic),
        shape: Mutex::new(shape),
    });
    drop(socket);

    let mut outboxes = Outboxes::default();
    if !is_topic_unconfirmed {
        let (partition, producer) = topic.open_any(shape).await?;
        let opened = std::future::ready(Ok(producer));
        tokio::spawn(topic.clone().serve(outboxes.open(partition), opened));
    }
    Ok(Pulsar {
        outboxes,
        told_partitions: Cell::new(shape.partitions()),
        is_topic_unconfirmed,
        runtime: Handle::current(),
        _counting: AbortOnDropHandle::new(tokio::spawn(topic.clone().follow_partitions())),
        topic,
    })
}

fn missing(url: &str, if_missing: IfMissing) -> String {
    let remark = match if_missing {
        IfMissing::Create => "the broker has not created it for the points that wait",
        IfMissing::Leave => "a broker that creates topics does so for the first point",
    };
    format!("{url}: TopicNotFound; create the topic, or correct its name ({remark})")
}

impl Topic {
    /// Asks any broker, and keeps the answer for delivery to route by.
    async fn read_shape(&self, if_missing: IfMissing) -> Result<Shape, String> {
        let mut socket = self.cluster.any_host().await?;
        let shape = Shape::ask(&mut socket, &self.cluster.access, &self.url, if_missing).await?;
        let shape = shape.ok_or_else(|| socket.address.blame(&missing(&self.url, if_missing)))?;
        *self.shape.lock() = shape;
        Ok(shape)
    }

    /// One producer shows the right to send. Other partitions may be sick.
    async fn open_any(self: &Arc<Self>, shape: Shape) -> Result<(u32, Producer), String> {
        let step = shape.partitions().div_ceil(MAX_PARTITIONS_TRIED) as usize;
        let tries = (0..shape.partitions()).step_by(step).map(|partition| {
            let topic = self.clone();
            async move { Ok((partition, topic.open(shape, partition).await?)) }
        });
        let opened = first_success(tries).await;
        opened.map_err(|causes| causes.into_iter().next().unwrap_or_default())
    }

    /// Opens a producer for messages that wait. Deleting a topic closes its producers, so this is
    /// where a topic that was made anew in another shape is noticed.
    async fn reopen(self: Arc<Self>, route: Route) -> Result<Producer, String> {
        let shape = self.read_shape(IfMissing::Create).await?;
        if shape.partitions() != route.partitions {
            return Err(format!(
                "the Pulsar topic {} has {shape} now, so its points are routed again",
                self.url
            ));
        }
        self.open(shape, route.partition).await
    }

    async fn open(&self, shape: Shape, partition: u32) -> Result<Producer, String> {
        let (name, access) = (shape.name_of(&self.url, partition), &self.cluster.access);
        let mut producer =
            Producer::open(&self.cluster, &self.settings, name, self.contents).await?;
        // The topic may have been made anew since its shape was read. From here on, that would
        // close the producer.
        let socket = &mut producer.socket;
        let present = Shape::ask(socket, access, &self.url, IfMissing::Leave).await?;
        if present != Some(shape) {
            let cause = format!("{}: it was changed while a producer opened", self.url);
            return Err(socket.address.blame(&cause));
        }
        let limit = max_message_bytes(&self.settings, socket);
        self.max_message_bytes.fetch_min(limit, Ordering::Relaxed);
        Ok(producer)
    }

    /// Ends with the outbox, and closes its socket.
    async fn serve(
        self: Arc<Self>,
        outbox: Arc<Outbox>,
        opening: impl Future<Output = Result<Producer, String>>,
    ) {
        let work = async {
            outbox.set_waiting_for(format!("Pulsar does not open a producer on {}", self.url));
            match opening.await {
                Ok(producer) => producer.serve(&self.cluster.access, &outbox).await,
                Err(cause) => cause,
            }
        };
        // A producer that is closed while idle, as when its topic moves, is no error.
        if let Some(cause) = outbox.while_open(work).await
            && !outbox.retire()
        {
            outbox.fail(cause);
        }
    }

    /// Finds added partitions, which close no producer. Sending goes on with the old count if a
    /// new one cannot be had.
    async fn follow_partitions(self: Arc<Self>) {
        loop {
            sleep(self.settings.partitions_interval).await;
            if *self.shape.lock() == Shape::Plain {
                continue;
            }
            let read = timeout(COUNTING_TIMEOUT, self.read_shape(IfMissing::Leave)).await;
            if !matches!(read, Ok(Ok(_))) {
                tracing::debug!("cannot count the partitions of {}: {read:?}", self.url);
            }
        }
    }
}

impl Streaming for Pulsar {
    fn partitions(&self) -> Partitions {
        let count = self.topic.shape.lock().partitions();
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
            let opening = self.topic.clone().reopen(route);
            (self.runtime).spawn(self.topic.clone().serve(outbox, opening));
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.topic.max_message_bytes.load(Ordering::Relaxed))
    }

    /// Any topic can be compacted at any time.
    fn may_be_compacted(&self) -> bool {
        true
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
