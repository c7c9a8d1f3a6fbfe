//! The transactional id, which is kept in the queue's folder: losing the cursors must not lose it.

use std::path::{Path, PathBuf};

use sdp_destination::clock::now_ms;
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::{Deserialize, Serialize};

/// An ACL for this prefix covers every id, and the group of the same name.
pub const PREFIX: &str = "sdp-forwarder-";
/// So many fences within so long mean that another producer has the id.
const MAX_FENCES: usize = 3;
const FENCE_MEMORY_MS: u64 = 600_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    fenced_ms: Vec<u64>,
    /// Why it is a new one, until the operator has been told.
    news: Option<String>,
    #[serde(skip)]
    dir: PathBuf,
}

impl Identity {
    pub fn load(dir: &Path) -> Result<Self, String> {
        let file = StateFile::new(&kinds::TRANSACTIONAL_ID, dir);
        let stored = match file.read::<Self>(&OsDisk) {
            Ok(stored) => stored.map(Ok),
            // A file that cannot be read now may yet give the id, so that is an error.
            Err(unusable) => Some(Err(unusable
                .unless_damaged()
                .map_err(|it| it.to_string())?)),
        };
        let cause = match stored {
            Some(Ok(own)) if own.fenced_ms.len() < MAX_FENCES => {
                return Ok(Self {
                    dir: dir.to_owned(),
                    ..own
                });
            }
            Some(Ok(own)) => Some(format!(
                "another producer keeps taking the transactional id {}, as a clone of this host would",
                own.id
            )),
            Some(Err(())) => Some(format!("{} is damaged", file.path().display())),
            None => None,
        };
        let random =
            getrandom::u64().map_err(|error| format!("cannot draw a transactional id: {error}"))?;
        let id = format!("{PREFIX}{random:016x}");
        let new = Self {
            news: cause.map(|cause| {
                format!("{cause}; the id is now {id}, and the last transaction may arrive twice")
            }),
            id,
            fenced_ms: Vec::new(),
            dir: dir.to_owned(),
        };
        new.save().map(|()| new)
    }

    pub fn take_news(&mut self) -> Option<String> {
        // If this fails, it is only told again.
        self.news.take().inspect(|_| drop(self.save()))
    }

    pub fn note_fence(&mut self) -> Result<(), String> {
        let now_ms = now_ms();
        self.fenced_ms
            .retain(|at_ms| at_ms.abs_diff(now_ms) < FENCE_MEMORY_MS);
        self.fenced_ms.push(now_ms);
        self.save()
    }

    fn save(&self) -> Result<(), String> {
        let file = StateFile::new(&kinds::TRANSACTIONAL_ID, &self.dir);
        file.write(&OsDisk, self).map_err(|error| error.to_string())
    }
}
