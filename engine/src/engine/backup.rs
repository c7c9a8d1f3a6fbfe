//! What a backup of the queue folder holds. `sdp_storage`'s snapshot says why it is consistent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use sdp_storage::SnapshotFiles;
use sdp_storage::state_file::kinds;

use super::Engine;
use crate::survey::AT_THE_TOP;

/// The folders that a queue may have below its own.
const IN_A_QUEUE: [&str; 5] = [
    "damaged",
    "dead",
    "dead/damaged",
    "retained",
    "retained-index",
];

/// The queue folder as of one moment.
pub struct Backup {
    /// The queue folder, in which all the files lie.
    pub dir: PathBuf,
    pub files: SnapshotFiles,
    /// All that the cursor store had.
    pub cursors: BTreeMap<String, Vec<u8>>,
    pub queued_points: u64,
    /// The free space below which the service refuses senders. It is 0 if none is running.
    pub min_free_bytes: u64,
}

impl Engine {
    /// Input and delivery go on. It blocks while it lists the files.
    pub fn backup(&self) -> anyhow::Result<Backup> {
        let (disk, cursor_store) = (self.host.for_backups()).context("this host has no backups")?;
        let min_free_bytes = self.min_free_bytes();
        // Held so that no reload opens a queue whose end the snapshot would not know.
        let no_reload = self.rosters.lock();
        let queues = self.queues.read().clone();
        queues.iter().for_each(|it| it.store.saved.put_totals());
        // A request's dead letters are stored before its other points, so their ends come last.
        let logs = (queues.iter().map(|it| &it.store.log))
            .chain(queues.iter().map(|it| &it.store.dead.log));
        let logs = Vec::from_iter(logs.map(Arc::clone));
        let read_cursors = || {
            let queued_points = queues.iter().map(|it| it.queued_points()).sum();
            (cursor_store.values(), queued_points)
        };
        let (snapshot, (cursors, queued_points)) =
            disk.begin(self.own_folders(), &logs, min_free_bytes, read_cursors)?;
        drop(no_reload);
        Ok(Backup {
            files: snapshot.list(|path| self.belongs_in_a_backup(path))?,
            dir: self.dir.clone(),
            cursors,
            queued_points,
            min_free_bytes,
        })
    }

    /// Frees the space that a backup was holding when the last process was killed.
    pub(super) fn tidy_after_backups(&self) {
        if let Some((disk, _)) = self.host.for_backups() {
            disk.delete_leftovers(&self.own_folders());
        }
    }

    /// An operator may keep other things in the queue folder, such as a lake, since it is the one
    /// place that the packaged service may write to. Some of these folders may not exist.
    fn own_folders(&self) -> Vec<PathBuf> {
        let queues = self.dir.join("queues");
        let mut names = BTreeSet::from_iter(self.host.folders(&queues));
        names.extend(self.queues.read().iter().map(|it| it.folder().to_owned()));
        let mut folders = vec![self.dir.clone(), self.dir.join("avro-schemas")];
        for queue in names.iter().map(|name| queues.join(name)) {
            folders.extend(IN_A_QUEUE.map(|name| queue.join(name)));
            folders.push(queue);
        }
        folders
    }

    fn belongs_in_a_backup(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.parent() == Some(&self.dir) {
            return AT_THE_TOP.iter().any(|kind| kind.names(&name));
        }
        // With the first, the copy would fence the original's transactions. With the second, it
        // could take a line that the original is writing for a torn one of its own, and cut it off.
        // With the third, it would take acknowledgements that Splunk gives only once.
        let disturbing = [
            &kinds::TRANSACTIONAL_ID,
            &kinds::FILE_WRITE,
            &kinds::SPLUNK_ACKS,
        ];
        !disturbing.iter().any(|kind| kind.names(&name))
    }

    fn min_free_bytes(&self) -> u64 {
        let space = self.host.disk().space(&self.dir).ok();
        let Some(space) = space.filter(|_| self.delivers()) else {
            return 0;
        };
        let publishers = self.publishers().into_iter();
        let limits = publishers.map(|(_, it)| it.settings.queue.min_free);
        (limits.map(|it| it.bytes_of(space.total_bytes)).max()).unwrap_or(0)
    }
}
