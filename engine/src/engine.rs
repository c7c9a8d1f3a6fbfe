//! The handle that inputs, `admin` and the service hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use sdp_formats::avro::Decoder;
use sdp_formats::batching::Encoder;
use sdp_formats::point::Points;
use sdp_formats::text::printable;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use crate::admission::{Admission, Exempt, Pending, Refused, Route, Submit, UnknownTopic};
use crate::append::{Appending, Job};
use crate::avro_schemas::AvroSchemas;
use crate::delivery::{Command, Delivery, Hold};
use crate::host::Host;
use crate::memory::Memory;
use crate::queue::Queue;
use crate::report::{Fault, InputCounters, PublisherStatus, Sources};
use crate::screen::{RecordFormat, Schema, Screen};
use crate::settings::{Publisher, Settings};
use crate::store::Store;
use crate::topics::Topics;
use crate::transfer::{Observer, Transfer};
use crate::waiters::NoAck;

const HUNG_WRITE: Duration = Duration::from_secs(120);
/// The part of a shutdown that is kept for closing files and saving cursors.
const CLOSING_TIME: Duration = Duration::from_millis(500);
const DRAIN_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Deliver,
    /// `admin` has opened the queues of a stopped service.
    Inspect,
}

pub struct Engine {
    host: Arc<dyn Host>,
    dir: PathBuf,
    purpose: Purpose,
    started_ms: u64,
    memory: Memory,
    admission: Admission,
    avro: Arc<AvroSchemas>,
    writers: Arc<Semaphore>,
    /// In configuration order, then orphans.
    queues: RwLock<Vec<Arc<Queue>>>,
    configuring: Mutex<()>,
    topics: Topics,
    inputs: InputCounters,
    sources: Sources,
    tasks: TaskTracker,
    /// Cancelled if a task ends unfinished, as by a panic.
    broken: CancellationToken,
}

impl Engine {
    /// Opens the queues under `dir`, which the caller has to itself.
    pub fn open(
        host: Arc<dyn Host>,
        dir: &Path,
        memory: Memory,
        settings: Settings,
        purpose: Purpose,
    ) -> anyhow::Result<Arc<Self>> {
        let engine = Arc::new(Self {
            dir: dir.to_owned(),
            purpose,
            started_ms: host.unix_ms(),
            memory,
            admission: Admission::new(host.clone()),
            avro: Arc::new(AvroSchemas::new(host.disk(), dir)),
            writers: Arc::new(Semaphore::new(memory.writers)),
            queues: RwLock::default(),
            configuring: Mutex::default(),
            topics: Topics::new(host.clone(), dir),
            inputs: InputCounters::new(host.clone()),
            sources: Sources::default(),
            tasks: TaskTracker::new(),
            broken: CancellationToken::new(),
            host,
        });
        engine.configure(settings)?;
        Ok(engine)
    }

