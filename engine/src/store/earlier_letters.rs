//! The last dead letters of earlier runs. A crash before the cursor's save has their points sent
//! and refused again, which must not make second letters.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use sdp_storage::{Cursor, Log, Position};

use crate::dead::Letter;
use crate::progress::Progress;
use crate::walk::{Found, Walk};

/// Each is far more than comes between two saves. A run that makes a letter begins a file.
const MAX_FILES: usize = 16;
const MAX_BYTES: u64 = 4 << 20;
const MAX_LETTERS: usize = 2000;

pub(super) struct EarlierLetters {
    log: Arc<Log>,
    tail: Range<Position>,
    /// Read at the first refusal.
    origins: Option<VecDeque<String>>,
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
            origins: None,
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
        if self.origins.is_none() {
            self.origins = Some(self.read()?);
        }
        if self.names(origin) && !self.are_renewed {
            self.log.renew(&self.tail)?;
            self.origins = Some(self.read()?);
            self.are_renewed = true;
        }
        Ok(self.names(origin))
    }

    /// Adds a durable letter of this run, for a point that an earlier run set aside.
    pub fn add(&mut self, origin: String) {
        self.written_late.insert(origin);
    }

    fn names(&self, origin: &str) -> bool {
        self.origins.iter().flatten().any(|it| it == origin)
    }

    fn read(&self) -> sdp_storage::Result<VecDeque<String>> {
        let start = Cursor::at(self.tail.start.max(self.log.cursor().floor()));
        let mut walk = Walk::until(&self.log, Arc::new(Progress::at(start)), self.tail.end);
        let mut origins = VecDeque::new();
        while let Some(found) = walk.step()? {
            if let Found::Records(letters) = found {
                origins.extend(letters.into_iter().map(|it| Letter::parse(it).origin));
                origins.drain(..origins.len().saturating_sub(MAX_LETTERS));
            }
        }
        Ok(origins)
    }
}
