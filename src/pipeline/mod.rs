//! The queues of all publishers, and the threads that fill and drain them.
//!
//! Invariants:
//! - `Pending::synced` succeeds only after the sync of every queue that the request went to.
//! - A queue is opened once and has one writing thread, whatever reloads follow.
//! - A queue whose publisher has left the configuration stays on disk, as an orphan.

mod append;
mod dead;
mod faults;
mod queue;
mod room;
mod screen;
mod sources;
mod status;
mod submit;
mod waiters;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, panic, thread};

use anyhow::Context;
use parking_lot::{Mutex, RwLock};
use sdp_storage::{FolderLock, State};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use self::append::{Appender, Job};
use self::screen::Screen;
use crate::config::Config;
use crate::logging::printable;
use crate::schema::Schema;
use crate::{delivery, metrics};

pub(crate) use self::dead::Letter;
pub(crate) use self::faults::Fault;
pub(crate) use self::queue::{Queue, Settings};
pub use self::sources::{SourceHealth, SourceStatus, Sources};
pub use self::status::{PublisherStatus, QueueState};
pub use self::submit::{Refused, Route, Submit, Synced, UnknownTopic};
pub use self::waiters::NoAck;
pub use crate::metrics::{Input, InputCounters};

/// The most that may wait in memory for the writing threads.
const UNWRITTEN_BYTES: usize = 8 << 20;
/// An `admin` command, or a process that was just killed, may still hold the folder.
const LOCK_WAIT: Duration = Duration::from_secs(3);
const HUNG_WRITE: Duration = Duration::from_secs(120);
/// The part of a shutdown that is kept for closing files and saving cursors.
const CLOSING_TIME: Duration = Duration::from_millis(500);

pub struct Pipeline {
    dir: PathBuf,
    delivers: bool,
    /// In configuration order, then orphans.
    queues: RwLock<Vec<Arc<Queue>>>,
    configuring: Mutex<()>,
    /// Closed when the pipeline is stopping.
    unwritten: Arc<Semaphore>,
    inputs: InputCounters,
    sources: Sources,
    threads: TaskTracker,
    /// Cancelled if a thread panics.
    broken: CancellationToken,
    state: Arc<State>,
    _lock: Option<FolderLock>,
}

impl Pipeline {
    /// Opens the queues and starts delivering. It needs a multi-threaded tokio runtime.
    pub fn start(config: &Config) -> anyhow::Result<Arc<Self>> {
        let began = std::time::Instant::now();
        let lock = loop {
            match FolderLock::acquire(&config.queue_dir) {
                Err(sdp_storage::Error::Locked(_)) if began.elapsed() < LOCK_WAIT => {
                    thread::sleep(Duration::from_millis(20));
                }
                lock => break lock?,
            }
        };
        Self::open(config, Some(lock), true)
    }

    /// `lock` may be `None` only if the folder does not exist and nothing will be written.
    pub(crate) fn open(
        config: &Config,
        lock: Option<FolderLock>,
        delivers: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let dir = std::path::absolute(&config.queue_dir).context("forwarder.queue.dir")?;
        let pipeline = Arc::new(Self {
            state: Arc::new(State::open(&dir.join("state"))),
            dir,
            delivers,
            queues: RwLock::default(),
            configuring: Mutex::default(),
            unwritten: Arc::new(Semaphore::new(UNWRITTEN_BYTES)),
            inputs: InputCounters::default(),
            sources: Sources::default(),
            threads: TaskTracker::new(),
            broken: CancellationToken::new(),
            _lock: lock,
        });
        pipeline.configure(config)?;
        Ok(pipeline)
    }

