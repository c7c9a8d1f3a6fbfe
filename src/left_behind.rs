//! The points that a change of `forwarder.queue.dir` leaves in the old folder.

use std::path::Path;

use sdp_engine::Contents;

use crate::config::{self, Config, DEFAULT_QUEUE_DIR};
use crate::host;
use crate::logging::printable;

/// What to tell the operator, if the old folder holds anything.
pub fn describe(old_dir: &Path, contents: Contents) -> Option<String> {
    (!contents.is_empty()).then(|| {
        format!(
            "{} holds {}, which the service will not see once forwarder.queue.dir has changed; run \
             `admin drain` before the restart, or stop the service and move the folder",
            printable(&old_dir.to_string_lossy()),
            contents.phrases().join(", ")
        )
    })
}

/// With the service stopped nothing says which folder it had, but the packaged one begins with
/// the default.
pub fn in_default_folder(config: &Config, file: &Path) -> Option<String> {
    let default = Path::new(DEFAULT_QUEUE_DIR);
    if !config::is_packaged(file) || is_same_folder(&config.queue_dir, default) {
        return None;
    }
    let layout = host::layout(default, &[], |_| None);
    describe(default, layout.queues.iter().map(|it| it.contents).sum())
}

pub fn is_same_folder(one: &Path, other: &Path) -> bool {
    one == other
        || one
            .canonicalize()
            .is_ok_and(|it| other.canonicalize().is_ok_and(|other| it == other))
}