    /// Applies new publishers and settings without refusing a point. Every publisher reconnects,
    /// so that renewed certificates are read. After an error the old settings stay.
    pub fn configure(&self, settings: Settings) -> anyhow::Result<()> {
        let _one_at_a_time = self.configuring.lock();
        let avro = Decoder::new(settings.avro_schema.as_deref());
        let screen = Arc::new(Screen {
            format: settings.record_format,
            avro: avro
                .map_err(|cause| anyhow!("forwarder.kafka.avro-schema: {cause}"))?
                .into(),
            stored: self.avro.clone(),
            schema: settings.schema,
        });
        let (publishers, is_start) = (settings.publishers, self.queues.read().is_empty());
        let configured = publishers
            .iter()
            .map(|(publisher, _)| publisher.name.clone());
        let names: Vec<String> = configured
            .chain(self.host.folders(&self.dir.join("queues")))
            .collect();
        for (at, name) in names.iter().enumerate() {
            if self.queue(name).is_none() {
                match self.open_queue(name) {
                    Ok(queue) => self.queues.write().push(queue),
                    Err(error) if at < publishers.len() => return Err(error),
                    Err(error) => warn!("an orphaned queue is left alone: {error:#}"),
                }
            }
        }
        self.avro.set_current(&screen.avro);
        let may_hold_avro = screen.format != RecordFormat::Json || settings.avro_schema.is_some();
        if is_start
            && self.delivers()
            && may_hold_avro
            && self
                .queues
                .read()
                .iter()
                .any(|it| it.queued_points() + it.store.dead_points() > 0)
            && let Err(error) = self.avro.keep_for_earlier_records(&screen.avro)
        {
            warn!("until the backlog is delivered, do not change the Avro schema: {error}");
        }

        let gathering = publishers
            .iter()
            .filter(|(it, _)| it.gathering.is_some())
            .count();
        let (gathering_share, share) = self.memory.shares(publishers.len(), gathering);
        let all: Vec<_> = publishers.iter().map(|(settings, _)| settings).collect();
        let mut input_topics = self.topics.configure(&all, self.delivers()).into_iter();
        let mut queues = self.queues.write();
        queues.sort_by_key(|queue| {
            names
                .iter()
                .position(|name| name == queue.name())
                .unwrap_or(usize::MAX)
        });
        let mut publishers = publishers.into_iter();
        for queue in queues.iter() {
            let publisher = publishers.next().map(|(own, connector)| Publisher {
                encoder: Encoder {
                    batching: own.batching.clone(),
                    key_fields: own.key.clone(),
                    lane_key: format!("{}/{}", settings.host_name, own.name),
                },
                memory: if own.gathering.is_some() {
                    &gathering_share
                } else {
                    &share
                }
                .clone(),
                screen: screen.clone(),
                input_topics: input_topics.next().unwrap_or_default(),
                settings: own,
                connector,
            });
            let (name, points) = (printable(queue.name()), queue.queued_points());
            if self.delivers() && publisher.is_none() && points > 0 {
                warn!(
                    "the queue {name} holds {points} points but has no publisher; see `admin move` and `admin purge`"
                );
            }
            queue.configure(publisher.map(Arc::new));
        }
        Ok(())
    }

