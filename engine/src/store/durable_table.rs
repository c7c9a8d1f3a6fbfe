//! A table of what a queue has had, which outlives crashes and the log files that it describes.
//!
//! The log's blocks say all that the table does. So the table is saved only now and then, together
//! with the log's end, and after a crash the blocks beyond that end bring it up to date. Its life:
//!
//! 1. It is read at its first use. Without a file it is empty, and nothing is searched.
//! 2. It is saved before a run's first point that concerns it, so that the file is there.
//! 3. It is saved again within a few log files of a change, before a log file goes, and at a stop.
//!
//! A table that says too little only has points stored again. One that says too much would lose
//! points, so whatever is in doubt is left out.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sdp_storage::state_file::StateFile;
use sdp_storage::state_file::kinds::Kind;
use sdp_storage::{Block, Blocks, Damage, Disk, Log, Position, Step};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

/// A table is saved before the log has grown by this many files.
pub(super) const MAX_UNSAVED_FILES: usize = 4;
const MAX_UNSAVED_BYTES: u64 = 64 << 20;
/// A crash leaves one or two.
const MAX_SKIPPED_PLACES: usize = 16;
/// After so many refusals the table goes without the blocks that it lacks, since a disk that has
/// room for new points may have none for a copy of those blocks.
pub(super) const MAX_REFUSALS: u32 = 3;

/// The log's end: its file, index and offset.
pub(super) type End = [u64; 3];

pub(super) trait Table: Default {
    /// The body of its file, as it is read.
    type Saved: DeserializeOwned;

    const FILE: &'static Kind;
    /// What it tells, in the words of a warning.
    const SUBJECT: &'static str;
    /// With more dead letters than this that the log does not tell of, the next commit saves it.
    const MAX_UNSAVED_LETTERS: usize;
    /// Whether an entry speaks for the points before it too. Then the blocks beyond damage must be
    /// left out, and so must a file that could not be kept up to date.
    const IS_CUMULATIVE: bool;

    /// It borrows, so that a save does not hold the table twice.
    fn to_saved(&self, end: End) -> impl Serialize;

    fn from_saved(saved: Self::Saved) -> (End, Self);

    /// The log has lost some of the points that it covers, and nothing tells which.
    fn lose_points(&mut self);

