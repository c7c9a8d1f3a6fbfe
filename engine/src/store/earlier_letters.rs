//! The last dead letters of earlier runs. A crash before the cursor's save has their points sent
//! and refused again, and a source may read its last points again. Neither must make second letters.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use sdp_formats::provenance::ReadingId;
use sdp_storage::{Cursor, Log, Position};

use super::readings::Place;
use crate::dead::Letter;
use crate::progress::Progress;
use crate::walk::{Found, Walk};

/// Each is far more than comes between two saves. A run that makes a letter begins a file.
const MAX_FILES: usize = 16;
const MAX_BYTES: u64 = 4 << 20;
const MAX_LETTERS: usize = 2000;
/// A source's chunk may be nothing but letters.
const MAX_LETTERS_OF_SOURCES: usize = 20_000;

#[derive(Default)]
struct Known {
    origins: VecDeque<String>,
    /// Where the sources read them, sorted.
    places: Vec<(ReadingId, Place)>,
}

pub(super) struct EarlierLetters {
    log: Arc<Log>,
    tail: Range<Position>,
    /// Read at the first refusal.
    known: Option<Known>,
    are_renewed: bool,
    /// The origins of the letters that this run has made of points that earlier runs set aside.
    written_late: BTreeSet<String>,
}

impl EarlierLetters {
    /// Before anything is added to `log`.
    pub fn of(log: &Arc<Log>) -> Self {
        Self {
            log: log.clone(),
            tail: log.tail(MAX_FILES, MAX_BYTES),
            known: None,
            are_renewed: false,
            written_late: BTreeSet::new(),
        }
    }

    /// Whether one of them has this origin, and is durable. After an error, as on a full disk, that
    /// is not known, and the next call tries again.
    pub fn include(&mut self, origin: &str) -> sdp_storage::Result<bool> {
        if self.written_late.contains(origin) {
            return Ok(true);
        }
        self.confirm(|known| known.origins.iter().any(|it| it == origin))
    }

    /// As [`Self::include`], for the point that a source has read there.
    pub fn include_read(&mut self, place: (ReadingId, Place)) -> sdp_storage::Result<bool> {
        self.confirm(|known| known.places.binary_search(&place).is_ok())
    }

    fn confirm(&mut self, has_it: impl Fn(&Known) -> bool) -> sdp_storage::Result<bool> {
        if self.known.is_none() {
            self.known = Some(self.read()?);
        }
        if self.known.as_ref().is_some_and(&has_it) && !self.are_renewed {
            self.log.renew(&self.tail)?;
            self.known = Some(self.read()?);
            self.are_renewed = true;
        }
        Ok(self.known.as_ref().is_some_and(has_it))
    }

    /// Adds a durable letter of this run, for a point that an earlier run set aside.
    pub fn add(&mut self, origin: String) {
        self.written_late.insert(origin);
    }

    fn read(&self) -> sdp_storage::Result<Known> {
        let start = Cursor::at(self.tail.start.max(self.log.cursor().floor()));
        let mut walk = Walk::until(&self.log, Arc::new(Progress::at(start)), self.tail.end);
        let (mut origins, mut places) = (VecDeque::new(), VecDeque::new());
        while let Some(found) = walk.step()? {
            if let Found::Records(letters) = found {
                for letter in letters.into_iter().map(Letter::parse) {
                    places.extend(Place::in_reading(letter.record));
                    origins.push_back(letter.origin);
                }
                places.drain(..places.len().saturating_sub(MAX_LETTERS_OF_SOURCES));
                origins.drain(..origins.len().saturating_sub(MAX_LETTERS));
            }
        }
        let mut places = Vec::from(places);
        places.sort_unstable();
        Ok(Known { origins, places })
    }
}
