//! The order of a replay, which is in the file `replay` from the command until the end.

use std::ops::Range;
use std::sync::Arc;

use sdp_storage::state_file::{Body, Problem, StateFile, kinds};
use serde::{Deserialize, Serialize};

use crate::progress::Progress;
use crate::report::Fault;
use crate::retained::Selection;
use crate::store::Store;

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

    pub fn write(&self, store: &Store) -> sdp_storage::Result<()> {
        file_of(store).write(&*store.host.disk(), self)
    }

    /// `None` if there is no order, or none that can be used. `delivered` is the queue's progress,
    /// which an order of version 0.1 did not record.
    pub fn read(store: &Store, delivered: &Progress, may_write: bool) -> Option<Self> {
        let (file, disk) = (file_of(store), store.host.disk());
        let order = match file.read_body(&*disk).or_else(|_| file.read_body(&*disk)) {
            Ok(None) => return None,
            Ok(Some(body @ Body { version: 0, .. })) => file.parse(&body).map(|old| {
                let order = Self::migrated(old, store, delivered);
                // Without this, the next start numbers the files anew, as some may have gone.
                if may_write && let Err(error) = order.write(store) {
                    store.report.retention_failed(&error);
                }
                order
            }),
            Ok(Some(body)) => file.parse(&body),
            Err(unusable) => Err(unusable),
        };
        if let (Err(unusable), true) = (&order, may_write) {
            store
                .report
                .faults
                .report(Fault::Replay, &unusable.to_string());
            store.report.note_damage_found();
            if matches!(unusable.problem, Problem::Damaged(_)) {
                // If it stays, it is only reported again.
                let _ = file.set_aside(&*disk);
            }
        }
        order.ok()
    }

    fn migrated(old: FirstForm, store: &Store, delivered: &Progress) -> Self {
        let selection = Selection::ending_at(&store.log, delivered, old.arrived_ms, old.end);
        Self {
            id: old.id,
            to_folder: old.to.clone(),
            to: old.to,
            selection: Arc::new(selection),
            points: old.points,
            missing_points: 0,
            has_gaps: old.has_gaps,
        }
    }

    pub fn delete(store: &Store) -> std::io::Result<()> {
        file_of(store)
            .delete(&*store.host.disk())
            .map_err(std::io::Error::other)
    }
}

fn file_of(store: &Store) -> StateFile {
    StateFile::new(&kinds::REPLAY, store.log.dir())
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
