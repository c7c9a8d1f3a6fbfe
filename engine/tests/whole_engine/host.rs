//! The machine that one run of the engine sees.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sdp_engine::{CursorStore, Host};
use sdp_storage::Disk;

use crate::disk::SimulatedDisk;
use crate::executor::Clock;

pub type Values = BTreeMap<String, Vec<u8>>;

/// The real store saves what it is given within this time.
const SAVE_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Cursors {
    live: Values,
    durable: Values,
    /// When the oldest value that is not durable was put.
    unsaved_since: Option<Duration>,
    pub is_failing: bool,
}

impl Cursors {
    pub fn save(&mut self) {
        if !self.is_failing && self.unsaved_since.take().is_some() {
            self.durable.clone_from(&self.live);
        }
    }

    pub fn save_if_due(&mut self, now: Duration) {
        if self
            .unsaved_since
            .is_some_and(|since| now >= since + SAVE_PERIOD)
        {
            self.save();
        }
    }

    pub fn lose(&mut self) {
        (self.live, self.durable) = Default::default();
    }

    /// Forgets what is not durable, and returns when the oldest of that was put.
    pub fn crash(&mut self, now: Duration) -> Duration {
        self.save_if_due(now);
        self.live.clone_from(&self.durable);
        self.unsaved_since.take().unwrap_or(now)
    }
}

pub struct SimulatedHost {
    pub disk: SimulatedDisk,
    pub clock: Arc<Clock>,
    pub cursors: Mutex<Cursors>,
    pub rng: Mutex<Rng>,
    /// For the executor to take.
    pub spawned: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl SimulatedHost {
    /// The process has died in the midst of a task's turn, so nothing that it does counts.
    pub fn is_down(&self) -> bool {
        self.disk.state().down.is_some()
    }

    /// Lets the checker read the disk: no fault strikes meanwhile, and none comes any nearer.
    pub fn peek<T>(&self, look: impl FnOnce() -> T) -> T {
        let mut disk = self.disk.state();
        let (plan, steps, down) = (std::mem::take(&mut disk.plan), disk.steps, disk.down.take());
        drop(disk);
        let seen = look();
        let mut disk = self.disk.state();
        (disk.plan, disk.steps, disk.down) = (plan, steps, down);
        seen
    }
}

impl Host for SimulatedHost {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.disk.clone())
    }

    fn folders(&self, dir: &Path) -> Vec<String> {
        self.disk.folders(dir)
    }

    fn cursors(&self) -> &dyn CursorStore {
        self
    }

    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn unix_ms(&self) -> u64 {
        1_800_000_000_000 + self.clock.elapsed().as_millis() as u64
    }

    fn sleep_until(&self, at: Instant) -> BoxFuture<'static, ()> {
        self.clock.sleep_until(at)
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.rng.lock().u64(..))
    }

    fn spawn(&self, _: &'static str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        self.spawned.lock().push(task);
        Ok(())
    }
}

impl CursorStore for SimulatedHost {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.cursors.lock().live.get(key).cloned()
    }

    fn put(&self, key: &str, value: Vec<u8>) {
        if !self.is_down() {
            let (mut cursors, now) = (self.cursors.lock(), self.clock.elapsed());
            cursors.save_if_due(now);
            cursors.live.insert(key.to_owned(), value);
            cursors.unsaved_since.get_or_insert(now);
        }
    }

    fn flush(&self, _: Duration) -> bool {
        let mut cursors = self.cursors.lock();
        if !self.is_down() {
            cursors.save();
        }
        !cursors.is_failing
    }

    fn failures(&self) -> u64 {
        0
    }
}
