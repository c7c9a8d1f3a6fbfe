//! A host for unit tests, which call the engine's parts themselves.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use sdp_storage::Disk;

use crate::host::{CursorStore, Host};
use crate::test_disk::SimulatedDisk;

/// It runs no task, keeps no cursor, and never wakes a sleeper.
pub struct BareHost(pub SimulatedDisk);

impl Host for BareHost {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.0.clone())
    }

    fn folders(&self, _: &Path) -> Vec<String> {
        Vec::new()
    }

    fn cursors(&self) -> &dyn CursorStore {
        self
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_ms(&self) -> u64 {
        1
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }

    fn random(&self) -> io::Result<u64> {
        Ok(1)
    }

    fn spawn(&self, _: &'static str, _: BoxFuture<'static, ()>) -> io::Result<()> {
        Ok(())
    }
}

impl CursorStore for BareHost {
    fn get(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn put(&self, _: &str, _: Vec<u8>) {}

    fn flush(&self, _: Duration) -> bool {
        true
    }

    fn failures(&self) -> u64 {
        0
    }
}