    /// Whether [`Self::add_block`] could change it.
    fn is_changed_by(block: &Block<'_>) -> bool;

    /// Adds a durable block that was written after it was saved.
    fn add_block(&mut self, block: &Block<'_>);
}

pub(super) struct DurableTable<T> {
    log: Arc<Log>,
    disk: Arc<dyn Disk>,
    file: StateFile,
    /// The last files of earlier runs.
    tail: Range<Position>,
    state: Mutex<State<T>>,
}

#[derive(Default)]
pub(super) struct State<T> {
    /// A change that is to be saved goes through [`Self::change`].
    pub table: T,
    pub unsaved_letters: usize,
    is_loaded: bool,
    has_file: bool,
    /// The log's last file when this run last tried to save the table.
    saved_in_file: Option<u64>,
    has_changed: bool,
    is_failing: bool,
    /// The file may claim points that the queue has lost since.
    is_file_wrong: bool,
    /// The damage that recovery met beyond the file's end.
    skipped: Vec<Damage>,
    /// The blocks that recovery could not make durable, and so has left out.
    lacking: Option<Range<Position>>,
    refusals: u32,
}

impl<T: Table> State<T> {
    /// See [`Table::lose_points`].
    pub fn lose_points(&mut self) {
        self.take_back().lose_points();
    }

    /// For a change after which the file claims too much.
    pub fn take_back(&mut self) -> &mut T {
        self.is_file_wrong = true;
        self.change()
    }

    /// Whether recovery met all of this damage, and so has left its points out.
    pub fn has_skipped(&self, damage: &Damage) -> bool {
        let end = |it: &Damage| it.offset + it.bytes;
        let covers = |it: &Damage| {
            it.path == damage.path && it.offset <= damage.offset && end(damage) <= end(it)
        };
        damage.bytes > 0 && self.skipped.iter().any(covers)
    }

    pub fn change(&mut self) -> &mut T {
        self.has_changed = true;
        &mut self.table
    }
}

impl<T: Table> DurableTable<T> {
    /// Before anything is added to `log`. It reads nothing until it is used.
    pub fn open(log: &Arc<Log>, disk: Arc<dyn Disk>) -> Self {
        Self {
            file: StateFile::new(T::FILE, log.dir()),
            tail: log.tail(MAX_UNSAVED_FILES, MAX_UNSAVED_BYTES),
            log: log.clone(),
            disk,
            state: Mutex::default(),
        }
    }

    pub fn loaded(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_loaded, true) {
            match self.file.read(&*self.disk) {
                Ok(Some(saved)) => self.recover(saved, &mut state),
                Ok(None) => {}
                // If a later run could read it, it would not tell of what this one does.
                Err(_) => _ = self.file.delete(&*self.disk),
            }
        }
        state
    }

    /// Tries again to add the blocks that a failing disk kept recovery from adding. After an error
    /// the caller refuses its points, since those blocks may hold them.
    pub fn catch_up(&self) -> sdp_storage::Result<()> {
        let mut state = self.loaded();
        let lacking = state.lacking.take();
        let Some(blocks) = lacking.filter(|_| state.refusals < MAX_REFUSALS) else {
            return Ok(());
        };
        let added = self.add_blocks(blocks, &mut state);
        state.refusals += u32::from(added.is_err());
        added
    }

    /// Call it before any points are written. If they add to the table, its file must be there, or
    /// no start would look for them. Other points could push the blocks that an earlier run has left
    /// unsaved out of the tail that a start looks at.
    pub fn prepare(&self, adds_to_table: bool) {
        let mut state = self.loaded();
        let is_file_sound = state.has_file && !state.is_file_wrong;
        if adds_to_table && (state.saved_in_file.is_none() || !is_file_sound) {
            self.write(&mut state);
        } else if !adds_to_table || state.is_failing {
            self.save_if_due(&mut state);
        }
    }

    /// Runs `commit`, and if that succeeds makes the `change` that tells of its points. The table is
    /// locked meanwhile, so that they cannot be delivered and deleted before it has them.
    pub fn commit(
        &self,
        commit: impl FnOnce() -> sdp_storage::Result<()>,
        change: Option<impl FnOnce(&mut T)>,
    ) -> sdp_storage::Result<()> {
        let Some(change) = change else {
            commit()?;
            self.save_if_due(&mut self.state.lock());
            return Ok(());
        };
        let mut state = self.loaded();
        commit()?;
        change(state.change());
        self.save_if_due(&mut state);
        Ok(())
    }

    /// Any sender's points can push the unsaved blocks out of the tail, so every commit calls it.
    /// A save that has failed is tried again once for each new log file.
    fn save_if_due(&self, state: &mut State<T>) {
        let spared_files = u64::from(!state.is_failing);
        let has_grown = |saved_in: u64| self.log.end().file > saved_in + spared_files;
        let has_many_letters = state.unsaved_letters > T::MAX_UNSAVED_LETTERS;
        if state.has_changed && (has_many_letters || state.saved_in_file.is_none_or(has_grown)) {
            self.write(state);
        }
    }

    /// Call it before a log file is deleted.
    pub fn save(&self) {
        self.write_if_changed(&mut self.loaded());
    }

    /// Spares the next start its search of the log.
    pub fn close(&self) {
        self.write_if_changed(&mut self.state.lock());
    }

    pub fn write_if_changed(&self, state: &mut State<T>) {
        if state.has_changed {
            self.write(state);
        }
    }

    /// A disk that is full or failing must hold up neither a sender nor a drain.
    fn write(&self, state: &mut State<T>) {
        let end = self.log.end();
        let saved = state.table.to_saved([end.file, end.index, end.offset]);
        let written = self.file.write(&*self.disk, &saved);
        drop(saved);
        if let Err(error) = &written
            && !state.is_failing
        {
            warn!(
                "cannot save {}: {error}; no point is lost, but a restart may store some points \
                 twice",
                T::SUBJECT
            );
        }
        // The old file of a cumulative table may claim points that have been dropped since.
        let must_go = written.is_err() && (T::IS_CUMULATIVE || state.is_file_wrong);
        state.is_file_wrong = must_go && self.file.delete(&*self.disk).is_err();
        state.has_file = written.is_ok() || state.has_file && !must_go;
        state.saved_in_file = Some(end.file);
        (state.has_changed, state.is_failing) = (written.is_err(), written.is_err());
        state.unsaved_letters = 0;
    }

    fn recover(&self, saved: T::Saved, state: &mut State<T>) {
        let ([file, index, offset], table) = T::from_saved(saved);
        let saved_end = Position {
            file,
            index,
            offset,
        };
        (state.table, state.has_file) = (table, true);
        // An emptied log numbers its files from 1 again, and that end must not pass for one of theirs.
        state.has_changed = file > self.tail.end.file;
        // The log has lost its last block, and delivery will take that for a torn write.
        if file == self.tail.end.file && index > self.records_in_newest() {
            state.lose_points();
        }
        let (unsaved, mut is_behind) = (saved_end.max(self.tail.start)..self.tail.end, false);
        state.skipped = self.scan(&unsaved, |block| {
            is_behind = T::is_changed_by(block);
            !is_behind
        });
        if is_behind {
            // The state keeps what is lacking, for `catch_up`.
            let _ = self.add_blocks(unsaved, state);
        }
    }

    fn add_blocks(&self, blocks: Range<Position>, state: &mut State<T>) -> sdp_storage::Result<()> {
        // A record that can be read need not be durable, if its writer died before the sync.
        (self.log.renew(&blocks)).inspect_err(|_| state.lacking = Some(blocks.clone()))?;
        state.skipped = self.scan(&blocks, |block| {
            state.change().add_block(block);
            true
        });
        Ok(())
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Of the file that was the newest at the start. It may be readable now, though it was not then.
    fn records_in_newest(&self) -> u64 {
        let (end, mut records) = (self.tail.end, self.tail.end.index);
        if records == 0 {
            self.scan(&(Position { offset: 0, ..end }..end), |block| {
                records = (block.entries().last()).map_or(records, |it| it.position.index + 1);
                true
            });
        }
        records
    }

    /// Goes on for as long as `visit` returns true. What follows an error is left out. Returns the
    /// first few damaged places that it has met.
    fn scan(
        &self,
        range: &Range<Position>,
        mut visit: impl FnMut(&Block<'_>) -> bool,
    ) -> Vec<Damage> {
        let is_within = |at: Position| (at.file, at.offset) < (range.end.file, range.end.offset);
        let (mut blocks, mut skipped) = (Blocks::new(self.log.clone(), range.start), Vec::new());
        let mut goes_on = true;
        while goes_on && is_within(blocks.position()) {
            goes_on = match blocks.step() {
                Ok(Step::Block(block)) => match block.entries().next().map(|it| it.position) {
                    Some(start) if is_within(start) && !self.is_abandoned(start) => visit(&block),
                    _ => true,
                },
                Ok(Step::Damage(damage)) => {
                    skipped.extend((skipped.len() < MAX_SKIPPED_PLACES).then_some(damage));
                    !T::IS_CUMULATIVE
                }
                Ok(Step::End { .. }) | Err(_) => false,
            };
        }
        skipped
    }

    /// Whether a failed write has left it at the end of a file that others follow. The run that
    /// wrote it never read it, so the cursor may have passed it undelivered.
    fn is_abandoned(&self, record: Position) -> bool {
        let next = Position {
            index: record.index + 1,
            ..record
        };
        record.file != self.tail.end.file && self.log.records_between(record, next) == 0
    }
}
