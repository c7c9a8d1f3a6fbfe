//! How far a queue has stored each partition that a source reads, so that it stores no point twice.
//!
//! A source stores a reading's records in their order, so one mark for each reading says it all.
//! The log's records name their readings. So the marks are saved only now and then, together with
//! the log's end, and after a crash the records beyond that end bring them up to date. They are
//! always saved before a log file goes.
//!
//! A mark that is lost or too low only has points stored again. One that is too high would lose
//! points, so whatever is in doubt is forgotten.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sdp_formats::point::read_of;
use sdp_formats::provenance::{Read, ReadingId};
use sdp_storage::state_file::{StateFile, kinds};
use sdp_storage::{Cursor, Damage, Disk, Log, Position, Record};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::progress::Progress;
use crate::walk::{Found, Walk};

/// A reading ends only with its topic or by a reset, so this is far more than are in use.
const MAX_MARKS: usize = 32_768;
/// The marks are saved before the log has grown by this many files.
const MAX_UNSAVED_FILES: usize = 4;
const MAX_UNSAVED_BYTES: u64 = 64 << 20;
/// A crash has the letters since the last save looked up one by one, so they must be few.
const MAX_UNSAVED_LETTERS: usize = 2000;
/// More than a chunk has points.
const MAX_EARLY_LETTERS: usize = 50_000;

/// A point's place in its partition. Later is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub offset: u64,
    /// In the record, if that is a batch.
    pub index: u32,
}

impl Place {
    fn of(read: &Read<'_>) -> Self {
        Self {
            offset: read.offset,
            index: read.index.unwrap_or(0),
        }
    }

    /// That of a record which is in its reading's order.
    pub fn in_reading(record: Record<'_>) -> Option<(ReadingId, Self)> {
        let read = read_of(record)?;
        Some((read.reading?, Self::of(&read)))
    }

    pub fn start_of(offset: u64) -> Self {
        Self { offset, index: 0 }
    }

    fn after(read: &Read<'_>) -> Self {
        match read.index {
            Some(index) => Self {
                offset: read.offset,
                index: index.saturating_add(1),
            },
            None => Self::start_of(read.offset.saturating_add(1)),
        }
    }

    /// The offset of the point before it.
    fn last_offset(self) -> Option<u64> {
        self.offset.checked_sub((self.index == 0).into())
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    /// The queue has had every point from the group's offset up to here.
    next: Place,
    /// The highest offset that may have left the queue undelivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dropped: Option<u64>,
    /// Greater for a mark that moved later.
    #[serde(skip)]
    moved: u64,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    /// The log's end: its file, index and offset.
    end: [u64; 3],
    marks: BTreeMap<u64, Mark>,
}

pub(crate) struct Readings {
    log: Arc<Log>,
    disk: Arc<dyn Disk>,
    file: StateFile,
    /// The last files of earlier runs.
    tail: Range<Position>,
    /// It is held while a source's points are synced, so that they cannot be delivered and deleted
    /// before they are marked.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_loaded: bool,
    marks: BTreeMap<u64, Mark>,
    moves: u64,
    /// The log's last file when this run last tried to save the marks.
    saved_in_file: Option<u64>,
    has_changed: bool,
    unsaved_letters: usize,
    /// The letters of chunks whose other points are not synced yet.
    early_letters: BTreeSet<(ReadingId, Place)>,
    is_failing: bool,
}

impl State {
    fn advance(&mut self, reading: ReadingId, next: Place) {
        self.moves += 1;
        let mark = self.marks.entry(reading.0).or_default();
        (mark.next, mark.moved) = (mark.next.max(next), self.moves);
        self.has_changed = true;
        if self.marks.len() > MAX_MARKS {
            let age = |(id, mark): (&u64, &Mark)| (mark.dropped.is_some(), mark.moved, *id);
            let mut oldest_first = Vec::from_iter(self.marks.iter().map(age));
            oldest_first.sort_unstable();
            for (.., id) in &oldest_first[..MAX_MARKS / 4] {
                self.marks.remove(id);
            }
        }
    }

