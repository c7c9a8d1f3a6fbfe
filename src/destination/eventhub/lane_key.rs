//! The partition key of a lane: one whose hash is the lane's slot, so that the service too would
//! put consecutive lanes on consecutive partitions, however many there are.

use parking_lot::Mutex;
use sdp_formats::hash::lookup3;

const SLOTS: usize = 0x8000;
/// A test shows that these reach every slot.
const CANDIDATES: u32 = 1_000_000;

/// The search goes on from where it stopped, so the process hashes each candidate once at most.
struct Search {
    tried: u32,
    first_by_slot: Vec<Option<u32>>,
}

static SEARCH: Mutex<Search> = Mutex::new(Search {
    tried: 0,
    first_by_slot: Vec::new(),
});

pub fn of(slot: u32) -> String {
    let slot = slot as usize % SLOTS;
    let mut search = SEARCH.lock();
    search.first_by_slot.resize(SLOTS, None);
    while search.first_by_slot[slot].is_none() && search.tried < CANDIDATES {
        let number = search.tried;
        if let Ok(its_slot) = usize::try_from(lookup3(key(number).as_bytes())) {
            search.first_by_slot[its_slot].get_or_insert(number);
        }
        search.tried += 1;
    }
    key(search.first_by_slot[slot].unwrap_or_default())
}

fn key(number: u32) -> String {
    format!("sdp-{number}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_key_that_hashes_to_it() {
        for slot in 0..SLOTS as u32 {
            assert_eq!(i64::from(lookup3(of(slot).as_bytes())), i64::from(slot));
        }
        assert_eq!(of(SLOTS as u32 + 7), of(7));
    }
}
