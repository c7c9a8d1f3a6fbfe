//! Looking through the queue folder for small files that cannot be used, and for links that loop.

use std::path::{Path, PathBuf};

use sdp_storage::state_file::kinds::{self, Kind};
use sdp_storage::state_file::{Body, StateFile, Unusable};
use sdp_storage::{Disk, INCOMPLETE_BACKUP, Manifest};

pub(crate) static AT_THE_TOP: [&Kind; 3] =
    [&kinds::ROSTER, &kinds::SCHEMA_CACHE, &kinds::SOURCE_START];
static IN_A_QUEUE: [&Kind; 9] = [
    &kinds::QUEUE_NAME,
    &kinds::INPUT_TOPICS,
    &kinds::READINGS,
    &kinds::SEQUENCES,
    &kinds::REPLAY,
    &kinds::TRANSACTIONAL_ID,
    &kinds::LAKE_COLUMNS,
    &kinds::FILE_WRITE,
    &kinds::SPLUNK_ACKS,
];

pub(crate) struct Finding {
    pub path: PathBuf,
    /// What is wrong, what follows from it, and what to do.
    pub message: String,
}

impl From<Unusable> for Finding {
    fn from(unusable: Unusable) -> Self {
        Self {
            message: unusable.to_string(),
            path: unusable.path,
        }
    }
}

/// It changes nothing. `folders` are those under `queues/`.
pub(crate) fn survey(disk: &dyn Disk, dir: &Path, folders: &[String]) -> Vec<Finding> {
    let queue_dirs = Vec::from_iter(folders.iter().map(|it| dir.join("queues").join(it)));
    let mut found = Vec::from_iter(disk.looping_links(dir).into_iter().map(|path| Finding {
        message: format!(
            "{} is a symbolic link that loops, and counts as a missing file; delete it or fix it",
            path.display()
        ),
        path,
    }));
    let marker = dir.join(INCOMPLETE_BACKUP);
    if disk.open(&marker).is_ok() {
        found.push(Finding {
            message: format!(
                "{} is a backup that was cut short, so points may be missing; use another backup, \
                 or delete {} to use this one anyway",
                dir.display(),
                marker.display()
            ),
            path: marker,
        });
    }
    found.extend(Manifest::shortfall(disk, dir).map(|message| Finding {
        path: dir.to_owned(),
        message,
    }));
    let mut check = |dir: &Path, kinds: &[&'static Kind]| {
        // A folder that cannot be listed is reported by whoever opens it.
        let files = StateFile::all_in(disk, dir, kinds).unwrap_or_default();
        // A second reading rules out a passing error, and a write in place at that moment.
        let unusable =
            |file: &StateFile| file.read_body(disk).or_else(|_| file.read_body(disk)).err();
        found.extend(files.iter().filter_map(unusable).map(Finding::from));
    };
    check(dir, &AT_THE_TOP);
    check(&dir.join("avro-schemas"), &[&kinds::AVRO_SCHEMA]);
    queue_dirs.iter().for_each(|it| check(it, &IN_A_QUEUE));

    let roster = StateFile::new(&kinds::ROSTER, dir);
    if is_absent(disk, &roster) {
        // A folder that version 0.1 left has no roster either, but then no queue has a name file.
        let has_a_name = |dir: &PathBuf| {
            matches!(
                StateFile::new(&kinds::QUEUE_NAME, dir).read_body(disk),
                Ok(Some(_))
            )
        };
        if queue_dirs.iter().any(has_a_name) {
            found.push(roster.damaged("it is missing").into());
        }
    } else {
        let emptied = queue_dirs
            .iter()
            .filter_map(|it| empty_topics_file(disk, it));
        found.extend(emptied.map(|it| Finding::from(it.damaged("it is empty"))));
    }
    found
}

/// A backup that is put to use changes, so its manifest goes, unless it has a shortfall to tell of.
pub(crate) fn retire_manifest(disk: &dyn Disk, dir: &Path) {
    if Manifest::shortfall(disk, dir).is_none()
        && let Err(error) = Manifest::retire(disk, dir)
    {
        tracing::warn!(
            "{error}; the next start may report files as missing although they were delivered"
        );
    }
}

/// Version 0.1 could write an empty `input-topics`. With those deleted, and a roster to show that
/// they were, an empty one is known to be cut short.
pub(crate) fn delete_empty_topics_of_version_0_1(disk: &dyn Disk, dir: &Path, folders: &[String]) {
    if is_absent(disk, &StateFile::new(&kinds::ROSTER, dir)) {
        let queue_dirs = folders.iter().map(|it| dir.join("queues").join(it));
        for file in queue_dirs.filter_map(|it| empty_topics_file(disk, &it)) {
            // One that stays is reported, and replaced, at the next start.
            let _ = file.delete(disk);
        }
    }
}

fn is_absent(disk: &dyn Disk, file: &StateFile) -> bool {
    matches!(file.read_body(disk), Ok(None))
}

fn empty_topics_file(disk: &dyn Disk, queue_dir: &Path) -> Option<StateFile> {
    let file = StateFile::new(&kinds::INPUT_TOPICS, queue_dir);
    let is_empty = matches!(file.read_body(disk), Ok(Some(Body { bytes, .. })) if bytes.is_empty());
    is_empty.then_some(file)
}