    fn drop_all(&mut self) {
        for mark in self.marks.values_mut() {
            mark.dropped = mark.next.last_offset();
            self.has_changed = true;
        }
    }
}

impl Readings {
    /// Before anything is added to `log`. It reads nothing until it is used.
    pub(super) fn open(log: &Arc<Log>, disk: Arc<dyn Disk>) -> Self {
        Self {
            file: StateFile::new(&kinds::READINGS, log.dir()),
            tail: log.tail(MAX_UNSAVED_FILES, MAX_UNSAVED_BYTES),
            log: log.clone(),
            disk,
            state: Mutex::default(),
        }
    }

    /// The first point of that reading which the queue has not had, unless it has had none.
    pub fn next(&self, reading: ReadingId) -> Option<Place> {
        self.loaded().marks.get(&reading.0).map(|mark| mark.next)
    }

    /// For each reading that has lost undelivered points, the highest offset among them.
    pub fn dropped(&self) -> Vec<(ReadingId, u64)> {
        let state = self.loaded();
        let dropped = |(id, mark): (&u64, &Mark)| Some((ReadingId(*id), mark.dropped?));
        state.marks.iter().filter_map(dropped).collect()
    }

    /// Call it before a source's points are written. Without the file, no start looks for them.
    pub fn prepare(&self) {
        let mut state = self.loaded();
        if state.saved_in_file.is_none() || state.is_failing {
            self.write(&mut state);
        }
    }

    /// Call it before any other points are written. They could push the records that an earlier run
    /// has left unsaved out of the tail that a start looks at.
    pub fn prepare_for_others(&self) {
        self.save_if_due(&mut self.loaded());
    }

    /// A chunk's letters are synced before its other points. If those fail, its retry must not make
    /// the letters again.
    pub fn note_letters(&self, places: impl Iterator<Item = (ReadingId, Place)>) {
        let mut state = self.loaded();
        for place in places.take(MAX_EARLY_LETTERS - state.early_letters.len()) {
            state.early_letters.insert(place);
            state.unsaved_letters += 1;
        }
    }

    pub fn has_letter(&self, place: (ReadingId, Place)) -> bool {
        self.loaded().early_letters.contains(&place)
    }

    /// Runs `commit`, which makes durable each reading's points before its offset in `read_to`.
    pub fn commit(
        &self,
        read_to: &[(ReadingId, u64)],
        commit: impl FnOnce() -> sdp_storage::Result<()>,
    ) -> sdp_storage::Result<()> {
        if read_to.is_empty() {
            commit()?;
            self.save_if_due(&mut self.state.lock());
            return Ok(());
        }
        let mut state = self.loaded();
        commit()?;
        for &(reading, offset) in read_to {
            state.advance(reading, Place::start_of(offset));
        }
        let is_marked = |reading: ReadingId| read_to.iter().any(|it| it.0 == reading);
        state.early_letters.retain(|it| !is_marked(it.0));
        self.save_if_due(&mut state);
        Ok(())
    }

    /// Whoever's points have made the log grow. Without a source, nothing ever changes.
    fn save_if_due(&self, state: &mut State) {
        let has_grown = |saved_in: u64| self.log.end().file > saved_in + 1;
        let has_many_letters = state.unsaved_letters > MAX_UNSAVED_LETTERS;
        if state.has_changed && (has_many_letters || state.saved_in_file.is_none_or(has_grown)) {
            self.write(state);
        }
    }

    /// Spares the next start its search of the log.
    pub fn close(&self) {
        let mut state = self.state.lock();
        if state.has_changed {
            self.write(&mut state);
        }
    }

    /// Notes that the reading has nothing more to give before `offset`.
    pub fn pass(&self, reading: ReadingId, offset: u64) {
        let mut state = self.loaded();
        state.advance(reading, Place::start_of(offset));
        self.write(&mut state);
    }

    /// Call it before a log file is deleted.
    pub fn save(&self) {
        let mut state = self.loaded();
        if state.has_changed {
            self.write(&mut state);
        }
    }

    /// Call it before the points before `end` that `done` does not cover are given up.
    pub fn note_discard(&self, done: Arc<Progress>, end: Position) {
        let mut state = self.loaded();
        if state.marks.is_empty() {
            return;
        }
        // A purge must not take as long as reading its backlog would.
        let is_short = end.file <= done.cursor.floor().file + 1;
        let (mut found, mut is_whole) = (BTreeMap::new(), false);
        if is_short {
            let walk = Walk::until(&self.log, done, end);
            is_whole = find_next_places(walk, &mut found).unwrap_or(false);
        }
        if !is_whole {
            state.drop_all();
        }
        for (reading, next) in found {
            state.advance(reading, next);
            let mark = state.marks.entry(reading.0).or_default();
            mark.dropped = mark.dropped.max(next.last_offset());
        }
        if state.has_changed {
            self.write(&mut state);
        }
    }

