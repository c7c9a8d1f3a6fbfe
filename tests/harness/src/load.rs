//! Senders that keep posting in the background, whatever happens to the forwarder.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::points::SERIALS_PER_SENDER;
use crate::{Checker, Http, points, wait_until};

/// A sender never repeats a point, so every duplicate is the forwarder's. The serial numbers
/// start high, clear of those that a test sends by hand.
pub struct Load {
    shared: Arc<Shared>,
    senders: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    acknowledged: AtomicU64,
    checker: Mutex<Checker>,
}

impl Load {
    /// Each sender posts up to `most_points` at a time, and pauses between requests.
    pub fn start(http: Http, senders: u64, most_points: u64, pause: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        let start = |sender| {
            let shared = shared.clone();
            std::thread::spawn(move || shared.send(http, sender, most_points, pause))
        };
        let senders = (1..=senders).map(start).collect();
        Self { shared, senders }
    }

    /// Points answered with 200 so far.
    pub fn acknowledged(&self) -> u64 {
        self.shared.acknowledged.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub fn wait_for_more(&self, points: u64) {
        let goal = self.acknowledged() + points;
        wait_until("more points to be accepted", || self.acknowledged() >= goal);
    }

    /// Stops, and returns the record of what was sent and answered.
    pub fn finish(mut self) -> Checker {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.senders
            .drain(..)
            .for_each(|sender| sender.join().unwrap());
        std::mem::take(&mut self.shared.checker.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn send(&self, http: Http, sender: u64, most_points: u64, pause: Duration) {
        let mut rng = fastrand::Rng::with_seed(sender);
        let mut next = sender * SERIALS_PER_SENDER;
        while !self.stop.load(Ordering::Relaxed) {
            let count = rng.u64(1..=most_points);
            let request = points(next..next + count);
            next += count;
            match http.try_post("", request.join("\n")) {
                Ok(answer) if answer.status == 200 => {
                    self.checker.lock().unwrap().acknowledged(&request);
                    self.acknowledged.fetch_add(count, Ordering::Relaxed);
                }
                Err(error) if error.is_connect() => {}
                _ => self.checker.lock().unwrap().unacknowledged(&request),
            }
            std::thread::sleep(pause);
        }
    }
}
