//! A replay's order and its progress, which outlast the process.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use sdp_storage::write_durably;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::report::ReplayStatus;
use crate::small_file::read_text;
use crate::store::Store;

const FILE: &str = "replay";

/// In the file `replay`, from the command until the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// Random, so that no other's progress passes for its own.
    pub id: u64,
    pub to: String,
    /// The folder of that queue, so that a rename does not send the rest to whoever takes the name.
    pub to_folder: Option<String>,
    pub arrived_ms: Range<u64>,
    /// The last file that had any of its points, and the index after the last of them.
    pub end: (u64, u64),
    pub points: u64,
    pub has_gaps: bool,
}

impl Order {
    /// Version 0.1 saved none, as every folder had its queue's name.
    pub fn folder(&self) -> &str {
        self.to_folder.as_ref().unwrap_or(&self.to)
    }
}

/// In the cursor store. Without it, the replay starts over.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reached {
    pub id: u64,
    /// A file, and an index and an offset in it.
    pub place: Option<(u64, (u64, u64))>,
    pub sent_points: u64,
    pub refused_points: u64,
    pub has_gaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayEnd {
    Finished,
    Cancelled,
    /// It goes on after the next start.
    Stopped,
}

pub struct Replay {
    pub(crate) order: Order,
    pub(crate) reached: Mutex<Reached>,
    pub(crate) error: Mutex<Option<String>>,
    end: watch::Sender<Option<ReplayEnd>>,
}

impl Replay {
    pub(crate) fn create(store: &Store, order: Order) -> anyhow::Result<Arc<Self>> {
        write_durably(
            &*store.host.disk(),
            &store.log.dir().join(FILE),
            &serde_json::to_vec(&order)?,
        )?;
        Ok(Self::of(store, order))
    }

    pub(crate) fn find(store: &Store) -> sdp_storage::Result<Option<Arc<Self>>> {
        let text = read_text(&*store.host.disk(), &store.log.dir().join(FILE))?;
        Ok(text
            .and_then(|text| serde_json::from_str(&text).ok())
            .map(|order| Self::of(store, order)))
    }

    fn of(store: &Store, order: Order) -> Arc<Self> {
        let saved = store
            .saved(FILE)
            .and_then(|json| serde_json::from_slice(&json).ok());
        let reached = saved.filter(|it: &Reached| it.id == order.id);
        Arc::new(Self {
            reached: Mutex::new(reached.unwrap_or(Reached {
                id: order.id,
                ..Reached::default()
            })),
            order,
            error: Mutex::default(),
            end: watch::Sender::new(None),
        })
    }

    pub(crate) fn save(&self, store: &Store) {
        if let Ok(json) = serde_json::to_vec(&*self.reached.lock()) {
            store.save(FILE, json);
        }
    }

    pub(crate) fn delete(store: &Store) -> std::io::Result<()> {
        let (disk, dir) = (store.host.disk(), store.log.dir());
        match disk.remove(&dir.join(FILE)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
            _ => disk.sync_dir(dir),
        }
    }

    /// The first stands.
    pub(crate) fn set_end(&self, end: ReplayEnd) {
        self.end.send_modify(|known| _ = known.get_or_insert(end));
    }

    pub(crate) async fn ended(&self) {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
    }

    /// `None` while it goes on.
    pub fn end(&self) -> Option<ReplayEnd> {
        *self.end.borrow()
    }

    pub fn status(&self) -> ReplayStatus {
        let reached = self.reached.lock();
        ReplayStatus {
            to: self.order.to.clone(),
            points: self
                .order
                .points
                .max(reached.sent_points + reached.refused_points),
            sent_points: reached.sent_points,
            refused_points: reached.refused_points,
            has_gaps: self.order.has_gaps || reached.has_gaps,
            error: self.error.lock().clone(),
        }
    }
}
