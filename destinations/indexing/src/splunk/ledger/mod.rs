//! What Splunk has taken of the points that are still queued, so that they do not go twice.
//!
//! All of a queue's live connections share one ledger, which outlives them, and a small file carries
//! it over a restart. The file may lag. That costs a resend and never a false ack, since a ticket can
//! only ever be answered for its own request.

mod spans;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::{Deserialize, Serialize};

pub use self::spans::{News, Series, Span, Spans, Standing};

/// A save waits this long, so that it leaves out what is released at once.
const SAVE_DELAY: Duration = Duration::from_millis(20);
const PAUSE_AFTER_SAVE: Duration = Duration::from_millis(80);
/// While acknowledgements come sooner than this, a request is saved only once it is this old.
const PROMPT: Duration = Duration::from_millis(250);

static OF_QUEUES: Mutex<BTreeMap<PathBuf, Arc<Ledger>>> = Mutex::new(BTreeMap::new());

/// By default it has no file, and belongs to one connection.
#[derive(Default)]
pub struct Ledger {
    file: Option<StateFile>,
    state: Mutex<State>,
    /// What the file holds, unless that is unknown. Only the thread that saves uses it.
    on_disk: Mutex<Option<Vec<Span>>>,
}

#[derive(Default)]
struct State {
    spans: Spans,
    /// How long the latest acknowledgement took.
    ack_delay: Option<Duration>,
    is_changed: bool,
    is_saving: bool,
    is_save_failing: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    ack_delay_ms: Option<u64>,
    spans: Vec<Span>,
}

pub fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub fn age_of(span: &Span) -> Duration {
    Duration::from_millis(now_ms().saturating_sub(span.taken_ms))
}

impl Ledger {
    /// The first call for a folder reads its file, and so blocks.
    pub fn of_queue(dir: &Path) -> Arc<Self> {
        let mut all = OF_QUEUES.lock();
        let ledger = all.entry(dir.to_owned());
        ledger.or_insert_with(|| Arc::new(Self::read(dir))).clone()
    }

    fn read(dir: &Path) -> Self {
        let file = StateFile::new(&kinds::SPLUNK_ACKS, dir);
        // The engine reports a file that is unusable, and the next save replaces it.
        let saved = file.read::<Saved>(&OsDisk).map(Option::unwrap_or_default);
        let mut state = State::default();
        if let Ok(saved) = &saved {
            state.ack_delay = saved.ack_delay_ms.map(Duration::from_millis);
            (saved.spans.iter()).for_each(|span| state.spans.add(span.clone(), None));
            state.spans.forget_oldest(now_ms());
        }
        Self {
            file: Some(file),
            state: Mutex::new(state),
            on_disk: Mutex::new(saved.ok().map(|it| it.spans)),
        }
    }

    pub fn ack_delay(&self) -> Option<Duration> {
        self.state.lock().ack_delay
    }

    pub fn set_ack_delay(&self, delay: Duration) {
        self.state.lock().ack_delay = Some(delay);
    }

    pub fn look<T>(&self, look: impl FnOnce(&Spans) -> T) -> T {
        look(&self.state.lock().spans)
    }

    /// The file follows within about a tenth of a second.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Spans) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.spans);
        state.is_changed = true;
        if let Some(file) = self.file.clone().filter(|_| !state.is_saving) {
            let ledger = self.clone();
            let saver = thread::Builder::new().name("splunk-acks".into());
            state.is_saving = saver.spawn(move || ledger.keep_saving(&file)).is_ok();
        }
        result
    }

    fn keep_saving(&self, file: &StateFile) {
        loop {
            thread::sleep(SAVE_DELAY);
            self.save(file, self.worth_saving());
            thread::sleep(PAUSE_AFTER_SAVE);
            let mut state = self.state.lock();
            state.is_saving = state.is_changed;
            if !state.is_saving {
                return;
            }
        }
    }

    fn worth_saving(&self) -> Saved {
        let mut state = self.state.lock();
        let is_prompt = state.ack_delay.is_some_and(|it| it < PROMPT);
        let can_wait = |span: &Span| is_prompt && span.ticket.is_some() && age_of(span) < PROMPT;
        let spans = state.spans.all().filter(|it| !can_wait(it));
        let spans = Vec::from_iter(spans.cloned());
        state.is_changed = spans.len() < state.spans.all().count();
        Saved {
            ack_delay_ms: state.ack_delay.map(|it| it.as_millis() as u64),
            spans,
        }
    }

    fn save(&self, file: &StateFile, saved: Saved) {
        let mut on_disk = self.on_disk.lock();
        // A write would bring back the folder of a queue that has just been removed.
        let has_folder = || file.path().parent().is_some_and(Path::is_dir);
        if on_disk.as_ref() == Some(&saved.spans) || !has_folder() {
            return;
        }
        let written = match saved.spans.is_empty() {
            true => file.delete(&OsDisk),
            false => file.write(&OsDisk, &saved),
        };
        let was_failing =
            std::mem::replace(&mut self.state.lock().is_save_failing, written.is_err());
        if let (Err(error), false) = (&written, was_failing) {
            tracing::warn!(
                "{error}; a restart would send again what Splunk has yet to acknowledge"
            );
        }
        *on_disk = written.ok().map(|()| saved.spans);
    }
}
