//! How much a queue holds.

use std::iter::Sum;
use std::path::Path;
use std::sync::Arc;

use sdp_formats::text::counted;
use sdp_storage::{Disk, Log, Retained};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub points: u64,
    pub dead_points: u64,
    pub retained_bytes: u64,
}

impl Contents {
    /// By the files in a queue's folder alone, so after a crash it may count delivered points too.
    /// What cannot be read counts as nothing.
    pub fn on_disk(disk: &Arc<dyn Disk>, dir: &Path) -> Self {
        let open = |dir: &Path| Log::open(disk.clone(), dir, None).ok();
        let points = |log: &Option<Arc<Log>>| log.as_ref().map_or(0, |it| it.usage().queued_points);
        let log = open(dir);
        let set_aside = log.as_ref().and_then(|it| it.list_set_aside().ok());
        let retained = Retained::open(disk.clone(), dir, Box::new(|| 0));
        Self {
            points: points(&log),
            dead_points: points(&open(&dir.join("dead")))
                + set_aside.map_or(0, |it| it.len() as u64),
            retained_bytes: retained.map_or(0, |it| it.bytes()),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A phrase for each kind of thing that it has.
    pub fn phrases(&self) -> Vec<String> {
        let all = [
            (self.points, counted(self.points, "undelivered point")),
            (self.dead_points, counted(self.dead_points, "dead letter")),
            (self.retained_bytes, "retained points".to_owned()),
        ];
        Vec::from_iter(all.into_iter().filter(|it| it.0 > 0).map(|it| it.1))
    }
}

impl Sum for Contents {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            points: sum.points + it.points,
            dead_points: sum.dead_points + it.dead_points,
            retained_bytes: sum.retained_bytes + it.retained_bytes,
        })
    }
}
