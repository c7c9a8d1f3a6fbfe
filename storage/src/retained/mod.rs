//! Log files that are kept after their release, in the folder `retained`, to be read again.
//!
//! They are no part of the log, so a lost cursor does not bring them back. Keeping one may fail,
//! as on a full disk, but that never holds up its release: it only counts as deleted.

mod names;
mod segment;

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

pub use self::names::Span;
use self::names::{Kept, LeftOut};
pub use self::segment::Segment;
use crate::disk::{Disk, make_durable_dir};
use crate::error::{Context, Result};
use crate::files::LogFile;
use crate::scan::Scanner;

const FOLDER: &str = "retained";
/// Each is a file. The last one then grows over what lies between, which counts as deleted.
const MAX_NOTES_PER_FILE: usize = 1024;
/// So that the mark for that is not written anew for each note.
const COARSE_MS: u64 = 1000;

pub type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

pub struct Retained {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    unix_ms: Clock,
    /// Held across I/O, so these two are apart for those who only ask.
    state: Mutex<State>,
    is_on: AtomicBool,
    bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    kept: VecDeque<Kept>,
    /// By the identity of their file, which may still be in the log.
    left_out: BTreeMap<u64, Vec<Range<u64>>>,
    deleted: Span,
    /// The files that stand for `deleted`. Any at all means that it is on.
    markers: Vec<Span>,
}

impl Retained {
    /// Writes nothing. It is on if it was when the queue in `log_dir` was last used.
    pub fn open(disk: Arc<dyn Disk>, log_dir: &Path, unix_ms: Clock) -> Result<Self> {
        let (dir, mut state) = (log_dir.join(FOLDER), State::default());
        let listing = match disk.list(&dir) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Vec::new(),
            listing => listing.doing("list", &dir)?,
        };
        for (name, bytes) in listing {
            state.kept.extend(Kept::parse(&name, bytes));
            state.markers.extend(Span::parse(&name));
            if let Some(LeftOut { identity, indices }) = LeftOut::parse(&name) {
                state.left_out.entry(identity).or_default().push(indices);
            }
        }
        state
            .kept
            .make_contiguous()
            .sort_by_key(|it| it.released_ms);
        state.deleted = state
            .markers
            .iter()
            .copied()
            .fold(Span::default(), Span::and);
        Ok(Self {
            is_on: AtomicBool::new(!state.markers.is_empty()),
            bytes: AtomicU64::new(state.kept.iter().map(|it| it.bytes).sum()),
            state: Mutex::new(state),
            disk,
            dir,
            unix_ms,
        })
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(SeqCst)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    /// When the delivered records arrived that can no longer be read.
    pub fn deleted(&self) -> Span {
        self.state.lock().deleted
    }

    /// When the oldest file was released, and when its first record arrived.
    pub fn oldest_ms(&self) -> Option<(u64, u64)> {
        self.state
            .lock()
            .kept
            .front()
            .map(|it| (it.released_ms, it.arrivals.first_ms))
    }

    /// Turns it on, if it is not, and adds to what counts as deleted.
    pub fn note_deleted(&self, arrivals: Span) -> Result<()> {
        self.mark(&mut self.state.lock(), arrivals)
    }

    fn mark(&self, state: &mut State, arrivals: Span) -> Result<()> {
        state.deleted = state.deleted.and(arrivals);
        if state.markers == [state.deleted] {
            return Ok(());
        }
        self.create(&state.deleted.file_name())?;
        self.is_on.store(true, SeqCst);
        let older = std::mem::replace(&mut state.markers, vec![state.deleted]);
        older
            .iter()
            .filter(|it| **it != state.deleted)
            .try_for_each(|it| self.remove(&it.file_name()))
    }

    /// Deletes all that it holds.
    pub fn turn_off(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        self.is_on.store(false, SeqCst);
        while let Some(marker) = state.markers.last() {
            self.remove(&marker.file_name())?;
            self.sync()?;
            state.markers.pop();
        }
        while self.delete_front(state)? {}
        while let Some((&identity, _)) = state.left_out.first_key_value() {
            self.forget(state, identity);
        }
        state.deleted = Span::default();
        Ok(())
    }

