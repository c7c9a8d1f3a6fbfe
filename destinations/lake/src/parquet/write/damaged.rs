//! Taking a damaged file out of the readers' way, since one such file fails every query of the lake.
//!
//! Its bytes are kept in `.sdp/`, as it may have rows that are not being sent again. It is then
//! replaced by a file without rows. That needs no right to delete, and a source's claim never sees
//! its file vanish, so two writers that find the same damage cannot undo each other's work.

use sdp_formats::text::printable;
use tracing::warn;

use super::flush::Flush;
use super::keys::Keys;
use crate::parquet::encode::Encoder;
use crate::parquet::store::{Denied, Store};

/// A file whose bytes cannot be kept stays as it is, since it may be the only copy of some rows.
pub async fn replace_with_empty(flush: &mut Flush<'_>, path: &str) -> anyhow::Result<()> {
    let copy = match keep_copy(flush.store, path).await {
        Ok(copy) => copy,
        Err(error) => {
            let denied = error.downcast::<Denied>()?;
            warn!(
                "{} in the lake is damaged, and is not emptied because no copy of it can be kept ({}); \
                 the points that are being sent again are written anew, perhaps in its place; if \
                 queries still fail on that file, move it out of the lake",
                printable(path),
                printable(&denied.to_string())
            );
            return Ok(());
        }
    };
    let no_keys = Keys::default().encode()?;
    let empty = Encoder::new(&mut flush.layout, None, Some(no_keys))?.finish()?;
    flush.store.put(path, empty.contents).await?;
    warn!(
        "{} in the lake is damaged, so it is emptied, and its bytes are kept in {}; the points that \
         are being sent again are written anew, and a replay or a second reading of its whole period \
         restores the rest",
        printable(path),
        printable(&copy)
    );
    Ok(())
}

/// A file that may be sound stays. It counts as holding no point, which risks doubles but no loss.
pub fn warn_of_unreadable(path: &str, reason: &str) {
    warn!(
        "{} in the lake cannot be checked ({}), so the points that are being sent again are written \
         anew, and may be in the lake twice; if queries fail on that file, move it out of the lake",
        printable(path),
        printable(reason)
    );
}

/// Returns the copy's path. An earlier copy stays, as another writer may have emptied the file since.
async fn keep_copy(store: &Store, path: &str) -> anyhow::Result<String> {
    let topic = &store.topic;
    let below_topic = path.strip_prefix(topic).unwrap_or(path);
    let copy = format!(".sdp/{topic}/damaged{below_topic}.damaged");
    if store.size(&copy).await?.is_none() {
        store.copy(path, &copy).await?;
    }
    Ok(copy)
}
