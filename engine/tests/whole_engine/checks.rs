//! The guarantees, asserted once the queues are drained. Those about bytes, ids, resends and
//! memory are asserted as each message is sent, in `ledger` and `connection`.

use std::collections::BTreeMap;
use std::path::Path;

use sdp_engine::{Found, Letter, Walk};
use sdp_formats::point::KafkaRecord;
use sdp_storage::{Disk, Record};

use crate::ledger::{Excuses, serial_in};
use crate::plan::NAMES;
use crate::senders::IDEMPOTENT;
use crate::world::World;

/// `None` if the disk fails meanwhile.
pub fn walk<T>(mut walk: Walk, read: impl Fn(Record<'_>) -> T) -> Option<Vec<T>> {
    let mut found = Vec::new();
    while let Some(step) = walk.step().ok()? {
        if let Found::Records(records) = step {
            found.extend(records.into_iter().map(&read));
        }
    }
    Some(found)
}

impl World {
    pub fn dead_letters(&self, queue: usize) -> Vec<usize> {
        let serial = |stored: Record<'_>| {
            let record = Letter::parse(stored).record;
            let header = KafkaRecord::of(record).and_then(|it| it.headers().next()?.1);
            serial_in(header.unwrap_or(record.value))
        };
        self.queue(queue)
            .map_or_else(Vec::new, |it| walk(it.dead_letters(), serial).unwrap())
    }

    pub fn log_bytes(&self, queue: usize) -> u64 {
        let files = self
            .host
            .disk
            .list(&Path::new("/queues").join(NAMES[queue]));
        let logs = files
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.ends_with(".log"));
        logs.map(|(_, bytes)| bytes).sum()
    }

    /// What status counts is what an export would find.
    pub fn check_count(&self, at: usize) {
        if let Some(queue) = self.queue(at)
            && let Some(points) = walk(queue.points(), |_| ())
        {
            assert_eq!(
                queue.queued_points(),
                points.len() as u64,
                "queue {at} is miscounted"
            );
        }
    }

    pub fn check(&self) {
        self.count_drops();
        let dead = [0, 1].map(|queue| self.dead_letters(queue));
        for queue in 0..NAMES.len() {
            self.check_none_is_lost(queue, &dead);
            self.check_none_is_doubled(queue, &dead[queue]);
            self.check_order(queue);
        }
    }

    fn check_none_is_lost(&self, queue: usize, dead: &[Vec<usize>; 2]) {
        let ledger = self.ledger.lock();
        let places: &[usize] = if queue == 1 && ledger.excuses.moved {
            &[0, 1]
        } else {
            &[queue]
        };
        let mut points = ledger.points.iter().enumerate();
        let missing: Vec<usize> = (points.by_ref())
            .filter(|(serial, point)| {
                let is_at = |&place: &usize| {
                    point.first_arrival[place].is_some() || dead[place].contains(serial)
                };
                point.is_acknowledged[queue] && !places.iter().any(is_at)
            })
            .map(|(serial, _)| serial)
            .collect();
        // A move takes the first queue's points through the second.
        let dropped: u64 = if ledger.excuses.moved {
            ledger.dropped.iter().sum()
        } else {
            ledger.dropped[queue]
        };
        assert!(
            missing.len() as u64 <= dropped,
            "queue {queue} lost {missing:?}, and counts {dropped} drops"
        );
        assert!(
            dropped == 0 || ledger.excuses.disturbed,
            "queue {queue} dropped points with nothing wrong"
        );
        for &serial in &dead[queue] {
            let point = &ledger.points[serial];
            let is_to_blame = point.is_poison || point.was_too_large || point.may_be_unreadable;
            assert!(
                is_to_blame,
                "point {serial} is a dead letter through no fault of its own"
            );
        }
    }

    fn check_none_is_doubled(&self, queue: usize, dead: &[usize]) {
        let ledger = self.ledger.lock();
        let Excuses {
            unclean,
            moved,
            retried,
            ..
        } = ledger.excuses;
        for (serial, point) in ledger
            .points
            .iter()
            .enumerate()
            .filter(|_| !unclean && !moved)
        {
            // A restart forgets an idempotent producer, and so does a crowd once it reconnects.
            if point.sender != IDEMPOTENT {
                let letters = dead.iter().filter(|&&it| it == serial).count();
                assert!(
                    letters <= 1,
                    "point {serial} is {letters} dead letters of queue {queue}"
                );
                assert!(
                    retried || point.ids[queue] <= 1,
                    "point {serial} has several ids in queue {queue}"
                );
            }
        }
    }

    pub fn check_order(&self, queue: usize) {
        let (dead, ledger) = (self.dead_letters(queue), self.ledger.lock());
        let Excuses {
            unclean,
            overtaking,
            moved,
            retried,
            ..
        } = ledger.excuses;
        // After a crash, points whose drop was not saved come back.
        if overtaking || moved || retried || unclean && ledger.dropped[queue] > 0 {
            return;
        }
        // After a second change, a key's old and new lane can meet on one partition.
        let (relanings, has_grown) = (
            ledger.excuses.relanings,
            ledger.counts.contains_key("topics that grow"),
        );
        if relanings[queue] > 1 || has_grown && relanings != [0; 2] {
            return;
        }
        let mut latest = BTreeMap::new();
        for (serial, point) in ledger.points.iter().enumerate() {
            // A batch that was stored behind a failed one is stored again after it.
            // A dead letter's point that a crash has sent again may be taken this time.
            let is_exempt = !point.is_acknowledged[queue]
                || unclean && (point.sender == IDEMPOTENT || dead.contains(&serial));
            if let Some(arrival) = point.first_arrival[queue].filter(|_| !is_exempt) {
                let before = latest.insert(
                    (point.sender, point.key, arrival.partition),
                    (arrival.rank, serial),
                );
                assert!(
                    before < Some((arrival.rank, serial)),
                    "point {serial} overtook {before:?} in queue {queue}"
                );
            }
        }
    }
}
