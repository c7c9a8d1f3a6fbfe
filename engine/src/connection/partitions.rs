//! Which partition a message goes to.

use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;
use sdp_storage::Stream;

/// Points without a key go to one partition this many at a time, to share a request.
const KEYLESS_RUN: u64 = 256;

/// How a topic is divided. Delivery picks each message's partition by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partitions {
    pub count: u32,
    pub hash: KeyHash,
}

impl Partitions {
    pub const ONE: Self = Self {
        count: 1,
        hash: KeyHash::Spread,
    };

    /// As delivery would pick it.
    pub fn of(self, message: &Message) -> u32 {
        let by_slot = message.slot.map(|slot| self.hash.of_slot(slot));
        let by_key = || self.hash.of_key(message.routing_key()?);
        let any = || keyless_slot(message.id.stream, message.id.first);
        by_slot.or_else(by_key).unwrap_or_else(any) % self.count.max(1)
    }
}

pub(crate) fn keyless_slot(stream: Stream, number: u64) -> u32 {
    stream.run.wrapping_add(number / KEYLESS_RUN) as u32
}
