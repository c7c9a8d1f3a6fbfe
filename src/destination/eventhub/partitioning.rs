//! Which partition a message goes to.
//!
//! A transfer goes to one partition, under one partition key at most. So a lane has a partition
//! key, while messages with keys of their own are grouped by the partition that the service
//! would have picked, as Microsoft's buffered producers do. Order never depends on our hash
//! being the service's: only the spread does.

use std::collections::HashMap;
use std::sync::Arc;

use sdp_formats::hash::lookup3 as hash;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The service picks a partition for each transfer.
    Any,
    Key(Arc<str>),
    Partition(Arc<str>),
}

impl Route {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Key(key) => Some(key),
            Self::Any | Self::Partition(_) => None,
        }
    }
}

pub fn route_of(key: &[u8], partitions: &[Arc<str>]) -> Result<Route, String> {
    usize::from(hash(key).unsigned_abs())
        .checked_rem(partitions.len())
        .and_then(|index| partitions.get(index))
        .map(|id| Route::Partition(id.clone()))
        .ok_or_else(|| "the event hub lists no partitions".into())
}

/// Partition keys whose hashes are the lanes' slots, so that consecutive lanes take consecutive
/// partitions however many there are.
#[derive(Default)]
pub struct LaneKeys(HashMap<u32, Arc<str>>);

impl LaneKeys {
    pub fn of(&mut self, slot: u32) -> Arc<str> {
        let search = || {
            let wanted = (slot & 0x7fff) as i16;
            // About 65,000 tries. A test shows that every slot has a key.
            let key = candidate_keys().find(|key| hash(key.as_bytes()) == wanted);
            key.unwrap_or_default().into()
        };
        self.0.entry(slot).or_insert_with(search).clone()
    }
}

fn candidate_keys() -> impl Iterator<Item = String> {
    (0..1_000_000).map(|number| format!("sdp-{number}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// The figures come from `generate_hash_code` in azure-eventhub 5.15.1 for Python.
    #[test]
    fn keys_hash_as_in_microsofts_clients() {
        for (key, expected) in [
            ("7", -15263),
            ("12:3456", 12377),
            ("abcdefghijkl", -2373),
            ("abcdefghijklm", -31855),
            ("xxxxxxxxxxxxxxxxxxxxxxxx", -20573),
            ("device-0001:object-000002", 23495),
        ] {
            assert_eq!(hash(key.as_bytes()), expected, "{key}");
        }
    }

    #[test]
    fn every_slot_has_a_key() {
        let hashes = candidate_keys().map(|key| hash(key.as_bytes()));
        let reached: HashSet<_> = hashes.filter(|hash| *hash >= 0).collect();
        assert_eq!(reached.len(), 0x8000);
    }

    #[test]
    fn consecutive_lanes_take_consecutive_partitions() {
        let partitions: Vec<Arc<str>> = ["0", "1", "2"].map(Arc::from).into();
        let mut keys = LaneKeys::default();
        for slot in 7..10 {
            let route = route_of(keys.of(slot).as_bytes(), &partitions);
            let expected = Route::Partition((slot % 3).to_string().into());
            assert_eq!(route, Ok(expected));
        }
    }

    #[test]
    fn a_hub_without_partitions_is_an_error() {
        assert!(route_of(b"key", &[]).is_err());
    }
}
