//! Standard error for a service: whoever logs never waits for whoever reads.
//!
//! Lines wait in a bounded queue for a thread that writes them. When it is full they are dropped
//! and counted, and the log says so once it is read again.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use parking_lot::{Condvar, Mutex};
use rustix::fs::FileType;
use rustix::io::Errno;

const MAX_QUEUED_BYTES: usize = 256 * 1024;
const FLUSH_WAIT: Duration = Duration::from_millis(100);
/// For a descriptor that another process has made non-blocking.
const RETRY: Duration = Duration::from_millis(20);

static IS_DETACHED: AtomicBool = AtomicBool::new(false);
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);
static CHANGED: Condvar = Condvar::new();
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    bytes: 0,
    unreported: 0,
});

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Including the line that is being written.
    bytes: usize,
    /// Lines dropped since the log last said so.
    unreported: u64,
}

/// Each write is one whole line.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if !IS_DETACHED.load(Relaxed) {
            write_or_count(line);
            return Ok(line.len());
        }
        let mut queue = QUEUE.lock();
        if queue.bytes < MAX_QUEUED_BYTES {
            queue.bytes += line.len();
            queue.lines.push_back(line.to_vec());
            CHANGED.notify_all();
        } else {
            queue.unreported += 1;
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the writing thread. A plain file has no reader to wait for, so it is written directly,
/// and keeps the last lines before a crash.
pub fn detach() {
    panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    let stat = rustix::fs::fstat(io::stderr());
    if !stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file()) {
        let thread = thread::Builder::new().name("log".into());
        IS_DETACHED.store(thread.spawn(write_queued).is_ok(), Relaxed);
    }
}

/// Waits a moment for the queued lines to be written.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_WAIT;
    CHANGED.wait_while_until(&mut QUEUE.lock(), |queue| queue.bytes > 0, deadline);
}

pub fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

fn write_queued() {
    loop {
        let mut queue = QUEUE.lock();
        CHANGED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let line = queue.lines.pop_front().unwrap_or_default();
        drop(queue);
        write_or_count(&line);

        let mut queue = QUEUE.lock();
        let has_caught_up = queue.bytes < MAX_QUEUED_BYTES / 2;
        if has_caught_up && let dropped @ 1.. = std::mem::take(&mut queue.unreported) {
            drop(queue);
            // An error, so that no log level hides the gap.
            tracing::error!("dropped {dropped} log lines, as standard error was not being read");
            queue = QUEUE.lock();
        }
        queue.bytes -= line.len();
        CHANGED.notify_all();
    }
}

fn write_or_count(mut line: &[u8]) {
    while !line.is_empty() {
        match rustix::io::write(io::stderr(), line) {
            Ok(written @ 1..) => line = &line[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => thread::sleep(RETRY),
            Ok(0) | Err(_) => {
                DROPPED_LINES.fetch_add(1, Relaxed);
                return;
            }
        }
    }
}
