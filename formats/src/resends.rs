//! Telling a resent point from a new one. A resend has the same stream, number and bytes. The id
//! alone is no proof: a processor may make several records of one, and copy its headers to each.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;

use sdp_storage::Stream;

const PAGE_NUMBERS: usize = 64;
/// A page, its allocation, and its entries in a table and a queue that may be half empty.
const PAGE_BYTES: usize = size_of::<Page>() + 16 + 5 * size_of::<PageId>();
/// How many different records of one id are remembered. It bounds the time that a point takes.
const MAX_VARIANTS: u8 = 64;

/// Stands for a record's bytes among the few that share its id. Lakes store it, so it may not change.
pub fn checksum(key: Option<&[u8]>, value: &[u8]) -> NonZeroU32 {
    let mut hasher = crc32fast::Hasher::new();
    if let Some(key) = key {
        hasher.update(&(key.len() as u64).to_le_bytes());
        hasher.update(key);
    }
    hasher.update(value);
    NonZeroU32::new(hasher.finalize()).unwrap_or(NonZeroU32::MAX)
}

/// The checksums of consecutive numbers.
type Page = [Option<NonZeroU32>; PAGE_NUMBERS];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PageId {
    run: u64,
    lane: u8,
    index: u64,
    /// 0 for the first record that had each number, 1 for the second, and so on.
    variant: u8,
}

/// The latest points. It forgets the oldest, so a point can only seem new again.
pub struct Seen {
    pages: HashMap<PageId, Box<Page>>,
    oldest_first: VecDeque<PageId>,
    max_pages: usize,
}

impl Seen {
    /// A point takes about 6 of these bytes.
    pub fn within(max_bytes: usize) -> Self {
        Self {
            pages: HashMap::new(),
            oldest_first: VecDeque::new(),
            max_pages: (max_bytes / PAGE_BYTES).max(1),
        }
    }

    /// Returns whether it is seen for the first time.
    pub fn insert(&mut self, stream: Stream, number: u64, checksum: NonZeroU32) -> bool {
        for variant in 0..MAX_VARIANTS {
            let id = PageId {
                run: stream.run,
                lane: stream.lane,
                index: number / PAGE_NUMBERS as u64,
                variant,
            };
            let page = self.pages.entry(id).or_insert_with(|| {
                self.oldest_first.push_back(id);
                Box::new([None; PAGE_NUMBERS])
            });
            match &mut page[(number % PAGE_NUMBERS as u64) as usize] {
                Some(known) if *known == checksum => return false,
                Some(_) => {}
                free => {
                    *free = Some(checksum);
                    break;
                }
            }
        }
        if self.pages.len() > self.max_pages
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.pages.remove(&oldest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_new(seen: &mut Seen, run: u64, number: u64, value: &str) -> bool {
        let stream = Stream { run, lane: 0 };
        seen.insert(stream, number, checksum(None, value.as_bytes()))
    }

    #[test]
    fn only_the_same_id_with_the_same_bytes_is_a_resend() {
        let seen = &mut Seen::within(1 << 20);
        let records = [
            (1, 2, "a"),
            (1, 0, "a"),
            (2, 0, "a"),
            (1, 0, "b"),
            (1, 0, ""),
        ];
        for is_first_time in [true, false] {
            for (run, number, value) in records {
                assert_eq!(is_new(seen, run, number, value), is_first_time);
            }
        }
        assert_ne!(checksum(Some(b"a"), b"b"), checksum(Some(b"ab"), b""));
    }

    #[test]
    fn beyond_its_bounds_it_forgets_the_oldest_and_drops_nothing_new() {
        let seen = &mut Seen::within(10 * PAGE_BYTES);
        assert!((0..10_000).all(|number| is_new(seen, 1, number, "a")));
        assert_eq!((seen.pages.len(), seen.oldest_first.len()), (10, 10));
        assert!((9500..10_000).all(|number| !is_new(seen, 1, number, "a")));
        assert!(is_new(seen, 1, 0, "a"));

        let seen = &mut Seen::within(1 << 20);
        assert!((0..1000).all(|part| is_new(seen, 1, 0, &part.to_string())));
    }

    #[test]
    fn the_checksum_that_lakes_store_is_crc_32() {
        assert_eq!(checksum(None, b"123456789").get(), 0xcbf4_3926);
    }
}
