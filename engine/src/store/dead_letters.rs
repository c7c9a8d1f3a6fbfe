//! A queue's dead letters, on a disk that may have no room for them.
//!
//! Room comes from draining the queue, which a refused point must not stop. So without room the
//! point is set aside where it lies, and becomes a dead letter once there is some.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_formats::advice;
use sdp_formats::provenance::ReadingId;
use sdp_storage::{Cursor, Log, Position, SetAside};
use tokio::sync::Notify;

use super::damage::DamageLedger;
use super::earlier_letters::EarlierLetters;
use super::letter_log::LetterLog;
use super::readings::Place;
use super::room::Room;
use super::saved::SavedState;
use super::set_aside::SetAsideLetter;
use crate::dead::Letter;
use crate::progress::Progress;
use crate::queue_name::QueueName;
use crate::report::Fault;
use crate::settings::QueueLimits;

/// Past this many, a refused point waits in the queue.
const MAX_SET_ASIDE: usize = 10_000;
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// This run's retries of letters that had yet to reach their sources' dead-letter topics.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct UncopiedRetries {
    count: u64,
    /// Their points lie before this in the queue.
    pub queue_end: Position,
}

pub(crate) struct DeadLetters {
    pub log: Arc<Log>,
    /// Wakes the copies to the dead-letter topics.
    pub added: Notify,
    name: QueueName,
    writer: LetterLog,
    queue_log: Arc<Log>,
    room: Arc<Room>,
    damage: Arc<DamageLedger>,
    saved: SavedState,
    /// It is locked after `set_aside`.
    earlier: Mutex<EarlierLetters>,
    set_aside: Mutex<VecDeque<SetAsideLetter>>,
    has_set_aside: Notify,
    uncopied_retries: Mutex<UncopiedRetries>,
}

impl DeadLetters {
    pub(super) fn open(
        name: QueueName,
        log: Arc<Log>,
        queue_log: &Arc<Log>,
        room: &Arc<Room>,
        damage: &Arc<DamageLedger>,
        saved: &SavedState,
    ) -> sdp_storage::Result<Self> {
        let found = |point| SetAsideLetter::found(queue_log, point, saved.host.unix_ms());
        Ok(Self {
            set_aside: Mutex::new(queue_log.list_set_aside()?.into_iter().map(found).collect()),
            earlier: Mutex::new(EarlierLetters::of(&log)),
            writer: LetterLog::new(log.clone(), &saved.host),
            log,
            added: Notify::new(),
            name,
            queue_log: queue_log.clone(),
            room: room.clone(),
            damage: damage.clone(),
            saved: saved.clone(),
            has_set_aside: Notify::new(),
            uncopied_retries: Mutex::default(),
        })
    }

    /// Those that are set aside count too.
    pub fn count(&self) -> u64 {
        self.writer.count() + self.set_aside.lock().len() as u64
    }

