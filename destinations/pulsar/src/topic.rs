//! The topic of one connection: which cluster has it, its shape, and producers for its partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sdp_destination::Request;
use sdp_destination::keys::Contents;
use sdp_formats::text::printable;
use tokio::time::sleep;

use super::access::Access;
use super::cluster::{Cluster, first_success};
use super::convert::topic_url;
use super::failure::{Failure, Kind};
use super::history::History;
use super::producer::{Producer, max_message_bytes};
use super::settings::PulsarSettings;
use super::shape::{IfMissing, Shape};

/// How many partitions, spread over the topic, must refuse a producer before connecting fails.
const MAX_PARTITIONS_TRIED: u32 = 16;
/// Two clusters could name each other.
const MAX_MIGRATIONS: usize = 4;

pub struct Topic {
    pub settings: PulsarSettings,
    pub url: String,
    contents: Contents,
    /// Where new producers are opened. A migration replaces it.
    cluster: Mutex<Arc<Cluster>>,
    /// That of the configured service URL.
    history: Arc<History>,
    /// As it was last read.
    shape: Mutex<Shape>,
    /// The lowest of the brokers' limits so far.
    max_message_bytes: AtomicUsize,
}

/// What came of the first producer.
pub enum First {
    Open(u32, Box<Producer>),
    /// None was asked for, since the topic may be missing and that would create it.
    Untried,
    /// The broker pushed back, for this reason.
    Throttled(String),
}

/// Where delivery has sent a message.
#[derive(Clone, Copy)]
pub struct Route {
    pub partition: u32,
    /// How many partitions it chose among.
    pub partitions: u32,
}

/// A topic's shape, as one broker tells it.
struct Reading {
    shape: Shape,
    tells_missing_topics: bool,
}

impl Topic {
    /// Begins with the configured cluster, so that a migration can be undone. The one that the
    /// topic was followed to comes next, since the old cluster is shut down sooner or later.
    pub async fn connect(
        settings: &PulsarSettings,
        request: &Request<'_>,
    ) -> Result<(Arc<Self>, First), Failure> {
        let access = Access::new(settings, &request.waits)?;
        let url = topic_url(settings, request.topic);
        let history = History::of(&settings.service_url, &url);
        let if_missing = match (request.has_points)() {
            true => IfMissing::Create,
            false => IfMissing::Leave,
        };
        let migrated_to = history.migrated_to.lock().clone();
        let mut tries = Vec::new();
        for service_url in std::iter::once(&settings.service_url).chain(&migrated_to) {
            let topic = Arc::new(Self {
                settings: settings.clone(),
                url: url.clone(),
                contents: Contents::of(request.is_dead_letter_topic),
                cluster: Mutex::new(Cluster::new(service_url, &url, access.clone())?.into()),
                history: history.clone(),
                shape: Mutex::new(Shape::Plain),
                max_message_bytes: AtomicUsize::new(usize::MAX),
            });
            tries.push(async move {
                let open = |cluster| topic.open_first(cluster, if_missing);
                let first = topic.following_migrations(open).await?;
                Ok((topic, first))
            });
        }
        // Once it has migrated, the new cluster's cause is the one that matters.
        let latest_first = |failures: Vec<_>| failures.into_iter().rev().collect();
        let connected = first_success(tries.into_iter()).await;
        let (topic, first) = connected.map_err(|it| Failure::most_telling(latest_first(it)))?;
        if matches!(first, First::Open(..)) && topic.migration().is_none() {
            *history.migrated_to.lock() = None;
        }
        Ok((topic, first))
    }

    pub fn partitions(&self) -> u32 {
        self.shape.lock().partitions()
    }

    pub fn max_message_bytes(&self) -> usize {
        self.max_message_bytes.load(Ordering::Relaxed)
    }

    /// What the operator must know and do, if the topic is no longer in the configured cluster.
    pub fn migration(&self) -> Option<String> {
        let service_url = &self.cluster().service_url;
        (*service_url != self.settings.service_url).then(|| {
            printable(&format!(
                "{} has migrated to {service_url}; set serviceUrl to that address, because after a \
                 restart the forwarder can find it only while the old cluster runs",
                self.url
            ))
        })
    }

    /// Opens a producer for messages that wait. Deleting a topic closes its producers, so this is
    /// where a topic that was made anew in another shape is noticed.
    pub async fn reopen(self: Arc<Self>, route: Route) -> Result<Producer, Failure> {
        let topic = &*self;
        let open = |cluster: Arc<Cluster>| async move {
            let Reading { shape, .. } = topic.read_shape(&cluster, IfMissing::Create).await?;
            if shape.partitions() != route.partitions {
                return Err(Failure::from(format!(
                    "the Pulsar topic {} has {shape} now, so its points are routed again",
                    topic.url
                )));
            }
            topic.open(&cluster, shape, route.partition).await
        };
        self.following_migrations(open).await
    }

