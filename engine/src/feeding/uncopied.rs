//! Following a queue's dead letters until they are on their sources' dead-letter topics.

use std::collections::BTreeMap;
use std::time::Duration;

use sdp_formats::provenance::ReadingId;
use sdp_storage::Position;

use crate::dead::Letter;
use crate::queue::Queue;
use crate::settings::SourceSettings;
use crate::store::Store;
use crate::walk::Walk;

/// The source reads nothing meanwhile.
const LONGEST_LOOK: Duration = Duration::from_millis(50);

/// Some letters of one reading.
#[derive(Clone, Copy)]
struct Run {
    lowest_offset: u64,
    last: Position,
}

/// New letters join only the newer run. The older one is so copied in the end, however many follow.
#[derive(Default)]
struct Runs {
    older: Option<Run>,
    newer: Option<Run>,
}

#[derive(Default)]
pub(super) struct UncopiedLetters {
    looked_to: Position,
    /// By their reading, and what their topic's progress is saved as. A point that was retried and
    /// refused again has no reading, so it may be that of any.
    runs: BTreeMap<(Option<ReadingId>, String), Runs>,
}

impl UncopiedLetters {
    /// As [`super::Feeding::first_uncopied`].
    pub fn firsts(&mut self, queue: &Queue) -> Option<Vec<(ReadingId, u64)>> {
        let (store, publisher) = (&*queue.store, queue.publisher()?);
        let sources = &publisher.screen.sources;
        if sources.iter().all(|it| it.dead_letter_topic.is_none()) {
            return Some(Vec::new());
        }
        // A retried point is only in the queue, and no longer names its reading.
        let retries = store.dead.uncopied_retries();
        if !queue.has_released(retries.queue_end)
            || store.dead.has_set_aside()
            || !self.look(store, sources)
        {
            return None;
        }
        let mut firsts = Vec::new();
        self.runs.retain(|(reading, saved_as), runs| {
            let copied_to = store.dead.copied(saved_as).cursor.floor();
            let uncopied = |run: Option<Run>| run.filter(|it| it.last >= copied_to);
            runs.older = uncopied(runs.older).or_else(|| uncopied(runs.newer.take()));
            let all = runs.older.iter().chain(&runs.newer);
            firsts.extend(all.map(|run| reading.map(|it| (it, run.lowest_offset))));
            runs.older.is_some()
        });
        // The letters that a retry has released meanwhile would pass for copied.
        if store.dead.uncopied_retries() != retries {
            return None;
        }
        firsts.into_iter().collect()
    }

    /// Returns whether it has come to the last letter.
    fn look(&mut self, store: &Store, sources: &[SourceSettings]) -> bool {
        let mut walk = Walk::unreleased_from(&store.dead.log, self.looked_to);
        let deadline = store.host.now() + LONGEST_LOOK;
        while store.host.now() < deadline {
            let letters = match walk.step_points() {
                // Letters that are damaged will never be copied. The copying reports them.
                Ok(Some(found)) => found.unwrap_or_default(),
                Ok(None) => return true,
                Err(_) => return false,
            };
            for letter in letters {
                let record = Letter::parse(letter.record).record;
                if let Some((at, read)) = SourceSettings::copying(sources, record) {
                    let saved_as = sources[at].copies_saved_as(read.topic);
                    let newer = &mut self.runs.entry((read.reading, saved_as)).or_default().newer;
                    let lowest = newer.map_or(read.offset, |it| it.lowest_offset);
                    *newer = Some(Run {
                        lowest_offset: lowest.min(read.offset),
                        last: letter.position,
                    });
                }
            }
            self.looked_to = walk.position();
        }
        false
    }
}