    /// Returns whether there was a file.
    pub fn delete_oldest(&self) -> Result<bool> {
        let state = &mut *self.state.lock();
        if let Some(oldest) = state.kept.front().copied().filter(|_| self.is_on()) {
            // Room may be what it lacks, and the next mark makes up for this one.
            let _ = self.mark(state, oldest.arrivals);
        }
        self.delete_front(state)
    }

    fn delete_front(&self, state: &mut State) -> Result<bool> {
        let Some(oldest) = state.kept.front().copied() else {
            return Ok(false);
        };
        self.remove(&oldest.file_name())?;
        // Or a power cut could bring it back without the notes on what it must leave out.
        self.sync()?;
        state.kept.pop_front();
        self.bytes.fetch_sub(oldest.bytes, SeqCst);
        self.forget(state, oldest.name.identity);
        Ok(true)
    }

    /// Must come before these records of a file are released undelivered.
    pub(crate) fn leave_out(&self, identity: u64, indices: Range<u64>) -> Result<()> {
        let state = &mut *self.state.lock();
        let all = state.left_out.entry(identity).or_default();
        let touches = |last: &Range<u64>| last.start <= indices.end && indices.start <= last.end;
        let is_full = all.len() >= MAX_NOTES_PER_FILE;
        let older = all.pop_if(|last| is_full || touches(last));
        let joined = older.as_ref().map_or(indices.clone(), |it| {
            it.start.min(indices.start)..it.end.max(indices.end)
        });
        all.push(joined.clone());
        if older.as_ref().is_some_and(|it| !touches(it)) {
            let last_ms = (self.unix_ms)().next_multiple_of(COARSE_MS);
            self.mark(
                state,
                Span {
                    first_ms: 0,
                    last_ms,
                },
            )?;
        }
        let name = |indices| LeftOut { identity, indices }.to_string();
        self.create(&name(joined.clone()))?;
        (older.filter(|it| *it != joined)).map_or(Ok(()), |it| self.remove(&name(it)))
    }

    /// For a file that the log is about to delete.
    pub(crate) fn keep(&self, file: LogFile, path: &Path) {
        let (state, identity) = (&mut *self.state.lock(), file.name.identity);
        let is_whole = |it: &Range<u64>| it.start == 0 && it.end >= file.size.records;
        let is_undelivered = state
            .left_out
            .get(&identity)
            .is_some_and(|all| all.iter().any(is_whole));
        // A crash may have come between its keeping and its deletion.
        if is_undelivered || state.kept.back().is_some_and(|it| it.name == file.name) {
            return;
        }
        let released_ms =
            (self.unix_ms)().max(state.kept.back().map_or(0, |it| it.released_ms + 1));
        let arrivals = self
            .disk
            .open(path)
            .and_then(|it| Scanner::new(it, identity).arrivals(file.size.bytes));
        let unknown = Span {
            first_ms: 0,
            last_ms: released_ms,
        };
        let kept = Kept {
            name: file.name,
            released_ms,
            arrivals: *arrivals.as_ref().unwrap_or(&unknown),
            records: file.size.records,
            bytes: file.size.bytes,
        };
        let is_linked = self
            .disk
            .link(path, &self.dir.join(kept.file_name()))
            .is_ok();
        if is_linked {
            state.kept.push_back(kept);
            self.bytes.fetch_add(kept.bytes, SeqCst);
        }
        if !is_linked || self.sync().is_err() {
            let _ = self.mark(state, kept.arrivals);
        }
    }

    /// For a file that the log has deleted.
    pub(crate) fn forget_unless_kept(&self, identity: u64) {
        let state = &mut *self.state.lock();
        if state
            .kept
            .back()
            .is_none_or(|it| it.name.identity != identity)
        {
            self.forget(state, identity);
        }
    }

    fn forget(&self, state: &mut State, identity: u64) {
        for indices in state.left_out.remove(&identity).unwrap_or_default() {
            // One that stays is empty, and names no other file.
            let _ = self.remove(&LeftOut { identity, indices }.to_string());
        }
    }

    fn create(&self, name: &str) -> Result<()> {
        if !self.is_on() {
            make_durable_dir(&*self.disk, &self.dir)?;
        }
        let path = self.dir.join(name);
        match self.disk.create(&path) {
            Err(error) if error.kind() == AlreadyExists => {}
            created => created.map(drop).doing("create", &path)?,
        }
        self.sync()
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        match self.disk.remove(&path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.doing("delete", &path),
        }
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.dir).doing("sync", &self.dir)
    }
}
