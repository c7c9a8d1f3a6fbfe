//! Counting each damaged place once, however many scans and restarts come upon it.

use std::ops::Range;

use parking_lot::Mutex;
use sdp_formats::hash::fnv1a_64;
use sdp_storage::{Damage, Log};
use serde::{Deserialize, Serialize};

use super::checkpoints::Checkpoints;
use super::saved::SavedState;
use crate::report::Fault;

const SAVED_AS: &str = "damage";
/// With more, a place that is not among these counts as known if its bytes are kept already.
const MAX_PLACES: usize = 64;

/// It is saved with the totals, so a crash that loses a count also forgets that it was made.
pub(crate) struct DamageLedger {
    saved: SavedState,
    checkpoints: Checkpoints,
    /// Oldest first.
    counted: Mutex<Vec<Place>>,
}

/// What one scan saw. Another may see more or less of the same damage, since it may start in the
/// midst of it, or after the next block was damaged too.
#[derive(Serialize, Deserialize)]
struct Place {
    file_name_hash: u64,
    bytes: Range<u64>,
    records: Range<u64>,
    /// It ran to the end of the file, which may have grown since.
    at_end: bool,
}

impl Place {
    fn of(damage: &Damage) -> Self {
        let file_name = damage.path.file_name().unwrap_or_default();
        Self {
            file_name_hash: fnv1a_64(file_name.as_encoded_bytes()),
            bytes: damage.offset..damage.offset + damage.bytes,
            records: damage.first_index..damage.first_index + damage.points,
            at_end: damage.at_end,
        }
    }

    fn meets(&self, other: &Self) -> bool {
        let (own, its) = (&self.bytes, &other.bytes);
        let overlaps = own.start < its.end && its.start < own.end;
        self.file_name_hash == other.file_name_hash
            && (overlaps || own.end == its.end || self.at_end && other.at_end)
    }

    /// How many of its records none of `known` has.
    fn records_beyond(&self, known: &[Self]) -> u64 {
        let of_its_file = known
            .iter()
            .filter(|it| it.file_name_hash == self.file_name_hash);
        let mut ranges: Vec<_> = of_its_file.map(|it| &it.records).collect();
        ranges.sort_by_key(|it| it.start);
        let (mut next, mut count) = (self.records.start, 0);
        for range in ranges {
            count += range.start.min(self.records.end).saturating_sub(next);
            next = next.max(range.end);
        }
        count + self.records.end.saturating_sub(next)
    }
}

impl DamageLedger {
    pub(super) fn open(saved: &SavedState, checkpoints: &Checkpoints) -> Self {
        let counted = saved
            .get(SAVED_AS)
            .and_then(|json| serde_json::from_slice(&json).ok());
        Self {
            saved: saved.clone(),
            checkpoints: checkpoints.clone(),
            counted: Mutex::new(counted.unwrap_or_default()),
        }
    }

    /// Keeps the bad bytes of the queue's log or its dead letters', and reports the loss. Returns
    /// whether anything about it is new.
    pub fn note(&self, log: &Log, damage: &Damage) -> sdp_storage::Result<bool> {
        let (mut counted, place) = (self.counted.lock(), Place::of(damage));
        let (report, is_full) = (&self.saved.report, counted.len() >= MAX_PLACES);
        let new_points = place.records_beyond(&counted);
        if counted.iter().any(|it| it.meets(&place)) {
            if new_points == 0 {
                return Ok(false);
            }
            log.keep(damage)?;
            report.metrics.damaged_points.inc_by(new_points);
            report.note_damage_found();
        } else {
            if !log.keep(damage)? && is_full {
                return Ok(false);
            }
            report.count_damage(new_points);
        }
        // Only the first scan to come upon it gets here, and that need not be delivery's.
        self.checkpoints.note_damage(log, damage);
        counted.push(place);
        counted.drain(..usize::from(is_full));
        let message = match damage.bytes {
            0 => format!("skipped {damage}; check that no other program deletes the queue's files"),
            _ => format!(
                "skipped damage in {damage}; the bytes are kept in {}; check the disk",
                log.dir().join("damaged").display()
            ),
        };
        report.faults.report(Fault::Damage, &message);
        // The totals go first, so that no save knows the place without its count.
        self.saved.put_totals();
        if let Ok(json) = serde_json::to_vec(&*counted) {
            self.saved.put(SAVED_AS, json);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record takes ten bytes.
    fn place(records: Range<u64>) -> Place {
        Place {
            file_name_hash: 1,
            bytes: records.start * 10..records.end * 10,
            records,
            at_end: false,
        }
    }

    #[test]
    fn each_record_counts_once_however_the_scans_have_seen_the_damage() {
        let known = [place(8..10), place(2..5), place(3..4)];
        for (records, is_known, new) in [
            (2..3, true, 0),
            (4..5, true, 0),
            (4..7, true, 2),
            (5..8, false, 3),
            (0..12, true, 7),
            (11..12, false, 1),
        ] {
            let seen = place(records.clone());
            let meets = known.iter().any(|it| it.meets(&seen));
            let found = (meets, seen.records_beyond(&known));
            assert_eq!(found, (is_known, new), "{records:?}");
        }
    }
}
