//! The partition keys that we make up ourselves.
//!
//! On a compacted hub the partition key is the compaction key, and a sender cannot ask whether a
//! hub is compacted. So each such key is unique. The link decides where an event is stored, and the
//! key is chosen to agree with it, so that whatever routes the event again keeps a lane together.

use std::fmt::Write;

use sdp_formats::hash::KeyHash;
use sdp_formats::message::BatchId;

/// One try in `count` succeeds, so with this many for each partition the search all but never fails.
const TRIES_PER_PARTITION: u32 = 64;

/// One partition of a hub.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: u32,
    pub count: u32,
}

/// The id, and after it the first number with which the service's hash leads to `place`.
pub fn unique(id: BatchId, place: Place) -> String {
    let (mut key, count) = (format!("{id}/"), place.count.max(1));
    let stem_bytes = key.len();
    for number in 0..count.saturating_mul(TRIES_PER_PARTITION) {
        key.truncate(stem_bytes);
        let _ = write!(key, "{number}");
        let hash = KeyHash::Lookup3.of_key(key.as_bytes());
        if hash.is_some_and(|hash| hash % count == place.index) {
            break;
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use sdp_formats::hash::lookup3;

    use super::*;

    #[test]
    fn a_key_starts_with_its_id_and_hashes_to_its_partition() {
        let id = BatchId::parse(b"00000000000000ab-2:700:100").unwrap();
        for count in [1, 2, 3, 32, 1024] {
            for index in 0..count {
                let key = unique(id, Place { index, count });
                assert!(key.starts_with(&format!("{id}/")), "{key}");
                let hash = u32::from(lookup3(key.as_bytes()).unsigned_abs());
                assert_eq!(hash % count, index, "{key}");
            }
        }
    }
}
