//! The transactional id, which is kept in the queue's folder: losing the cursors must not lose it.
//!
//! A full disk must still drain, so nothing here waits for a save. A queue's first id is made from
//! its folder, and so comes out the same after a restart even if it could never be saved.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use sdp_destination::clock::now_ms;
use sdp_formats::hash::fnv1a_64;
use sdp_storage::state_file::{StateFile, kinds};
use sdp_storage::{Disk, OsDisk};
use serde::{Deserialize, Serialize};

/// An ACL for this prefix covers every id, and the group of the same name.
pub const PREFIX: &str = "sdp-forwarder-";
/// So many fences within so long mean that another producer has the id.
const MAX_FENCES: usize = 3;
const FENCE_MEMORY_MS: u64 = 600_000;
const SAVE_RETRY: Duration = Duration::from_secs(1);

/// Those that could not be saved, by their folders, so that the next connection still has them.
static UNSAVED: Mutex<BTreeMap<PathBuf, Identity>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    fenced_ms: Vec<u64>,
    /// Why it is a new one, until the operator has been told.
    news: Option<String>,
    #[serde(skip)]
    dir: PathBuf,
    #[serde(skip)]
    save_failed_at: Option<Instant>,
}

impl Identity {
    pub fn load(dir: &Path) -> Result<Self, String> {
        let file = StateFile::new(&kinds::TRANSACTIONAL_ID, dir);
        let unsaved = UNSAVED.lock().get(dir).cloned();
        let stored = match unsaved.map_or_else(|| file.read::<Self>(&OsDisk), |it| Ok(Some(it))) {
            Ok(stored) => stored.map(Ok),
            // A file that cannot be read now may yet give the id, so that is an error.
            Err(unusable) => Some(Err(unusable
                .unless_damaged()
                .map_err(|it| it.to_string())?)),
        };
        let (number, cause) = match stored {
            Some(Ok(own)) if own.fenced_ms.len() < MAX_FENCES => {
                return Ok(Self {
                    dir: dir.to_owned(),
                    ..own
                });
            }
            Some(Ok(own)) => {
                let cause = format!(
                    "another producer, perhaps on a clone of this host, keeps taking the \
                     transactional id {}",
                    own.id
                );
                (random_number()?, Some(cause))
            }
            Some(Err(())) => (
                fingerprint_of(dir)?,
                Some(format!("{} is damaged", file.path().display())),
            ),
            None => (fingerprint_of(dir)?, None),
        };
        let id = format!("{PREFIX}{number:016x}");
        let mut new = Self {
            news: cause.map(|cause| {
                format!("{cause}; the id is now {id}, and the last transaction may arrive twice")
            }),
            id,
            fenced_ms: Vec::new(),
            dir: dir.to_owned(),
            save_failed_at: None,
        };
        new.save();
        Ok(new)
    }

    /// Delivery asks after each commit, which may have freed the space for a save that failed.
    pub fn take_news(&mut self) -> Option<String> {
        let news = self.news.take();
        let is_retry_due = (self.save_failed_at).is_some_and(|at| at.elapsed() >= SAVE_RETRY);
        if news.is_some() || is_retry_due {
            self.save();
        }
        news
    }

    pub fn note_fence(&mut self) {
        let now_ms = now_ms();
        self.fenced_ms
            .retain(|at_ms| at_ms.abs_diff(now_ms) < FENCE_MEMORY_MS);
        self.fenced_ms.push(now_ms);
        self.save();
    }

    fn save(&mut self) {
        let file = StateFile::new(&kinds::TRANSACTIONAL_ID, &self.dir);
        let is_saved = file.write(&OsDisk, &*self).is_ok();
        self.save_failed_at = (!is_saved).then(Instant::now);
        match is_saved {
            true => UNSAVED.lock().remove(&self.dir),
            false => UNSAVED.lock().insert(self.dir.clone(), self.clone()),
        };
    }
}

/// Producers with one id fence each other, and a whole cluster's hosts may be checked at once.
pub fn id_for_a_check() -> Result<String, String> {
    Ok(format!("{PREFIX}check-{:016x}", random_number()?))
}

fn random_number() -> Result<u64, String> {
    getrandom::u64().map_err(|error| format!("cannot generate a transactional id: {error}"))
}

/// A number that no other queue is likely to have, and that this one has at every start. The folder
/// is made if it is missing, and then it has no backlog that a failure here could hold up.
fn fingerprint_of(dir: &Path) -> Result<u64, String> {
    let found = dir.metadata().or_else(|_| {
        OsDisk.create_dir(dir)?;
        dir.metadata()
    });
    let folder = found.map_err(|error| {
        format!(
            "cannot derive a transactional id from {}: {error}",
            dir.display()
        )
    })?;
    let birth = folder
        .created()
        .ok()
        .and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    // Some file systems keep no time of birth. A container's name may change, so that comes second.
    let origin = match birth.filter(|since| !since.is_zero()) {
        Some(since) => since.as_nanos().to_string(),
        None => ["/etc/machine-id", "/proc/sys/kernel/hostname"]
            .map(|file| std::fs::read_to_string(file).unwrap_or_default())
            .concat(),
    };
    Ok(fnv1a_64(format!("{origin} {}", folder.ino()).as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "transactional-id";

    /// A folder in the draft's place makes every save fail.
    fn unwritable(name: &str) -> PathBuf {
        let dir = std::env::temp_dir().join(format!("sdp-identity-{}-{name}", std::process::id()));
        std::fs::create_dir_all(dir.join(FILE).with_extension("draft")).unwrap();
        dir
    }

    #[test]
    fn an_id_that_cannot_be_saved_outlives_a_restart_and_still_gives_way_to_a_clone() {
        let [dir, other] = ["one", "other"].map(unwritable);
        let first = Identity::load(&dir).unwrap().id;
        assert!(!dir.join(FILE).exists());
        assert_ne!(Identity::load(&other).unwrap().id, first);
        UNSAVED.lock().clear();
        for _ in 0..MAX_FENCES {
            let mut identity = Identity::load(&dir).unwrap();
            assert_eq!(identity.id, first);
            identity.note_fence();
        }
        let second = Identity::load(&dir).unwrap().id;
        assert_ne!(second, first);
        assert_eq!(Identity::load(&dir).unwrap().id, second);
        [dir, other]
            .iter()
            .for_each(|it| std::fs::remove_dir_all(it).unwrap());
    }
}
