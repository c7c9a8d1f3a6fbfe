//! The engine on a real machine: its disk, its clock, and a thread for each of its tasks.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, io, thread};

use anyhow::Context;
use futures::future::BoxFuture;
use sdp_engine::connection::Connector;
use sdp_engine::settings::Settings;
use sdp_engine::{CursorStore, Engine, Host, Memory, Purpose};
use sdp_storage::{Disk, FolderLock, OsDisk, State};
use tokio::runtime::Handle;

use crate::config::{Config, PublisherConfig};
use crate::destination;
use crate::schema::Schema;

/// The listeners need few threads: each queue has two of its own.
const MAX_WORKERS: usize = 4;
/// An `admin` command, or a process that was just killed, may still hold the folder.
const LOCK_WAIT: Duration = Duration::from_secs(3);

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let workers = thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers.min(MAX_WORKERS))
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

pub fn now_ms() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_millis() as u64
}

/// Opens the queues and starts delivering. It needs a multi-threaded tokio runtime.
pub fn start(config: &Config) -> anyhow::Result<Arc<Engine>> {
    let began = Instant::now();
    let lock = loop {
        match FolderLock::acquire(&config.queue_dir) {
            Err(sdp_storage::Error::Locked(_)) if began.elapsed() < LOCK_WAIT => {
                thread::sleep(Duration::from_millis(20));
            }
            lock => break lock?,
        }
    };
    open(config, Some(lock), Purpose::Deliver)
}

/// `lock` may be `None` only if the folder does not exist and nothing will be written.
pub fn open(
    config: &Config,
    lock: Option<FolderLock>,
    purpose: Purpose,
) -> anyhow::Result<Arc<Engine>> {
    let dir = std::path::absolute(&config.queue_dir).context("forwarder.queue.dir")?;
    let host = Arc::new(Machine {
        state: State::open(&dir.join("state")),
        runtime: Handle::current(),
        _lock: lock,
    });
    let memory = Memory::within(config.max_memory_bytes);
    Engine::open(host, &dir, memory, settings(config), purpose)
}

pub fn settings(config: &Config) -> Settings {
    let schema = config
        .schema
        .as_ref()
        .map(|source| Arc::new(Schema::new(source, &config.queue_dir)) as _);
    let publisher = |publisher: &PublisherConfig| {
        let connector: Arc<dyn Connector> = Arc::new(destination::Connector {
            publisher: publisher.settings.clone(),
            destination: publisher.destination.clone(),
            schema: schema.clone(),
        });
        (publisher.settings.clone(), connector)
    };
    Settings {
        publishers: config.publishers.iter().map(publisher).collect(),
        record_format: config.record_format,
        avro_schema: config.avro_schema.clone(),
        schema,
        host_name: rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
    }
}

pub fn folders(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.path().is_dir());
    let mut names: Vec<String> = folders
        .filter_map(|it| it.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

struct Machine {
    state: State,
    runtime: Handle,
    _lock: Option<FolderLock>,
}

impl Host for Machine {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(OsDisk)
    }

    fn folders(&self, dir: &Path) -> Vec<String> {
        folders(dir)
    }

    fn cursors(&self) -> &dyn CursorStore {
        &self.state
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_ms(&self) -> u64 {
        now_ms()
    }

    fn sleep_until(&self, at: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(at.into()))
    }

    fn random(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }

    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let runtime = self.runtime.clone();
        // It has the thread to itself, so it need not make way for other tasks.
        let run = move || runtime.block_on(tokio::task::unconstrained(task));
        thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .map(drop)
    }
}
