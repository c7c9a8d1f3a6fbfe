//! The transactional id, which is kept in the queue's folder: losing the cursors must not lose it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sdp_destination::clock::now_ms;
use sdp_storage::{OsDisk, write_durably};
use serde::{Deserialize, Serialize};

/// An ACL for this prefix covers every id, and the group of the same name.
pub const PREFIX: &str = "sdp-forwarder-";
const FILE: &str = "transactional-id";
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
    path: PathBuf,
}

impl Identity {
    pub fn load(dir: &Path) -> Result<Self, String> {
        let path = dir.join(FILE);
        let stored = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            Ok(text) => Some(serde_json::from_slice::<Self>(&text)),
        };
        let cause = match stored {
            Some(Ok(own)) if own.fenced_ms.len() < MAX_FENCES => {
                return Ok(Self { path, ..own });
            }
            Some(Ok(own)) => Some(format!(
                "another producer keeps taking the transactional id {}, as a clone of this host would",
                own.id
            )),
            Some(Err(_)) => Some(format!("{} is damaged", path.display())),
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
            path,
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
        let json = serde_json::to_vec(self).map_err(|error| error.to_string())?;
        write_durably(&OsDisk, &self.path, &json).map_err(|error| error.to_string())
    }
}