    /// Call it before new damage counts as known. `log` may be that of the dead letters.
    pub(super) fn note_damage(&self, log: &Log, damage: &Damage) {
        if log.dir() != self.log.dir() {
            return;
        }
        // No mark covers a write that a crash has cut short.
        let is_torn = damage.at_end && damage.points == 0 && damage.bytes > 0;
        let mut state = self.loaded();
        if !is_torn && !state.marks.is_empty() {
            state.drop_all();
            self.write(&mut state);
        }
    }

    /// These readings are about to go on from these offsets. The queue forgets those of which it has
    /// dropped a point from there on, and so takes them again. Returns whether there were any.
    pub fn forget_dropped(&self, committed: &[(ReadingId, u64)]) -> bool {
        let (mut state, mut has_forgotten) = (self.loaded(), false);
        for &(ReadingId(id), offset) in committed {
            let dropped = state.marks.get_mut(&id).and_then(|it| it.dropped.take());
            if dropped.is_some_and(|it| it >= offset) {
                state.marks.remove(&id);
                has_forgotten = true;
            }
        }
        if has_forgotten {
            self.write(&mut state);
        }
        has_forgotten
    }

    fn loaded(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_loaded, true) {
            match self.file.read(&*self.disk) {
                Ok(Some(saved)) => self.recover(saved, &mut state),
                Ok(None) => {}
                // If a later run could read it, it would not tell of what this one drops.
                Err(_) => _ = self.file.delete(&*self.disk),
            }
        }
        state
    }

    fn recover(&self, Saved { end, marks }: Saved, state: &mut State) {
        let [file, index, offset] = end;
        state.marks = marks;
        // The log has lost its last block, and delivery will take that for a torn write.
        if file == self.tail.end.file && index > self.tail.end.index {
            state.drop_all();
        }
        let saved_end = Position {
            file,
            index,
            offset,
        };
        let unsaved = saved_end.max(self.tail.start)..self.tail.end;
        let scan = || {
            let before = Arc::new(Progress::at(Cursor::at(unsaved.start)));
            let mut found = BTreeMap::new();
            // What follows an error or damage is left out, as there may be a gap before it.
            let _ = find_next_places(Walk::until(&self.log, before, unsaved.end), &mut found);
            found
        };
        // A record that can be read need not be durable, if its writer died before the sync.
        if !scan().is_empty() && self.log.renew(&unsaved).is_ok() {
            for (reading, next) in scan() {
                state.advance(reading, next);
            }
        }
    }

    /// A disk that is full or failing must hold up neither the source nor a drain.
    fn write(&self, state: &mut State) {
        let end = self.log.end();
        let saved = Saved {
            end: [end.file, end.index, end.offset],
            marks: state.marks.clone(),
        };
        let written = self.file.write(&*self.disk, &saved);
        if let Err(error) = &written {
            // The old file may claim points that have been dropped since.
            let _ = self.file.delete(&*self.disk);
            if !state.is_failing {
                warn!(
                    "cannot note how far the sources have read: {error}; no point is lost, but a \
                     restart may store some again"
                );
            }
        }
        state.saved_in_file = Some(end.file);
        (state.has_changed, state.is_failing) = (written.is_err(), written.is_err());
        state.unsaved_letters = 0;
    }
}

/// Adds the place after each reading's last point. Returns false if it stopped at damage.
fn find_next_places(
    mut walk: Walk,
    found: &mut BTreeMap<ReadingId, Place>,
) -> sdp_storage::Result<bool> {
    while let Some(step) = walk.step()? {
        let Found::Records(records) = step else {
            return Ok(false);
        };
        for read in records.into_iter().filter_map(read_of) {
            if let Some(reading) = read.reading {
                let next = found.entry(reading).or_default();
                *next = Place::after(&read).max(*next);
            }
        }
    }
    Ok(true)
}
