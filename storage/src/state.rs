//! Small values that are safe to lose, such as cursors and counters, in sled.
//!
//! sled runs on a thread of its own and no caller waits for it without a bound, so it can fail,
//! panic or hang without stopping a drain.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use parking_lot::{Condvar, Mutex};
use tracing::warn;

/// A crash resends what was acked in about this long.
const SAVE_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_secs(5);
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Values = BTreeMap<String, Vec<u8>>;

pub struct State {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Default)]
struct Inner {
    values: Values,
    loaded: bool,
    /// Counts changes; `saved` trails it.
    version: u64,
    saved: u64,
    flushes_asked: u64,
    flushes_tried: u64,
    failures: u64,
    closing: bool,
    closed: bool,
}

impl State {
    /// Starts empty if the store is missing or unreadable.
    pub fn open(dir: &Path) -> Self {
        let shared = Arc::new(Shared::default());
        let saver = Saver {
            shared: shared.clone(),
            dir: dir.to_owned(),
            db: None,
            failing: false,
        };
        match thread::Builder::new()
            .name("state".into())
            .spawn(|| saver.run())
        {
            Ok(_) => {
                let mut inner = shared.inner.lock();
                shared
                    .changed
                    .wait_while_for(&mut inner, |inner| !inner.loaded, LOAD_TIMEOUT);
                // Values that come later would be stale.
                inner.loaded = true;
            }
            Err(error) => warn!(
                "delivery positions (cursors) will not be saved, so a restart may send some points \
                 again: {error}"
            ),
        }
        Self { shared }
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.shared.inner.lock().values.get(key).cloned()
    }

    /// All of them as of one moment, saved or not.
    pub fn values(&self) -> BTreeMap<String, Vec<u8>> {
        self.shared.inner.lock().values.clone()
    }

    /// Returns at once; the value is saved soon after.
    pub fn put(&self, key: &str, value: Vec<u8>) {
        let mut inner = self.shared.inner.lock();
        if inner.values.get(key) != Some(&value) {
            inner.values.insert(key.to_owned(), value);
            if inner.version == inner.saved {
                self.shared.changed.notify_all();
            }
            inner.version += 1;
        }
    }

    /// Returns whether everything put so far became durable within `timeout`.
    pub fn flush(&self, timeout: Duration) -> bool {
        let mut inner = self.shared.inner.lock();
        let version = inner.version;
        inner.flushes_asked += u64::from(inner.saved < version);
        let turn = inner.flushes_asked;
        self.shared.changed.notify_all();
        let waiting = |inner: &mut Inner| inner.saved < version && inner.flushes_tried < turn;
        self.shared
            .changed
            .wait_while_for(&mut inner, waiting, timeout);
        inner.saved >= version
    }

    /// How often the store could not be read or written.
    pub fn failures(&self) -> u64 {
        self.shared.inner.lock().failures
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let mut inner = self.shared.inner.lock();
        inner.closing = true;
        self.shared.changed.notify_all();
        self.shared
            .changed
            .wait_while_for(&mut inner, |inner| !inner.closed, CLOSE_TIMEOUT);
    }
}

struct Saver {
    shared: Arc<Shared>,
    dir: PathBuf,
    db: Option<sled::Db>,
    failing: bool,
}

impl Saver {
    fn run(mut self) {
        let shared = self.shared.clone();
        let values = self.attempt(Self::load).unwrap_or_default();
        let mut inner = shared.inner.lock();
        if !inner.loaded {
            (inner.values, inner.loaded) = (values, true);
            shared.changed.notify_all();
        }
        loop {
            let idle = |inner: &mut Inner| inner.version == inner.saved && !inner.closing;
            shared.changed.wait_while(&mut inner, idle);
            let period = if self.failing {
                RETRY_PERIOD
            } else {
                SAVE_PERIOD
            };
            let patient =
                |inner: &mut Inner| inner.flushes_tried == inner.flushes_asked && !inner.closing;
            shared
                .changed
                .wait_while_until(&mut inner, patient, Instant::now() + period);

            let (values, version, closing) = (inner.values.clone(), inner.version, inner.closing);
            let (unsaved, flushes) = (version != inner.saved, inner.flushes_asked);
            drop(inner);
            let saved = !unsaved || self.attempt(|saver| saver.save(&values)).is_some();
            if closing {
                self.db = None;
            }
            inner = shared.inner.lock();
            inner.flushes_tried = flushes;
            if saved {
                inner.saved = version;
            }
            inner.closed = closing;
            shared.changed.notify_all();
            if closing {
                return;
            }
        }
    }

    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> sled::Result<T>) -> Option<T> {
        let result = panic::catch_unwind(panic::AssertUnwindSafe(|| action(self)))
            .unwrap_or_else(|_| Err(sled::Error::ReportableBug("it panicked".into())));
        if let Err(error) = &result {
            self.shared.inner.lock().failures += 1;
            if !self.failing {
                warn!(
                    "cannot use the cursor store {}: {error}; no point is lost, but a restart \
                     may send some again",
                    self.dir.display()
                );
            }
            // Dropping a failed sled flushes it, which can panic or hang in turn.
            let failed = self.db.take();
            let _ = thread::Builder::new().spawn(|| drop(failed));
        }
        self.failing = result.is_err();
        result.ok()
    }

    fn open_db(&self) -> sled::Result<sled::Db> {
        let config = sled::Config::new().path(&self.dir);
        config.cache_capacity(1 << 20).flush_every_ms(None).open()
    }

    fn load(&mut self) -> sled::Result<Values> {
        if !self.dir.exists() {
            return Ok(Values::new());
        }
        let db = self.open_db()?;
        let pairs = self.db.insert(db).iter().map(|pair| {
            pair.map(|(key, value)| (String::from_utf8_lossy(&key).into_owned(), value.to_vec()))
        });
        pairs.collect()
    }

    fn save(&mut self, values: &Values) -> sled::Result<()> {
        let db = match &self.db {
            Some(db) => db,
            None => {
                // Everything is in memory, so a store that failed is simply made again.
                let _ = fs::remove_dir_all(&self.dir).or_else(|_| fs::remove_file(&self.dir));
                let db = self.open_db()?;
                self.db.insert(db)
            }
        };
        // All or none, so that a crash cannot keep a cursor and lose the count of what it dropped.
        let mut batch = sled::Batch::default();
        for (key, value) in values {
            batch.insert(key.as_str(), value.as_slice());
        }
        db.apply_batch(batch)?;
        db.flush().map(drop)
    }
}
