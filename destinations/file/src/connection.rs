//! Hands sends to a thread that writes and syncs them, as delivery must not wait.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::thread;

use parking_lot::Mutex;
use sdp_engine::connection::{Connection, Receipt, Refusal, Streaming, Trouble};
use sdp_formats::message::Message;
use sdp_formats::point::as_line;
use tokio::sync::{Mutex as Turn, oneshot};

use super::output::Output;
use super::tail::GROUP_BYTES;

/// Whoever opens or writes a path has its turn. A dropped connection's thread may still be in a
/// write, which the next one must neither break into nor take for a torn line.
static TURNS: Mutex<BTreeMap<Option<PathBuf>, Weak<Turn<()>>>> = Mutex::new(BTreeMap::new());

struct Job {
    messages: Vec<Message>,
    answer: oneshot::Sender<Result<(), String>>,
}

struct Lines {
    /// Delivery's window bounds what waits here.
    jobs: mpsc::Sender<Job>,
    name: String,
    /// Final, because a second sync can succeed over pages that the first threw away.
    failure: Arc<OnceLock<String>>,
    turn: Arc<Turn<()>>,
    /// Shared with the thread, and locked only by whoever has the turn.
    output: Arc<Mutex<Output>>,
}

/// Without a path, it writes to standard output.
pub async fn connect(path: Option<PathBuf>, own_dir: PathBuf) -> Result<Connection, String> {
    let name = (path.as_ref()).map_or("standard output".into(), |it| it.display().to_string());
    let turn = turn_of(&path);
    // Waiting here costs no thread, however often it is tried while a reader is stuck.
    let first_turn = turn.clone().lock_owned().await;
    let (jobs, incoming) = mpsc::channel();
    let (report, opened) = oneshot::channel();
    let failure = Arc::new(OnceLock::new());
    let writer = Writer {
        name: name.clone(),
        turn: turn.clone(),
        failure: Arc::downgrade(&failure),
    };
    let work = move || {
        let output = Output::open(path, own_dir).map(|it| Arc::new(Mutex::new(it)));
        drop(first_turn);
        match output {
            Ok(output) => {
                _ = report.send(Ok(output.clone()));
                writer.run(&output, &incoming);
            }
            Err(cause) => _ = report.send(Err(cause)),
        }
    };
    (thread::Builder::new().name("file".into()).spawn(work))
        .map_err(|cause| format!("cannot start a thread for {name}: {cause}"))?;
    let output = (opened
        .await
        .unwrap_or_else(|_| Err(io::Error::other("its thread died"))))
    .map_err(|cause| format!("cannot open {name}: {cause}; check the publisher's path"))?;
    Ok(Connection::streaming(Lines {
        jobs,
        name,
        failure,
        turn,
        output,
    }))
}

fn turn_of(path: &Option<PathBuf>) -> Arc<Turn<()>> {
    let mut turns = TURNS.lock();
    turns.retain(|_, turn| turn.strong_count() > 0);
    let turn = turns.get(path).and_then(Weak::upgrade).unwrap_or_default();
    turns.insert(path.clone(), Arc::downgrade(&turn));
    turn
}

impl Streaming for Lines {
    fn send(&mut self, _partition: u32, messages: Vec<Message>) -> Receipt {
        let (count, (answer, answered)) = (messages.len(), oneshot::channel());
        if self.jobs.send(Job { messages, answer }).is_err() {
            _ = (self.failure).set(format!("the thread that writes to {} died", self.name));
        }
        Box::pin(async move {
            let outcome = answered.await;
            let outcome = outcome.unwrap_or_else(|_| Err("the file was closed".into()));
            vec![outcome.map_err(Refusal::TryAgain); count]
        })
    }

    fn is_renewable(&self) -> bool {
        false
    }

    fn failure(&mut self) -> Option<String> {
        self.failure.get().cloned()
    }

    /// A slow reader of a pipe is no reason to write a line twice, so the connection is kept.
    fn trouble(&mut self, _partition: u32) -> Option<Trouble> {
        Some(Trouble {
            cause: format!(
                "a write to {} is blocked; check the program that reads it, or its disk",
                self.name
            ),
            is_broker_answering: true,
        })
    }
}

impl Drop for Lines {
    /// The process may end before the thread next runs, so this is not left to the thread.
    fn drop(&mut self) {
        if let Ok(_turn) = self.turn.try_lock() {
            self.output.lock().end();
        }
    }
}

struct Writer {
    name: String,
    turn: Arc<Turn<()>>,
    /// Gone once the connection is dropped.
    failure: Weak<OnceLock<String>>,
}

impl Writer {
    /// The sends that are waiting when a write begins share its sync.
    fn run(self, output: &Mutex<Output>, jobs: &mpsc::Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            let (mut group, mut bytes) = (Vec::new(), 0);
            for job in [first].into_iter().chain(jobs.try_iter()) {
                bytes += job.messages.iter().map(Message::size).sum::<usize>();
                group.push(job);
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            let turn = self.turn.blocking_lock();
            let Some(failure) = self.failure.upgrade() else {
                return;
            };
            let messages = group.iter().flat_map(|job| &job.messages);
            if failure.get().is_none()
                && let Err(cause) = output.lock().append(&Vec::from_iter(messages.map(text_of)))
            {
                _ = failure.set(format!("cannot write to {}: {cause}", self.name));
            }
            drop(turn);
            for job in group {
                _ = job.answer.send(failure.get().cloned().map_or(Ok(()), Err));
            }
        }
    }
}

/// A batch in `ndjson` is lines already.
fn text_of(message: &Message) -> Cow<'_, [u8]> {
    match message.body() {
        body @ [b'{', .., b'\n'] if message.is_batch => Cow::Borrowed(&body[..body.len() - 1]),
        body => as_line(body),
    }
}