    /// Adds letters that were counted and reported when they were made. Returns once they are durable.
    pub fn add_known<'a>(
        &self,
        letters: impl Iterator<Item = Letter<'a>>,
    ) -> sdp_storage::Result<()> {
        let added = self.writer.add(letters);
        self.added.notify_waiters();
        added
    }

    /// Adds new letters, and reports them. Returns once they are durable.
    pub fn add<'a>(&self, letters: impl Iterator<Item = Letter<'a>>) -> sdp_storage::Result<()> {
        let (mut count, mut first_cause) = (0, None);
        self.add_known(letters.inspect(|letter| {
            count += 1;
            first_cause.get_or_insert_with(|| letter.cause.clone());
        }))?;
        if let Some(cause) = first_cause {
            let list = advice::admin("dead list", &[self.name.get()]);
            let message = format!("dead letter: {cause} (see {list})");
            self.report(count, &message);
        }
        Ok(())
    }

    fn report(&self, letters: u64, message: &str) {
        self.saved.report.count_dead_letters(letters);
        self.saved.report.faults.report(Fault::DeadLetter, message);
        self.saved.put_totals();
    }

    /// Once this succeeds, the queue's point at `position` may be released.
    pub fn add_refused(
        &self,
        letter: Letter<'_>,
        position: Position,
        limits: &QueueLimits,
    ) -> Result<(), String> {
        let mut set_aside = self.set_aside.lock();
        let as_set_aside = |point| SetAsideLetter {
            log: self.queue_log.clone(),
            point,
            cause: letter.cause.clone(),
            origin: Some(letter.origin.clone()),
            time_ms: letter.time_ms,
        };
        let waiting = self.queue_log.as_set_aside(position).map(as_set_aside);
        // A crash before the cursor's save has had it sent and refused again.
        if let Some(waiting) = &waiting
            && let Some(earlier) = set_aside.iter_mut().find(|it| it.point == waiting.point)
        {
            // The process that made the link may have died before its sync.
            self.queue_log
                .set_aside(position)
                .map_err(|it| it.to_string())?;
            earlier.clone_from(waiting);
            return Ok(());
        }
        let room = self.room.check_dead_min_free(limits);
        let look = || self.earlier.lock().include(&letter.origin);
        let is_known = room.and_then(|()| look().map_err(|it| it.to_string()));
        if is_known == Ok(true) {
            return Ok(());
        }
        self.room.check_dead_max_bytes(limits)?;
        let add = || self.add([letter].into_iter()).map_err(|it| it.to_string());
        let Err(obstacle) = is_known.and_then(|_| add()) else {
            return Ok(());
        };
        let has_place = set_aside.len() < MAX_SET_ASIDE;
        match waiting.filter(|_| has_place && self.queue_log.set_aside(position).is_ok()) {
            Some(waiting) => set_aside.push_back(waiting),
            None => return Err(obstacle),
        }
        let message = format!(
            "{obstacle}. A refused point is set aside on disk, and becomes a dead letter when \
             there is room"
        );
        self.report(1, &message);
        self.has_set_aside.notify_one();
        Ok(())
    }

    /// Whether an earlier run has made a letter of this very point of a source. In doubt, it has not.
    pub fn has_from_earlier_run(&self, place: (ReadingId, Place)) -> bool {
        self.earlier.lock().include_read(place).unwrap_or(false)
    }

    /// The letters that a dead-letter topic has, or that are no longer to be copied. `saved_as` is
    /// what its progress is saved as.
    pub fn copied(&self, saved_as: &str) -> Progress {
        let log = &self.log;
        // Version 0.1 saved a cursor.
        let decode = |saved: Vec<u8>| {
            Progress::decode(&saved, log).or_else(|| log.decode(&saved).map(Progress::at))
        };
        let mut progress = (self.saved.get(saved_as).and_then(decode)).unwrap_or_default();
        progress.advance(&log.cursor());
        progress
    }

    /// Call it once the queue has the points of such letters, and before the letters are released.
    pub fn note_uncopied_retry(&self) {
        let (queue_end, mut retries) = (self.queue_log.end(), self.uncopied_retries.lock());
        (retries.count, retries.queue_end) = (retries.count + 1, queue_end);
    }

    pub fn uncopied_retries(&self) -> UncopiedRetries {
        *self.uncopied_retries.lock()
    }

    pub fn has_set_aside(&self) -> bool {
        !self.set_aside.lock().is_empty()
    }

    pub fn set_aside_letters(&self) -> Vec<SetAsideLetter> {
        self.set_aside.lock().iter().cloned().collect()
    }

    /// Makes dead letters of what is set aside, as far as there is room.
    pub fn write_set_aside(&self, limits: &QueueLimits) -> Result<(), String> {
        let (mut set_aside, report) = (self.set_aside.lock(), &self.saved.report);
        while let Some(waiting) = set_aside.front().cloned() {
            let Some((records, origin)) =
                waiting.read_with_origin().map_err(|it| it.to_string())?
            else {
                self.give_up_damaged(&waiting.point)
                    .map_err(|error| report.disk_failed(&error))?;
                set_aside.pop_front();
                continue;
            };
            self.room.check_dead_min_free(limits)?;
            let mut earlier = self.earlier.lock();
            if !earlier.include(&origin).map_err(|it| it.to_string())? {
                let letters = records.iter().map(|record| Letter {
                    origin: origin.clone(),
                    ..waiting.with(record)
                });
                self.add_known(letters).map_err(|it| it.to_string())?;
                // The process that set it aside may not have saved its cursor, so it may yet be refused again.
                if waiting.origin.is_none() {
                    earlier.add(origin);
                }
            }
            set_aside.pop_front();
            let deleted = self.queue_log.delete_set_aside(&waiting.point);
            deleted.map_err(|error| report.disk_failed(&error))?;
        }
        Ok(())
    }

    /// Counts a point that was damaged while it was set aside, and keeps its bytes with other damage.
    fn give_up_damaged(&self, point: &SetAside) -> sdp_storage::Result<()> {
        let log = &self.queue_log;
        self.damage.note(log, &log.damage_to_set_aside(point)?)?;
        // Once its name is gone, no later process could count it.
        self.saved.flush();
        log.delete_set_aside(point)
    }

    /// Calls [`Self::write_set_aside`] whenever there is something for it, and never ends.
    pub async fn keep_writing_set_aside(self: Arc<Self>, limits: QueueLimits) {
        loop {
            if self.write_set_aside(&limits).is_ok() {
                self.has_set_aside.notified().await;
            }
            self.saved.host.sleep(RETRY_PERIOD).await;
        }
    }

    /// Discards them all, and returns how many there were.
    pub fn purge(&self) -> sdp_storage::Result<u64> {
        let (mut set_aside, mut purged) = (self.set_aside.lock(), 0);
        while let Some(waiting) = set_aside.front() {
            self.queue_log.delete_set_aside(&waiting.point)?;
            set_aside.pop_front();
            purged += 1;
        }
        purged += self.log.discard_before(self.log.end());
        self.release(self.log.cursor()).map(|()| purged)
    }

    /// Gives up the letters that `cursor` covers.
    pub fn release(&self, cursor: Cursor) -> sdp_storage::Result<()> {
        self.saved.put_dead_cursor(&cursor, &self.log);
        self.saved.flush();
        self.log.release(cursor)?;
        self.writer.tidy()
    }
}
