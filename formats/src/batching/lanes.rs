//! Choosing a point's lane as it is written.

use sdp_storage::{BatchLimits, Placement, Record};

use super::{Batching, append_json, encode};
use crate::avro::Decoders;
use crate::hash::stable_hash;
use crate::json::{self, KeyFields};
use crate::point::{Content, KafkaRecord};

pub struct Placer<'a> {
    batching: &'a Batching,
    key_fields: &'a KeyFields,
    avro: &'a Decoders,
    limits: BatchLimits,
    key: Vec<u8>,
    decoded: Vec<u8>,
}

impl<'a> Placer<'a> {
    pub fn new(batching: &'a Batching, key_fields: &'a KeyFields, avro: &'a Decoders) -> Self {
        Self {
            limits: BatchLimits {
                records: batching.size,
                bytes: batching
                    .max_bytes
                    .saturating_sub(encode::framing_bytes(batching.format)),
                wait: batching.max_wait,
            },
            batching,
            key_fields,
            avro,
            key: Vec::new(),
            decoded: Vec::new(),
        }
    }

    #[inline]
    pub fn place(&mut self, record: Record<'_>) -> Placement {
        let batching = self.batching;
        if !batching.enabled || Content::of(record) == Content::Opaque {
            return Placement::Single;
        }
        let lane = match batching.lanes {
            0 | 1 => 0,
            lanes => self.key_hash(record) % u32::from(lanes),
        };
        Placement::Lane(lane as u8, self.limits)
    }

    fn key_hash(&mut self, record: Record<'_>) -> u32 {
        if let Some(key) = KafkaRecord::of(record).and_then(|kafka| kafka.key) {
            return stable_hash(key);
        }
        self.key.clear();
        self.decoded.clear();
        let point = match Content::of(record) {
            Content::Json => record.value,
            _ => {
                // One that does not decode has no key, and becomes a dead letter when it is sent.
                let _ = append_json(record, self.avro, &mut self.decoded);
                &self.decoded
            }
        };
        json::key_of(point, self.key_fields, &mut self.key);
        stable_hash(&self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::stable_hash;

    #[test]
    fn device_keys_spread_evenly_over_lanes() {
        for lanes in [2, 3, 4, 16, 64] {
            let mut counts = vec![0_u32; lanes];
            for device in 0..64_000 {
                let key = format!("{device}:{}", device * 10);
                counts[stable_hash(key.as_bytes()) as usize % lanes] += 1;
            }
            let fair = 64_000 / lanes as u32;
            assert!(
                counts.iter().all(|count| count.abs_diff(fair) < fair / 5),
                "{counts:?}"
            );
        }
    }
}
