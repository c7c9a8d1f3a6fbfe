//! What the user sees while a file is fed: a bar on a terminal, and its faults in the log.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::logging::{self, Throttle};

const FAULTS_LISTED: u64 = 20;
const WITH_LENGTH: &str = "{wide_bar} {percent:>3}%  {binary_bytes_per_sec}  {msg}  {eta} left";
const WITHOUT_LENGTH: &str = "{spinner} {binary_bytes}  {binary_bytes_per_sec}  {msg}";

pub struct Progress {
    name: String,
    /// Draws only if standard error is a terminal.
    bar: ProgressBar,
    faults: AtomicU64,
    skipped_bytes: AtomicU64,
    later_faults: Throttle,
    wait_notices: Throttle,
}

impl Progress {
    pub fn new(name: String, from_stdin: bool) -> Self {
        let typed_in = from_stdin && io::stdin().is_terminal();
        let bar = if typed_in {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        Self {
            name,
            bar: bar.with_style(style(WITHOUT_LENGTH)),
            faults: AtomicU64::new(0),
            skipped_bytes: AtomicU64::new(0),
            later_faults: Throttle::new(Duration::from_secs(10)),
            wait_notices: Throttle::new(Duration::from_secs(60)),
        }
    }

    pub fn set_length(&self, bytes: u64) {
        self.bar.set_style(style(WITH_LENGTH));
        self.bar.set_length(bytes);
    }

    pub fn counting<R: Read>(&self, input: R) -> impl Read + use<R> {
        self.bar.wrap_read(input)
    }

    pub fn skipped(&self, bytes_so_far: u64) {
        self.skipped_bytes.store(bytes_so_far, Relaxed);
    }

    pub fn stored(&self, points: u64) {
        self.bar
            .set_message(format!("{} points", HumanCount(points)));
    }

    pub fn fault(&self, error: impl Display) {
        let earlier = self.faults.fetch_add(1, Relaxed);
        if earlier < FAULTS_LISTED || self.later_faults.ready().is_some() {
            self.warn(error);
        }
    }

    pub fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }

    pub fn waiting_for_room(&self) {
        if self.wait_notices.ready().is_some() {
            self.warn("a queue is full; reading continues as it drains");
        }
    }

    fn warn(&self, message: impl Display) {
        let is_drawn = !self.bar.is_hidden();
        self.bar.suspend(|| {
            tracing::warn!("{}: {message}", self.name);
            if is_drawn {
                logging::flush();
            }
        });
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
        let (faults, skipped_bytes) = (self.faults(), self.skipped_bytes.load(Relaxed));
        if faults > 0 {
            let listed = if faults > FAULTS_LISTED {
                "; not every error is listed above"
            } else {
                ""
            };
            tracing::warn!(
                faults,
                skipped_bytes,
                "{}: bad input was skipped{listed}",
                self.name
            );
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
