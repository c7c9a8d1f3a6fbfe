//! A virtual clock, and tasks that take turns in a seeded order.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::{BoxFuture, LocalBoxFuture};
use parking_lot::Mutex;

/// More looks at the clock than this, while it stands still, are a loop that waits by spinning.
const MAX_LOOKS: u64 = 300_000;

pub struct Clock {
    start: Instant,
    nanos: AtomicU64,
    looks: AtomicU64,
    sleeps: AtomicU64,
    sleepers: Mutex<BTreeMap<(u64, u64), Waker>>,
}

/// Takes a sleep that is dropped off the clock.
struct Alarm(Arc<Clock>, (u64, u64));

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.sleepers.lock().remove(&self.1);
    }
}

impl Clock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            start: Instant::now(),
            nanos: AtomicU64::new(0),
            looks: AtomicU64::new(0),
            sleeps: AtomicU64::new(0),
            sleepers: Mutex::default(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    pub fn now(&self) -> Instant {
        assert!(self.looks.fetch_add(1, Relaxed) < MAX_LOOKS, "a task spins");
        self.start + self.elapsed()
    }

    pub fn sleep(self: &Arc<Self>, time: Duration) -> BoxFuture<'static, ()> {
        self.sleep_until(self.now() + time)
    }

    pub fn sleep_until(self: &Arc<Self>, at: Instant) -> BoxFuture<'static, ()> {
        let key = (
            (at - self.start).as_nanos() as u64,
            self.sleeps.fetch_add(1, Relaxed),
        );
        let alarm = Alarm(self.clone(), key);
        Box::pin(poll_fn(move |context| {
            let Alarm(clock, key) = &alarm;
            if clock.nanos.load(Relaxed) >= key.0 {
                return Poll::Ready(());
            }
            clock.sleepers.lock().insert(*key, context.waker().clone());
            Poll::Pending
        }))
    }

    /// Goes on to the next sleeper. Returns false, at `limit`, if there is none before.
    fn advance(&self, limit: Duration) -> bool {
        let limit = limit.as_nanos() as u64;
        let due = (self.sleepers.lock().first_entry())
            .filter(|first| first.key().0 <= limit)
            .map(|first| first.remove_entry());
        let to = due.as_ref().map_or(limit, |((at, _), _)| *at);
        if self.nanos.fetch_max(to, Relaxed) < to {
            self.looks.store(0, Relaxed);
        }
        due.map(|(_, waker)| waker.wake()).is_some()
    }
}

struct Wakeup(usize, Arc<Mutex<Vec<usize>>>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut ready = self.1.lock();
        if !ready.contains(&self.0) {
            ready.push(self.0);
        }
    }
}

/// The tasks of one process. Dropping it kills them.
#[derive(Default)]
pub struct Executor {
    tasks: Vec<Option<(LocalBoxFuture<'static, ()>, Waker)>>,
    ready: Arc<Mutex<Vec<usize>>>,
    pub polls: u64,
}

impl Executor {
    pub fn spawn(&mut self, task: LocalBoxFuture<'static, ()>) {
        let waker = Waker::from(Arc::new(Wakeup(self.tasks.len(), self.ready.clone())));
        waker.wake_by_ref();
        self.tasks.push(Some((task, waker)));
    }

    /// Polls one task, or else moves the clock. Returns false once it is at `limit`.
    pub fn step(&mut self, clock: &Clock, limit: Duration, rng: &mut Rng) -> bool {
        let mut ready = self.ready.lock();
        if ready.is_empty() {
            drop(ready);
            return clock.advance(limit);
        }
        let pick = rng.usize(..ready.len());
        let at = ready.swap_remove(pick);
        drop(ready);
        self.polls += 1;
        if let Some((task, waker)) = &mut self.tasks[at]
            && task
                .as_mut()
                .poll(&mut Context::from_waker(waker))
                .is_ready()
        {
            self.tasks[at] = None;
        }
        true
    }
}
