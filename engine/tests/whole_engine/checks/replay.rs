//! A replay sends each point that was delivered and is retained, and says when it lacks any.

use std::collections::BTreeMap;

use sdp_engine::ReplayEnd;

use crate::plan::HOUR;
use crate::world::World;

impl World {
    /// Checks the latest replay of a queue, which has ended.
    pub fn check_replay(&self, from: usize) {
        let mut ledger = self.ledger.lock();
        let Some(record) = ledger.replays[from].take().filter(|it| !it.is_cancelled) else {
            return;
        };
        let has_short_retention = self.plan.borrow().extras[from].retain < HOUR;
        let (mut missing, mut refused, mut sure) = (Vec::new(), 0, 0);
        for &serial in &record.due {
            let point = &ledger.points[serial];
            let may_be_gone = has_short_retention
                || serial < self.census.unretained_before[from]
                || point.passages[from].is_damaged
                || point.passages[from].was_drop_undone;
            sure += usize::from(!may_be_gone);
            if record.arrivals.contains_key(&serial) {
                continue;
            }
            if record.refused.contains(&serial) {
                refused += 1;
                continue;
            }
            assert!(
                may_be_gone,
                "the replay of queue {from} skips point {serial}"
            );
            missing.push(serial);
        }
        // A replay that ended after a restart leaves no status.
        let replay = self.process.as_ref().unwrap().replays[from].as_ref();
        if let Some(replay) = replay.filter(|it| it.end() == Some(ReplayEnd::Finished)) {
            let status = replay.status();
            assert!(
                status.has_gaps || missing.is_empty(),
                "the replay of queue {from} lacks {missing:?}, and does not say so"
            );
            // The ledger cannot tell which queue these came from. They have a check of their own.
            let strays = ledger.replayed_without_delivery().count() as u64;
            assert!(
                (record.acks..=record.acks + strays).contains(&status.sent_points)
                    && status.refused_points >= refused,
                "{} points are acked and {refused} refused, and the replay says {status:?}",
                record.acks
            );
        }
        ledger.add("points that a replay must send", sure);
        ledger.add(
            "points that a replay must send or report as missing",
            record.due.len() - sure,
        );
    }

    /// Retained points are deleted oldest first, so a replay during which none is deleted lacks
    /// only a sender's first points.
    pub fn check_replay_has_no_hole(&self, from: usize) {
        let ledger = self.ledger.lock();
        let (record, mut first_sent) = (ledger.replays[from].as_ref().unwrap(), BTreeMap::new());
        for &serial in &record.due {
            let (point, passage) = (
                &ledger.points[serial],
                &ledger.points[serial].passages[from],
            );
            let has_own_fate = passage.copies > 1 || passage.is_damaged || passage.was_drop_undone;
            if has_own_fate || record.refused.contains(&serial) {
                continue;
            }
            if record.arrivals.contains_key(&serial) {
                first_sent.entry(point.sender).or_insert(serial);
            } else if let Some(first) = first_sent.get(&point.sender) {
                panic!("the replay of queue {from} has point {first}, and skips point {serial}");
            }
        }
    }

    /// A replay leaves out what was purged, dropped, moved or made a dead letter. A disk that fails
    /// may lose the note of that.
    pub fn check_only_delivered_points_are_replayed(&self, has_disk_failed: bool) {
        let ledger = self.ledger.lock();
        for serial in ledger.replayed_without_delivery() {
            let point = &ledger.points[serial];
            let was_taken_out = point.may_be_refused()
                || point
                    .passages
                    .iter()
                    .any(|it| it.dropped > 0 || it.was_moved);
            assert!(
                has_disk_failed && was_taken_out,
                "point {serial} is replayed, and was never delivered"
            );
        }
    }
}
