//! Dead letters for points that a broker refused, on a disk that may have no room for them.
//!
//! Room comes from draining the queue, which such a point must not stop. So it is set aside
//! where it lies, and becomes a dead letter once there is room.

use std::sync::Arc;
use std::time::Duration;

use sdp_storage::{Log, Position, Record, Records, SetAside};

use super::Store;
use crate::dead::Letter;
use crate::report::Fault;
use crate::settings::QueueLimits;

/// Past this many, a refused point waits in the queue.
const MAX_SET_ASIDE: usize = 10_000;
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Waiting {
    pub point: SetAside,
    /// `None` after a restart, which forgets it.
    pub refusal: Option<Refusal>,
}

/// What a letter says beside its record.
#[derive(Clone)]
pub(super) struct Refusal {
    cause: String,
    origin: String,
    time_ms: u64,
}

/// A point that is set aside, as the dead letter that it will be.
pub struct SetAsideLetter {
    log: Arc<Log>,
    point: SetAside,
    refusal: Refusal,
}

impl SetAsideLetter {
    /// Its one record. `None` if that is damaged, or has joined the dead letters meanwhile.
    pub fn read(&self) -> sdp_storage::Result<Option<Records>> {
        self.log.read_set_aside(&self.point)
    }

    pub fn with<'a>(&self, record: Record<'a>) -> Letter<'a> {
        let Refusal {
            cause,
            origin,
            time_ms,
        } = self.refusal.clone();
        Letter {
            record,
            cause,
            origin,
            time_ms,
        }
    }
}

impl Store {
    /// Once this succeeds, the point at `position` may be released.
    pub fn add_refused(
        &self,
        letter: Letter<'_>,
        position: Position,
        limits: &QueueLimits,
    ) -> Result<(), String> {
        let has_room = self.check_dead_min_free(limits).is_ok();
        if has_room && self.earlier_letters.lock().include(&letter.origin) {
            return Ok(());
        }
        self.check_dead_max_bytes(limits)?;
        let refusal = Some(Refusal {
            cause: letter.cause.clone(),
            origin: letter.origin.clone(),
            time_ms: letter.time_ms,
        });
        let add = || (self.add_dead_letters([letter].into_iter())).map_err(|it| it.to_string());
        let Err(obstacle) = self.check_dead_min_free(limits).and_then(|()| add()) else {
            return Ok(());
        };
        let mut set_aside = self.set_aside.lock();
        if set_aside.len() >= MAX_SET_ASIDE {
            return Err(obstacle);
        }
        let point = self.log.set_aside(position).map_err(|_| obstacle.clone())?;
        set_aside.retain(|earlier| earlier.point != point);
        set_aside.push_back(Waiting { point, refusal });
        self.report.count_dead_letters(1);
        let report = format!(
            "{obstacle}. A refused point is set aside, and becomes a dead letter when there is room"
        );
        self.report.faults.report(Fault::DeadLetter, &report);
        self.has_set_aside.notify_one();
        Ok(())
    }

    pub fn set_aside_letters(&self) -> Vec<SetAsideLetter> {
        self.set_aside
            .lock()
            .iter()
            .map(|it| self.letter_of(it))
            .collect()
    }

    fn letter_of(&self, waiting: &Waiting) -> SetAsideLetter {
        let forgotten = || Refusal {
            cause: "the broker refused it while the disk was full".into(),
            origin: "the queue".into(),
            time_ms: self.host.unix_ms(),
        };
        SetAsideLetter {
            log: self.log.clone(),
            point: waiting.point,
            refusal: waiting.refusal.clone().unwrap_or_else(forgotten),
        }
    }

    /// Makes dead letters of what is set aside, as far as there is room.
    pub fn take_up_set_aside(&self, limits: &QueueLimits) -> Result<(), String> {
        let mut set_aside = self.set_aside.lock();
        while let Some(letter) = set_aside.front().map(|it| self.letter_of(it)) {
            let (point, records) = (&letter.point, letter.read().map_err(|it| it.to_string())?);
            let path = self.log.path_of_set_aside(point);
            let Some(record) = records.as_ref().and_then(|it| it.iter().next()) else {
                self.report.count_damage(1);
                let report = format!(
                    "a refused point in {} is damaged; check the disk",
                    path.display()
                );
                self.report.faults.report(Fault::Damage, &report);
                set_aside.pop_front();
                continue;
            };
            self.check_dead_min_free(limits)?;
            // It was counted when it was set aside.
            (self.dead.add([letter.with(record)].into_iter())).map_err(|it| it.to_string())?;
            let deleted = self.log.delete_set_aside(point);
            set_aside.pop_front();
            deleted.map_err(|error| self.report.disk_failed(&error))?;
        }
        Ok(())
    }

    /// Returns how many there were.
    pub fn purge_set_aside(&self) -> sdp_storage::Result<u64> {
        let (mut set_aside, mut purged) = (self.set_aside.lock(), 0);
        while let Some(waiting) = set_aside.front() {
            self.log.delete_set_aside(&waiting.point)?;
            set_aside.pop_front();
            purged += 1;
        }
        Ok(purged)
    }

    /// Runs for ever.
    pub async fn tend_set_aside(self: Arc<Self>, limits: QueueLimits) {
        loop {
            if self.take_up_set_aside(&limits).is_ok() {
                self.has_set_aside.notified().await;
            }
            self.host.sleep(RETRY_PERIOD).await;
        }
    }
}