    /// Applies new publishers and settings without refusing a point. Every publisher reconnects,
    /// so that renewed certificates are read. After an error the old settings stay.
    pub fn configure(&self, config: &Config) -> anyhow::Result<()> {
        let _one_at_a_time = self.configuring.lock();
        let screen = Arc::new(Screen::new(config)?);
        let configured = config
            .publishers
            .iter()
            .map(|publisher| publisher.name.clone());
        let names: Vec<String> = configured
            .chain(folder_names(&self.dir.join("queues")))
            .collect();
        for (at, name) in names.iter().enumerate() {
            if self.queue(name).is_none() {
                match self.open_queue(name) {
                    Ok(queue) => self.queues.write().push(queue),
                    Err(error) if at < config.publishers.len() => return Err(error),
                    Err(error) => warn!("an orphaned queue is left alone: {error:#}"),
                }
            }
        }

        let mut queues = self.queues.write();
        queues.sort_by_key(|queue| {
            names
                .iter()
                .position(|name| *name == queue.name)
                .unwrap_or(usize::MAX)
        });
        for queue in queues.iter() {
            let publisher = config
                .publishers
                .iter()
                .find(|publisher| publisher.name == queue.name);
            let settings = publisher.map(|publisher| Settings {
                config: Arc::new(publisher.clone()),
                screen: screen.clone(),
            });
            if queue.settings().map(|old| old.config.batching.clone())
                != publisher.map(|new| new.batching.clone())
            {
                let _ = queue.jobs.send(Job::Seal);
            }
            let points = queue.log.usage().queued_points;
            if self.delivers && settings.is_none() && points > 0 {
                let name = printable(&queue.name);
                warn!(
                    "the queue {name} holds {points} points but has no publisher; see `admin move` and `admin purge`"
                );
            }
            queue
                .orders
                .send_modify(|orders| orders.settings = settings);
        }
        Ok(())
    }

    fn open_queue(&self, name: &str) -> anyhow::Result<Arc<Queue>> {
        let (sender, jobs) = mpsc::channel();
        let dir = self.dir.join("queues").join(name);
        let queue = Arc::new(Queue::open(name, &dir, self.state.clone(), sender)?);
        let appender = Appender::new(queue.clone())?;
        self.spawn("append", move || appender.run(&jobs))?;
        if self.delivers {
            let (queue, runtime) = (queue.clone(), Handle::current());
            self.spawn("deliver", move || runtime.block_on(delivery::run(&queue)))?;
        }
        Ok(queue)
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
        let (running, broken) = (self.threads.token(), self.broken.clone());
        let watched = move || {
            if panic::catch_unwind(panic::AssertUnwindSafe(work)).is_err() {
                broken.cancel();
            }
            drop(running);
        };
        let spawned = thread::Builder::new().name(name.into()).spawn(watched);
        spawned.map(drop).context("cannot start a thread")
    }

