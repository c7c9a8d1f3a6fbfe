//! The order of a replay, which is in the file `replay` from the command until the end.

use std::ops::Range;
use std::sync::Arc;

use sdp_storage::write_durably;
use serde::{Deserialize, Serialize};

use crate::progress::Progress;
use crate::retained::Selection;
use crate::small_file::read_text;
use crate::store::Store;

const FILE: &str = "replay";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// It is random, so that the saved progress of another replay cannot pass for this one's.
    pub id: u64,
    /// The name that the receiving publisher had at the time of the command.
    pub to: String,
    /// The folder of that queue, so that a rename does not send the rest to whoever takes the name.
    pub to_folder: String,
    #[serde(with = "shared")]
    pub selection: Arc<Selection>,
    /// How many points could be read at the time of the command.
    pub points: u64,
    /// How many more were in damaged or missing files by then.
    pub missing_points: u64,
    /// Points of the period were gone by then, whether or not their number is known.
    pub has_gaps: bool,
}

/// The order as version 0.1 wrote it, when every folder had its queue's name.
#[derive(Deserialize)]
struct FirstForm {
    id: u64,
    to: String,
    arrived_ms: Range<u64>,
    end: (u64, u64),
    points: u64,
    has_gaps: bool,
}

impl Order {
    pub fn folder(&self) -> &str {
        &self.to_folder
    }

    pub fn write(&self, store: &Store) -> anyhow::Result<()> {
        let (path, json) = (store.log.dir().join(FILE), serde_json::to_vec(self)?);
        Ok(write_durably(&*store.host.disk(), &path, &json)?)
    }

    /// `delivered` is the queue's progress, which an order of version 0.1 did not record.
    pub fn read(store: &Store, delivered: &Progress) -> sdp_storage::Result<Option<Self>> {
        let text = read_text(&*store.host.disk(), &store.log.dir().join(FILE))?.unwrap_or_default();
        if let Ok(order) = serde_json::from_str(&text) {
            return Ok(Some(order));
        }
        let Ok(old) = serde_json::from_str::<FirstForm>(&text) else {
            return Ok(None);
        };
        let selection = Selection::ending_at(&store.log, delivered, old.arrived_ms, old.end);
        let order = Self {
            id: old.id,
            to_folder: old.to.clone(),
            to: old.to,
            selection: Arc::new(selection),
            points: old.points,
            missing_points: 0,
            has_gaps: old.has_gaps,
        };
        let _ = order.write(store);
        Ok(Some(order))
    }

    pub fn delete(store: &Store) -> std::io::Result<()> {
        let (disk, dir) = (store.host.disk(), store.log.dir());
        match disk.remove(&dir.join(FILE)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
            _ => disk.sync_dir(dir),
        }
    }
}

/// Stores an `Arc` as its value.
mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(
        value: &Arc<T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        T::serialize(value, to)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Arc<T>, D::Error> {
        T::deserialize(from).map(Arc::new)
    }
}