    fn open_queue(&self, name: &str) -> anyhow::Result<Arc<Queue>> {
        let (store, progress) = Store::open(
            name,
            &self.dir.join("queues").join(name),
            &self.host,
            &self.avro,
        )?;
        let (is_paused, store) = (store.log.is_paused(), Arc::new(store));
        if self.delivers() {
            store.log.mark_ends();
        }
        let (delivery, delivering) = Delivery::new(store.clone(), progress);
        delivery.tell(Command::Hold(Hold::Stopped, !self.delivers()));
        let (appending, appender) =
            Appending::new(store.clone(), delivery.clone(), self.writers.clone());
        self.spawn("append", appender)?;
        self.spawn("deliver", delivering)?;
        Ok(Arc::new(Queue::new(store, appending, delivery, is_paused)))
    }

    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>) -> anyhow::Result<()> {
        let broken = self.broken.clone();
        let watched = self.tasks.track_future(async move {
            let unfinished = broken.drop_guard();
            task.await;
            unfinished.disarm();
        });
        self.host
            .spawn(name, watched.boxed())
            .context("cannot start a thread")
    }

    pub fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.queues
            .read()
            .iter()
            .find(|queue| queue.name() == name)
            .cloned()
    }

    /// Those with a publisher, then the orphans that still hold something.
    pub fn queues(&self) -> Vec<Arc<Queue>> {
        let matters = |queue: &&Arc<Queue>| {
            queue.publisher().is_some()
                || !queue.store.is_drained()
                || !queue.store.dead.log.usage().is_drained()
                || queue.store.dead_points() > 0
        };
        self.queues.read().iter().filter(matters).cloned().collect()
    }

    fn publishers(&self) -> Vec<(Arc<Queue>, Arc<Publisher>)> {
        let queues = self.queues.read();
        queues
            .iter()
            .filter_map(|queue| Some((queue.clone(), queue.publisher()?)))
            .collect()
    }

    /// The publisher of that name, or else every publisher that takes that topic; all if there is none.
    pub fn route(&self, topic: Option<&str>) -> Result<Route, UnknownTopic> {
        let mut publishers = self.publishers();
        let Some(topic) = topic else {
            return Ok(Route(publishers, None));
        };
        let is_name = publishers.iter().any(|(queue, _)| queue.name() == topic);
        match is_name {
            true => publishers.retain(|(queue, _)| queue.name() == topic),
            false => publishers.retain(|(_, it)| it.input_topics.iter().any(|it| it == topic)),
        }
        if publishers.is_empty() {
            return Err(UnknownTopic {
                topic: printable(topic),
                known: self.topics().join(", "),
            });
        }
        Ok(Route(publishers, (!is_name).then(|| topic.to_owned())))
    }

    /// `None` if one of them is no longer a publisher.
    pub fn route_to_all_of(&self, names: &[String]) -> Option<Route> {
        let mut publishers = self.publishers();
        publishers.retain(|(_, publisher)| names.contains(&publisher.settings.name));
        (publishers.len() == names.len()).then_some(Route(publishers, None))
    }

    /// Every topic that selects a publisher.
    pub fn topics(&self) -> Vec<String> {
        let publishers = self.publishers().into_iter();
        let topics = publishers
            .flat_map(|(_, it)| [vec![it.settings.name.clone()], it.input_topics.clone()]);
        Vec::from_iter(topics.flatten().collect::<BTreeSet<_>>())
    }

    /// What the operator should know of the topics now in force.
    pub fn topic_warnings(&self) -> Vec<String> {
        let publishers = self.publishers().into_iter();
        publishers
            .flat_map(|(queue, _)| self.topics.of(queue.name()).warnings)
            .collect()
    }

    /// Returns once the points have their place in each queue's order. After an error, or if the
    /// call is cancelled, they are stored nowhere, unless in a queue whose disk was failing.
    pub async fn submit(
        &self,
        route: &Route,
        points: Points,
        options: Submit<'_>,
    ) -> Result<Pending, Refused> {
        if let Some(topic) = route.1.as_ref().filter(|_| !points.is_empty()) {
            route.names().for_each(|it| self.topics.note_use(it, topic));
        }
        self.admission
            .submit(route, points, options, Exempt::Nothing)
            .await
    }

    /// Puts a queue's dead letters back in it, and returns how many there were.
    pub async fn retry_dead(
        &self,
        queue: &Arc<Queue>,
        observer: &mut dyn Observer,
    ) -> anyhow::Result<u64> {
        self.transfer(observer).retry_dead(queue).await
    }

    /// Hands an orphan's points and dead letters to a publisher, and returns how many of each.
    pub async fn move_points(
        &self,
        (from, to): (&Arc<Queue>, &Arc<Queue>),
        observer: &mut dyn Observer,
    ) -> anyhow::Result<(u64, u64)> {
        self.transfer(observer).move_points(from, to).await
    }

    fn transfer<'a>(&'a self, observer: &'a mut dyn Observer) -> Transfer<'a> {
        Transfer {
            admission: &self.admission,
            delivers: self.delivers(),
            observer,
        }
    }

    /// Seals the open batches, after the points submitted so far.
    pub fn seal(&self) {
        self.queues
            .read()
            .iter()
            .for_each(|queue| queue.appending.give(Job::Seal));
    }

    /// Returns once every publisher has delivered all that was submitted.
    pub async fn drained(&self) {
        self.until(|queue| queue.store.is_drained()).await;
    }

    /// Seals, and delivers what is queued now, while input goes on. It waits for no publisher
    /// that is paused or whose next try fails, and returns by `deadline`.
    pub async fn deliver_queued(&self, deadline: Instant) {
        let (began, queues) = (self.host.now(), self.queues.read().clone());
        self.seal();
        queues
            .iter()
            .for_each(|queue| queue.delivery.tell(Command::RetryNow));
        let ends: Vec<_> = queues
            .iter()
            .map(|it| (it.name(), it.store.log.end()))
            .collect();
        let delivered = self.until(|queue| {
            let floor = queue.store.log.cursor().floor();
            is_hopeless(queue, began)
                || ends
                    .iter()
                    .all(|&(name, end)| name != queue.name() || floor >= end)
        });
        self.host.timeout(deadline - began, delivered).await;
    }

    async fn until(&self, is_done: impl Fn(&Queue) -> bool) {
        for (queue, _) in self.publishers() {
            loop {
                let released = queue.store.released.notified();
                if is_done(&queue) {
                    break;
                }
                self.host.timeout(DRAIN_POLL, released).await;
            }
        }
    }

    /// Refuses further points, seals and sends what it can, and returns by `deadline`.
    /// The rest stays on disk. It blocks while the cursors are saved.
    pub async fn shutdown(&self, deadline: Instant) {
        self.admission.close();
        self.seal();
        let (began, queues) = (self.host.now(), self.queues.read().clone());
        let time = deadline - began;
        let closing_time = CLOSING_TIME.min(time / 2);
        if self.delivers() {
            queues
                .iter()
                .for_each(|queue| queue.delivery.tell(Command::RetryNow));
            let drained = self.until(|queue| queue.store.is_drained() || is_hopeless(queue, began));
            // What is in flight when sending stops gets a part of the time to be answered in.
            self.host
                .timeout((time - closing_time) * 3 / 4, drained)
                .await;
        }
        self.stop_tasks();
        self.tasks.close();
        let left = (deadline - self.host.now()).saturating_sub(closing_time / 2);
        self.host.timeout(left, self.tasks.wait()).await;
        for queue in &queues {
            (queue.store.waiters).fail_all(&NoAck::Kept(Refused::Stopping.to_string()));
            if self.delivers() {
                queue.store.save_totals();
            }
        }
        self.host.cursors().flush(deadline - self.host.now());
    }

    fn stop_tasks(&self) {
        for queue in self.queues.read().iter() {
            queue.delivery.tell(Command::Stop);
            queue.appending.give(Job::Close);
        }
    }

    /// Makes the cursors durable, after `admin` has moved one.
    pub fn flush_cursors(&self) -> bool {
        self.host.cursors().flush(Duration::from_secs(5))
    }

    pub fn cursor_store_failures(&self) -> u64 {
        self.host.cursors().failures()
    }

    /// False when `admin` has opened the queues of a stopped service.
    pub fn delivers(&self) -> bool {
        self.purpose == Purpose::Deliver
    }

    pub fn status(&self) -> Vec<PublisherStatus> {
        self.queues()
            .iter()
            .map(|queue| PublisherStatus {
                input_topics: self.topics.of(queue.name()).topics,
                possible_double_feed: self.topics.possible_double_feed(queue.name()),
                ..queue.status(self.delivers())
            })
            .collect()
    }

    pub fn started_ms(&self) -> u64 {
        self.started_ms
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    pub fn inputs(&self) -> &InputCounters {
        &self.inputs
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn avro_schemas(&self) -> &Arc<AvroSchemas> {
        &self.avro
    }

    pub fn schema(&self) -> Option<Arc<dyn Schema>> {
        let publisher = self
            .queues
            .read()
            .iter()
            .find_map(|queue| queue.publisher())?;
        publisher.screen.schema.clone()
    }

    /// Completes if one of the engine's tasks dies, which only a restart mends.
    pub async fn broken(&self) {
        self.broken.cancelled().await;
    }

    /// Whether every task is still at work. A broker that is down does not count against it.
    pub fn alive(&self) -> Result<(), String> {
        if self.broken.is_cancelled() {
            return Err("a thread of the engine has died; restart the service".into());
        }
        let now = self.host.now();
        let is_hung = |queue: &&Arc<Queue>| {
            (queue.appending.health().writing_since).is_some_and(|since| now > since + HUNG_WRITE)
        };
        match self.queues.read().iter().find(is_hung) {
            Some(queue) => Err(format!(
                "a write to {} hangs; check the disk",
                queue.store.log.dir().display()
            )),
            None => Ok(()),
        }
    }

    /// Whether points are being accepted.
    pub fn health(&self) -> Result<(), String> {
        self.alive()?;
        let refusal = self.publishers().into_iter().find_map(|(queue, _)| {
            let faults = &queue.store.report.faults;
            faults
                .ongoing(Fault::Disk)
                .or_else(|| faults.ongoing(Fault::Full))
        });
        refusal.map_or(Ok(()), |(error, _)| Err(error.text))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop_tasks();
    }
}

fn is_hopeless(queue: &Queue, since: Instant) -> bool {
    queue.is_paused()
        || queue
            .store
            .report
            .faults
            .reported_since(Fault::Delivery, since)
}