    pub(crate) fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.queues
            .read()
            .iter()
            .find(|queue| queue.name == name)
            .cloned()
    }

    /// Those with a publisher, then the orphans that still hold something.
    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        let matters = |queue: &&Arc<Queue>| {
            queue.settings().is_some()
                || !queue.is_drained()
                || !queue.dead.log.usage().is_drained()
        };
        self.queues.read().iter().filter(matters).cloned().collect()
    }

    fn publishers(&self) -> Vec<(Arc<Queue>, Settings)> {
        let queues = self.queues.read();
        queues
            .iter()
            .filter_map(|queue| Some((queue.clone(), queue.settings()?)))
            .collect()
    }

    /// The publisher of that name, or else every publisher with that topic; all if there is none.
    pub fn route(&self, topic: Option<&str>) -> Result<Route, UnknownTopic> {
        let mut publishers = self.publishers();
        let Some(topic) = topic else {
            return Ok(Route(publishers));
        };
        match publishers.iter().any(|(queue, _)| queue.name == topic) {
            true => publishers.retain(|(queue, _)| queue.name == topic),
            false => {
                publishers.retain(|(_, settings)| settings.config.topic.as_deref() == Some(topic))
            }
        }
        if publishers.is_empty() {
            return Err(UnknownTopic {
                topic: printable(topic),
                known: self.topics().join(", "),
            });
        }
        Ok(Route(publishers))
    }

    /// `None` if one of them is no longer a publisher.
    pub fn route_to_all_of(&self, names: &[String]) -> Option<Route> {
        let mut publishers = self.publishers();
        publishers.retain(|(queue, _)| names.contains(&queue.name));
        (publishers.len() == names.len()).then_some(Route(publishers))
    }

    pub(crate) fn cursor_store_failures(&self) -> u64 {
        self.state.failures()
    }

    /// Every topic that selects a publisher.
    pub fn topics(&self) -> Vec<String> {
        let publishers = self.publishers().into_iter();
        let topics = publishers.flat_map(|(queue, settings)| {
            [Some(queue.name.clone()), settings.config.topic.clone()]
        });
        topics
            .flatten()
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Seals the open batches, after the points submitted so far.
    pub fn seal(&self) {
        for queue in self.queues.read().iter() {
            let _ = queue.jobs.send(Job::Seal);
        }
    }

    /// Returns once every publisher has delivered all that was submitted.
    pub async fn drained(&self) {
        self.drained_unless(|_| false).await;
    }

    async fn drained_unless(&self, hopeless: impl Fn(&Queue) -> bool) {
        for (queue, _) in self.publishers() {
            loop {
                let released = queue.released.notified();
                if queue.is_drained() || hopeless(&queue) {
                    break;
                }
                let _ = timeout(Duration::from_millis(100), released).await;
            }
        }
    }

    /// Refuses further points, seals and sends what it can, and returns by `deadline`.
    /// The rest stays on disk.
    pub async fn shutdown(&self, deadline: Instant) {
        self.unwritten.close();
        self.seal();
        let closing_time = CLOSING_TIME.min(deadline.duration_since(Instant::now()) / 2);
        if self.delivers {
            let began = std::time::Instant::now();
            self.queues
                .read()
                .iter()
                .for_each(|queue| queue.last_try.notify_waiters());
            let hopeless = |queue: &Queue| {
                queue.orders.borrow().paused || queue.faults.reported_since(Fault::Delivery, began)
            };
            let _ = timeout_at(deadline - closing_time, self.drained_unless(hopeless)).await;
        }
        let queues = self.queues.read().clone();
        for queue in &queues {
            queue.orders.send_modify(|orders| orders.stopped = true);
            let _ = queue.jobs.send(Job::Close);
        }
        self.threads.close();
        let _ = timeout_at(deadline - closing_time / 2, self.threads.wait()).await;
        for queue in &queues {
            queue
                .waiters
                .fail_all(&NoAck::Kept(Refused::Stopping.to_string()));
            if self.delivers {
                queue.save();
            }
        }
        let left = deadline.duration_since(Instant::now());
        tokio::task::block_in_place(|| self.state.flush(left));
    }

    /// Makes the cursors durable, after `admin` has moved one.
    pub(crate) fn flush_cursors(&self) -> bool {
        self.state.flush(Duration::from_secs(5))
    }

    /// False when `admin` has opened the queues of a stopped service.
    pub(crate) fn delivers(&self) -> bool {
        self.delivers
    }

    pub fn status(&self) -> Vec<PublisherStatus> {
        self.queues()
            .iter()
            .map(|queue| queue.status(self.delivers))
            .collect()
    }

    pub fn metrics_text(&self) -> String {
        metrics::render(self)
    }

    pub fn inputs(&self) -> &InputCounters {
        &self.inputs
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub(crate) fn schema(&self) -> Option<Arc<Schema>> {
        let queues = self.queues.read();
        let settings = queues.iter().find_map(|queue| queue.settings())?;
        settings.screen.schema.clone()
    }

    /// Completes if one of the pipeline's threads dies, which only a restart mends.
    pub async fn broken(&self) {
        self.broken.cancelled().await;
    }

    /// Whether every thread is still at work. A broker that is down does not count against it.
    pub fn alive(&self) -> Result<(), String> {
        if self.broken.is_cancelled() {
            return Err("a thread of the pipeline has died; restart the service".into());
        }
        let is_hung = |queue: &&Arc<Queue>| {
            queue
                .writing_since
                .lock()
                .is_some_and(|since| since.elapsed() > HUNG_WRITE)
        };
        match self.queues.read().iter().find(is_hung) {
            Some(queue) => Err(format!(
                "a write to {} hangs; check the disk",
                queue.log.dir().display()
            )),
            None => Ok(()),
        }
    }

    /// Whether points are being accepted.
    pub fn health(&self) -> Result<(), String> {
        self.alive()?;
        let refusal = self.publishers().into_iter().find_map(|(queue, _)| {
            let faults = &queue.faults;
            faults
                .ongoing(Fault::Disk)
                .or_else(|| faults.ongoing(Fault::Full))
        });
        refusal.map_or(Ok(()), |(error, _)| Err(error.text))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        for queue in self.queues.get_mut() {
            queue.orders.send_modify(|orders| orders.stopped = true);
            let _ = queue.jobs.send(Job::Close);
        }
    }
}

fn folder_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.path().is_dir());
    let mut names: Vec<String> = folders
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
