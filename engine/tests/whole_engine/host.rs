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

#[derive(Default)]
pub struct Cursors {
    pub live: Values,
    pub durable: Values,
    pub is_failing: bool,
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
            self.cursors.lock().live.insert(key.to_owned(), value);
        }
    }

    fn flush(&self, _: Duration) -> bool {
        let Cursors {
            live,
            durable,
            is_failing,
        } = &mut *self.cursors.lock();
        if !*is_failing {
            durable.clone_from(live);
        }
        !*is_failing
    }

    fn failures(&self) -> u64 {
        0
    }
}
