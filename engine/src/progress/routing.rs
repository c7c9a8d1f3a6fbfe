//! Which partition a stored point is for.

use sdp_formats::batching::key_or_slot;
use sdp_formats::hash::KeyHash;
use sdp_formats::json::KeyFields;
use sdp_storage::{Entry, Position, Record, Stream};
use serde::{Deserialize, Serialize};

use crate::connection::keyless_slot;

pub(crate) struct Point<'a> {
    pub record: Record<'a>,
    pub position: Position,
    pub stream: Stream,
    pub number: u64,
    /// It was accepted with batching off.
    pub is_single: bool,
}

impl<'a> From<Entry<'a>> for Point<'a> {
    fn from(entry: Entry<'a>) -> Self {
        Self {
            record: entry.record,
            position: entry.position,
            stream: entry.stream,
            number: entry.number,
            is_single: entry.single,
        }
    }
}

/// All that decides a point's partition. It is saved with the partitions' cursors, which so keep
/// their meaning when the topic grows or the settings change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    pub count: u32,
    pub hash: KeyHash,
    pub key_fields: KeyFields,
    /// Lane 0's slot, or `None` with batching off.
    pub first_slot: Option<u32>,
    /// Each point without a key goes to the next partition, rather than a run of them to one.
    #[serde(default)]
    pub spreads_keyless: bool,
    /// The partitions that points without a key go round, in ascending order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoided: Vec<u32>,
}

impl Routing {
    /// The partition of a whole stored batch, unless each of its points has its own.
    pub fn of_batch(&self, lane: u8, is_single: bool) -> Option<u32> {
        let slot = self.first_slot.filter(|_| !is_single);
        let slot = slot.or((self.count == 1).then_some(0))?;
        Some(self.hash.of_slot(slot.wrapping_add(lane.into())) % self.count)
    }

    #[inline]
    pub fn of_point(&self, point: &Point<'_>, scratch: &mut Vec<u8>) -> u32 {
        self.of_batch(point.stream.lane, point.is_single)
            .or_else(|| self.of_key(point, scratch))
            .unwrap_or_else(|| self.of_keyless(point))
    }

    /// `None` if any partition will do.
    #[inline]
    pub fn of_key(&self, point: &Point<'_>, scratch: &mut Vec<u8>) -> Option<u32> {
        let (key, slot) = key_or_slot(point.record, &self.key_fields, scratch);
        let by_slot = slot.map(|slot| self.hash.of_slot(slot));
        Some(by_slot.or_else(|| self.hash.of_key(key?))? % self.count)
    }

    /// The turns of a partition that is avoided are shared among the others.
    pub fn of_keyless(&self, point: &Point<'_>) -> u32 {
        let slot = match self.spreads_keyless {
            true => point.number as u32,
            false => keyless_slot(point.stream, point.number),
        };
        let usual = slot % self.count;
        let others = self.count.saturating_sub(self.avoided.len() as u32);
        if others == 0 || !self.avoided.contains(&usual) {
            return usual;
        }
        let step_over =
            |partition: u32, &avoided: &u32| partition + u32::from(avoided <= partition);
        (self.avoided.iter()).fold(slot / self.count % others, step_over)
    }
}