    /// Finds added partitions, which close no producer. Sending goes on with the old count if a
    /// new one cannot be had.
    pub async fn follow_partitions(self: Arc<Self>) {
        loop {
            sleep(self.settings.partitions_interval).await;
            if *self.shape.lock() != Shape::Plain
                && let Err(failure) = self.read_shape(&self.cluster(), IfMissing::Leave).await
            {
                let (url, cause) = (&self.url, failure.cause);
                tracing::debug!("cannot count the partitions of {url}: {cause}");
            }
        }
    }

    fn cluster(&self) -> Arc<Cluster> {
        self.cluster.lock().clone()
    }

    /// Does `work` in the topic's cluster, and again in each one that the topic has migrated to.
    async fn following_migrations<T, Work: Future<Output = Result<T, Failure>>>(
        &self,
        work: impl Fn(Arc<Cluster>) -> Work,
    ) -> Result<T, Failure> {
        let mut outcome = work(self.cluster()).await;
        for _ in 0..MAX_MIGRATIONS {
            match &outcome {
                Err(failure) if self.follow(failure) => {}
                _ => break,
            }
            outcome = work(self.cluster()).await;
        }
        outcome
    }

    /// Moves to the cluster that the failure names, if it names one, and returns whether it did.
    fn follow(&self, failure: &Failure) -> bool {
        let Kind::Migrated(service_url) = &failure.kind else {
            return false;
        };
        let Ok(cluster) = Cluster::new(service_url, &self.url, self.cluster().access.clone())
        else {
            return false;
        };
        *self.cluster.lock() = cluster.into();
        let known = self.history.migrated_to.lock().replace(service_url.into());
        if known.as_deref() != Some(service_url)
            && let Some(migration) = self.migration()
        {
            tracing::warn!("{migration}");
        }
        true
    }

    /// Asks any broker, and keeps the answer for delivery to route by.
    async fn read_shape(
        &self,
        cluster: &Arc<Cluster>,
        if_missing: IfMissing,
    ) -> Result<Reading, Failure> {
        let ask = |mut socket| async move {
            let shape = Shape::ask(&mut socket, &self.url, if_missing).await?;
            Ok((shape, socket))
        };
        let (shape, socket) = cluster.ask_any_host(ask).await?;
        let shape = shape.ok_or_else(|| socket.address.blame(&missing(&self.url, if_missing)))?;
        // The topic may have migrated meanwhile, and have another shape there.
        if Arc::ptr_eq(cluster, &self.cluster()) {
            *self.shape.lock() = shape;
        }
        let limit = max_message_bytes(&self.settings, &socket);
        self.max_message_bytes.fetch_min(limit, Ordering::Relaxed);
        Ok(Reading {
            shape,
            tells_missing_topics: socket.tells_missing_topics(),
        })
    }

    /// One producer shows the right to send. Other partitions may be sick.
    async fn open_first(
        &self,
        cluster: Arc<Cluster>,
        if_missing: IfMissing,
    ) -> Result<First, Failure> {
        let reading = self.read_shape(&cluster, if_missing).await?;
        let (shape, cluster) = (reading.shape, &cluster);
        if (shape, if_missing) == (Shape::Plain, IfMissing::Leave) && !reading.tells_missing_topics
        {
            return Ok(First::Untried);
        }
        let step = shape.partitions().div_ceil(MAX_PARTITIONS_TRIED) as usize;
        let open = |partition| async move {
            let producer = self.open(cluster, shape, partition).await?;
            Ok(First::Open(partition, producer.into()))
        };
        let opened = first_success((0..shape.partitions()).step_by(step).map(open)).await;
        match opened.map_err(Failure::most_telling) {
            Err(failure) if failure.is_pushback() => Ok(First::Throttled(failure.cause)),
            opened => opened,
        }
    }

    async fn open(
        &self,
        cluster: &Cluster,
        shape: Shape,
        partition: u32,
    ) -> Result<Producer, Failure> {
        let name = shape.name_of(&self.url, partition);
        let mut producer = Producer::open(cluster, &self.settings, name, self.contents).await?;
        // The topic may have been made anew since its shape was read. From here on, that would
        // close the producer.
        let socket = &mut producer.socket;
        if Shape::ask(socket, &self.url, IfMissing::Leave).await? != Some(shape) {
            let cause = format!("{}: it was changed while a producer opened", self.url);
            return Err(socket.address.blame(&cause).into());
        }
        let limit = max_message_bytes(&self.settings, socket);
        self.max_message_bytes.fetch_min(limit, Ordering::Relaxed);
        Ok(producer)
    }
}

fn missing(url: &str, if_missing: IfMissing) -> String {
    let remark = match if_missing {
        IfMissing::Create => {
            "points are waiting, and the broker has not created the topic automatically"
        }
        IfMissing::Leave => {
            "if the broker creates topics automatically, it will do so when the first point is \
             sent"
        }
    };
    format!("{url}: TopicNotFound; create the topic, or correct its name ({remark})")
}
