//! Taking a damaged file out of the readers' way, since one such file fails every query of the lake.
//!
//! Its bytes are kept in `.sdp/`, as it may have rows that are not being sent again. In a Delta
//! table it then leaves the log. Elsewhere it is replaced by a file without rows. That needs no
//! right to delete, and a source's claim never sees its file vanish, so two writers that find the
//! same damage cannot undo each other's work.

use sdp_formats::text::printable;
use tracing::warn;

use super::encode::{Encoded, Layout};
use super::flush::Flush;
use super::store::{Denied, Store};

pub const WHAT_FOLLOWS: &str = "the points that are being resent are written again; to restore the \
    other rows, replay the file's whole period or read it again from the source";

/// A file whose bytes cannot be kept stays as it is, since it may be the only copy of some rows.
pub async fn replace_with_empty(
    flush: &Flush<'_>,
    layout: &Layout,
    path: &str,
) -> anyhow::Result<()> {
    flush.written.lock().damaged_files += 1;
    let copy = match keep_copy(flush.store, path).await {
        Ok(copy) => copy,
        Err(error) => {
            let denied = error.downcast::<Denied>()?;
            warn!(
                "{} in the lake is damaged, and is not emptied because no copy of it can be kept \
                 ({}); the points that are being resent are written again, perhaps in its place; \
                 if queries still fail on that file, move it out of the lake",
                printable(path),
                printable(&denied.to_string())
            );
            return Ok(());
        }
    };
    let empty = Encoded::without_rows(layout, flush.limits)?;
    flush.store.put(path, &empty.contents).await?;
    warn!(
        "{} in the lake is damaged, so it is emptied, and its bytes are kept in {}; {WHAT_FOLLOWS}",
        printable(path),
        printable(&copy)
    );
    Ok(())
}

/// A file that may be sound stays. It counts as holding no point, which risks doubles but no loss.
pub fn warn_of_unreadable(path: &str, reason: &str) {
    warn!(
        "{} in the lake cannot be checked ({}), so the points that are being resent are written \
         again, and may be in the lake twice; if queries fail on that file, move it out of the \
         lake",
        printable(path),
        printable(reason)
    );
}

/// Returns the copy's path. An earlier copy stays, as another writer may have emptied the file since.
pub async fn keep_copy(store: &Store, path: &str) -> anyhow::Result<String> {
    let copy = format!(".sdp/{}/damaged/{}.damaged", store.topic, store.inner(path));
    if store.size(&copy).await?.is_none() {
        store.copy(path, &copy).await?;
    }
    Ok(copy)
}
