//! Counting each damaged place once, however many scans and restarts come upon it.

use parking_lot::Mutex;
use sdp_formats::hash::fnv1a_64;
use sdp_storage::{Damage, Log};
use serde::{Deserialize, Serialize};

use super::saved::SavedState;
use crate::report::Fault;

const SAVED_AS: &str = "damage";
/// With more, a place that is not among these counts as known if its bytes are kept already.
const MAX_PLACES: usize = 64;

/// It is saved with the totals, so a crash that loses a count also forgets that it was made.
pub(crate) struct DamageLedger {
    saved: SavedState,
    /// Oldest first.
    counted: Mutex<Vec<Counted>>,
}

#[derive(Serialize, Deserialize)]
struct Counted {
    place: Place,
    points: u64,
}

/// Damage is known by its end, since a scan may start in the midst of it.
#[derive(Serialize, Deserialize)]
struct Place {
    file_name_hash: u64,
    end_offset: u64,
    /// It ran to the end of the file, which may have grown since.
    at_end: bool,
}

impl Place {
    fn of(damage: &Damage) -> Self {
        let file_name = damage.path.file_name().unwrap_or_default();
        Self {
            file_name_hash: fnv1a_64(file_name.as_encoded_bytes()),
            end_offset: damage.offset + damage.bytes,
            at_end: damage.at_end,
        }
    }

    /// Damage grows when the next block is damaged too.
    fn is_part_of(&self, damage: &Damage) -> bool {
        let other = Self::of(damage);
        let ends_within = (damage.offset + 1..other.end_offset).contains(&self.end_offset);
        self.file_name_hash == other.file_name_hash
            && (self.end_offset == other.end_offset || ends_within || self.at_end && other.at_end)
    }
}

impl DamageLedger {
    pub(super) fn open(saved: &SavedState) -> Self {
        let counted = saved
            .get(SAVED_AS)
            .and_then(|json| serde_json::from_slice(&json).ok());
        Self {
            saved: saved.clone(),
            counted: Mutex::new(counted.unwrap_or_default()),
        }
    }

    /// Keeps the bad bytes of the queue's log or its dead letters', and reports the loss. Returns
    /// how many lost points had not been counted before, or `None` if nothing about it is new.
    pub fn note(&self, log: &Log, damage: &Damage) -> sdp_storage::Result<Option<u64>> {
        let (mut counted, place) = (self.counted.lock(), Place::of(damage));
        let (report, is_full) = (&self.saved.report, counted.len() >= MAX_PLACES);
        let new_points = match counted.iter_mut().find(|it| it.place.is_part_of(damage)) {
            Some(known) if damage.points <= known.points => return Ok(None),
            Some(known) => {
                log.keep(damage)?;
                known.place = place;
                let more = damage.points - std::mem::replace(&mut known.points, damage.points);
                report.metrics.damaged_points.inc_by(more);
                report.note_damage_found();
                more
            }
            None => {
                if !log.keep(damage)? && is_full {
                    return Ok(None);
                }
                let points = damage.points;
                counted.push(Counted { place, points });
                counted.drain(..usize::from(is_full));
                report.count_damage(points);
                points
            }
        };
        let message = match damage.bytes {
            0 => format!("skipped {damage}; see that no other program deletes the queue's files"),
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
        Ok(Some(new_points))
    }
}
