//! All of a topic's tracks: reading for them, and sharing out the memory to hold what is read.

use std::collections::VecDeque;
use std::time::Instant;

use sdp_storage::{Cursor, Position};

use super::action::{Action, Count, ScanId};
use super::held::Held;
use super::held_batch::ReadBatch;
use super::scans::{Scans, Stage};
use super::sharing::Sharing;
use super::track::Track;
use crate::progress::{Part, Progress, Routing};
use crate::settings::Publisher;

/// A track takes this much more than it asked for, rather than have it read again.
const SLACK_BYTES: usize = 2 << 20;

pub(super) struct Tracks {
    pub routing: Routing,
    pub all: Vec<Track>,
    /// One for each [`Part`].
    scans: [Scans; 2],
    has_backlog: bool,
    /// For each track, whether no configured lane leads to it. Only older points can be for it.
    is_spare: Vec<bool>,
    /// For each track, the furthest point without a key that any scan has found for it.
    last_keyless: Vec<Option<Position>>,
    max_held_bytes: usize,
    /// Then even points that were accepted with batching off go in batches.
    takes_only_points: bool,
    /// A transaction has no window, and is the cheaper the larger it is.
    fills_memory: bool,
    next_to_read: usize,
}

impl Tracks {
    /// Takes over what `progress` knows of this routing's partitions.
    pub fn new(
        routing: Routing,
        publisher: &Publisher,
        progress: &mut Progress,
        now: Instant,
    ) -> Self {
        let mut is_spare = vec![routing.first_slot.is_some(); routing.count as usize];
        let lanes = 0..publisher.settings.batching.lanes;
        for partition in lanes.filter_map(|lane| routing.of_batch(lane, false)) {
            is_spare[partition as usize] = false;
        }
        let split = progress.split();
        let live = progress.of_part_mut(Part::Live).take_partitions(&routing);
        let backlog = split.map(|_| progress.take_partitions(&routing));
        let mut backlog = backlog.into_iter().flatten().map(Held::after);
        let new_track = |live| {
            let backlog = backlog.next().unwrap_or_default();
            Track::new(Held::after(live), backlog, routing.count, now)
        };
        Self {
            all: live.into_iter().map(new_track).collect(),
            last_keyless: vec![None; routing.count as usize],
            routing,
            scans: [
                Scans::new(Part::Live, None),
                Scans::new(Part::Backlog, split),
            ],
            has_backlog: split.is_some(),
            is_spare,
            max_held_bytes: publisher.memory.held_bytes(),
            takes_only_points: publisher.settings.takes_only_points,
            fills_memory: publisher.settings.is_exactly_once,
            next_to_read: 0,
        }
    }

    /// Keeps what earlier tracks have learnt of the same partitions.
    pub fn inherit(&mut self, earlier: Self) {
        if earlier.routing.count == self.routing.count {
            (self.all.iter_mut().zip(earlier.all)).for_each(|(new, old)| new.inherit(old));
        }
    }

    /// Whether the feed is split, so that each track has two parts to send.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub fn parts(&self) -> &'static [Part] {
        &Part::BOTH[..1 + usize::from(self.has_backlog)]
    }

    fn scans(&self, part: Part) -> &Scans {
        &self.scans[part as usize]
    }

    /// Whether a point without a key is for this track, and may not be done with.
    pub fn may_owe_keyless(&self, at: usize, earlier: &Progress) -> bool {
        self.last_keyless[at].is_some_and(|last| last >= earlier.cursor.floor())
    }

    pub fn hold_nothing(&self) -> bool {
        self.all.iter().all(Track::is_empty)
    }

    pub fn hold_nothing_of(&self, part: Part) -> bool {
        self.all.iter().all(|track| track.held(part).is_empty())
    }

    pub fn has_read_all(&self, track: &Track) -> bool {
        (self.parts().iter()).all(|&part| self.has_read_all_of(track, part))
    }

    pub fn has_read_all_of(&self, track: &Track, part: Part) -> bool {
        self.scans(part).has_read_all(track)
    }

    /// Covers what the track holds or is done with.
    pub fn loaded(&self, track: &Track, part: Part) -> Cursor {
        self.scans(part).loaded(track)
    }

    /// For each track, whether it may hold more of `part`. One that is stalled keeps what it has,
    /// so none may take more than half of what the others leave.
    fn room(&self, part: Part, now: Instant) -> Vec<bool> {
        // With two parts, a third of the memory pays for the second part's scans.
        let max_bytes = self.max_held_bytes / if self.has_backlog { 3 } else { 1 };
        // One batch can be over the limit by itself, and must not shut the others out for that.
        let counted = |track: &Track| track.held(part).bytes().min(max_bytes);
        let total: usize = self.all.iter().map(counted).sum();
        let only_stalled_hold =
            (self.all.iter()).all(|it| it.held(part).is_empty() || it.is_stalled(now));
        let limit = max_bytes * if only_stalled_hold { 2 } else { 1 };
        let sharers = self.all.len().min(2);
        let has_room = |track: &Track| {
            let (held, left) = (
                track.held(part),
                max_bytes.saturating_sub(total - counted(track)),
            );
            // What is handed over has left the window, and may be any multiple of it.
            let wanted = match self.fills_memory || track.handed_over_at.is_some() {
                true => usize::MAX,
                false => SLACK_BYTES + 2 * track.window.bytes(),
            };
            total < limit && (held.is_empty() || held.bytes() < wanted.min(left / sharers))
        };
        self.all.iter().map(has_room).collect()
    }

    /// Whether some part can be read no further until what is held is answered.
    pub fn are_full(&self, now: Instant) -> bool {
        (self.parts().iter()).any(|&part| !self.room(part, now).contains(&true))
    }

    /// Takes the next step of a scan that some track is waiting for, if there is one.
    pub fn read_more(&mut self, part: Part, now: Instant, actions: &mut VecDeque<Action>) {
        let is_ready = |track: &Track| !track.held(part).has_waiting() && track.retry_at.is_none();
        if !(self.all.iter()).any(|it| is_ready(it) && !self.scans(part).has_read_all(it)) {
            return;
        }
        let mut wants = self.room(part, now);
        for (wants, track) in wants.iter_mut().zip(&self.all) {
            *wants &= is_ready(track);
        }
        let (scans, count) = (&mut self.scans[part as usize], self.all.len());
        for at in 0..count {
            if wants[at] && scans.index_of(&self.all[at]).is_none() {
                scans.join(&mut self.all, at, &wants);
            }
        }
        scans.close_unused(&self.all, actions);

        // A spare track must not run its scan ahead of the tracks that the points are for.
        let tracks = self.all.iter().zip(&self.is_spare);
        let paced: Vec<usize> = tracks
            .filter(|(track, is_spare)| !**is_spare && !track.is_stalled(now))
            .filter_map(|(track, _)| scans.index_of(track))
            .collect();
        let mut in_rotation = (self.next_to_read..self.next_to_read + count).map(|at| at % count);
        let next = in_rotation.find_map(|at| {
            let track = &self.all[at];
            let index =
                (scans.index_of(track)).filter(|_| wants[at] && !scans.has_read_all(track))?;
            (!self.is_spare[at] || !paced.contains(&index)).then_some((at, index))
        });
        if let Some((at, index)) = next {
            self.next_to_read = at + 1;
            scans.read(index, actions);
        }
    }

    /// Gives each track on the scan its share. One without room for it leaves the scan.
    pub fn share_out(&mut self, scan: ScanId, read: ReadBatch, earlier: &Progress, now: Instant) {
        let room = self.room(scan.part, now);
        let mut sharing = Sharing {
            routing: &self.routing,
            tracks: &self.all,
            scan,
            earlier: earlier.of_part(scan.part),
            takes_only_points: self.takes_only_points,
            last_keyless: &mut self.last_keyless,
        };
        for (at, mut batch) in sharing.divide(read) {
            let (scans, track) = (&self.scans[scan.part as usize], &mut self.all[at]);
            if room[at] {
                batch.before = scans.loaded(track);
                track.held_mut(scan.part).add(batch);
            } else {
                scans.leave(track);
            }
        }
    }

    pub fn more_is_sealed(&mut self) {
        self.scans.iter_mut().for_each(Scans::more_is_sealed);
    }

    pub fn advance_scan(&mut self, id: ScanId, cursor: Cursor, actions: &mut VecDeque<Action>) {
        let scans = &mut self.scans[id.part as usize];
        if let Some(scan) = scans.get_mut(id.index) {
            (scan.cursor, scan.stage) = (cursor, Stage::Reading);
        }
        scans.close_unused(&self.all, actions);
    }

    pub fn end_scan(&mut self, id: ScanId, cursor: Cursor, actions: &mut VecDeque<Action>) {
        let scans = &mut self.scans[id.part as usize];
        if let Some(scan) = scans.get_mut(id.index) {
            (scan.cursor, scan.stage) = (cursor, Stage::AtEnd);
        }
        scans.merge_into(id.index, &mut self.all);
        scans.close_unused(&self.all, actions);
    }

    pub fn pause_scan(&mut self, id: ScanId) {
        if let Some(scan) = self.scans[id.part as usize].get_mut(id.index) {
            scan.stage = Stage::AwaitingSchema;
        }
    }

    pub fn abandon_scan(&mut self, id: ScanId, actions: &mut VecDeque<Action>) {
        let scans = &mut self.scans[id.part as usize];
        scans.clear(id.index, &mut self.all);
        scans.close_unused(&self.all, actions);
    }

    pub fn close_scans(&mut self, actions: &mut VecDeque<Action>) {
        (0..self.all.len()).for_each(|at| self.leave_scans(at, actions));
    }

    fn leave_scans(&mut self, at: usize, actions: &mut VecDeque<Action>) {
        for scans in &mut self.scans {
            scans.leave(&mut self.all[at]);
            scans.close_unused(&self.all, actions);
        }
    }

    /// Has a track forget all that it holds or has in flight.
    pub fn rewind(&mut self, at: usize, earlier: &mut Progress, actions: &mut VecDeque<Action>) {
        self.leave_scans(at, actions);
        self.all[at].rewind(earlier);
    }

    /// Has a track forget all that it can without the risk of a resend. Returns whether it must
    /// read any of that again.
    pub fn drop_unsent(
        &mut self,
        at: usize,
        earlier: &mut Progress,
        actions: &mut VecDeque<Action>,
    ) -> bool {
        self.leave_scans(at, actions);
        let track = &mut self.all[at];
        if track.is_under_way() {
            return Part::BOTH
                .map(|part| track.held_mut(part).drop_unsent())
                .contains(&true);
        }
        let held_any = !track.is_empty();
        track.rewind(earlier);
        held_any
    }

    /// Follows a jump of the cursor of `earlier`, over points that the tracks need not send.
    pub fn skip_done(&mut self, earlier: &Progress, actions: &mut VecDeque<Action>) {
        self.has_backlog = earlier.split().is_some();
        for part in Part::BOTH {
            let scans = &mut self.scans[part as usize];
            let is_over = part == Part::Backlog && !self.has_backlog;
            for track in &mut self.all {
                let is_behind =
                    (scans.of(track)).is_some_and(|it| it.cursor.floor() < earlier.cursor.floor());
                if is_behind || is_over {
                    scans.leave(track);
                }
                track.held_mut(part).skip(&earlier.cursor);
            }
            scans.close_unused(&self.all, actions);
        }
    }

    /// `earlier`, with all that the tracks are done with.
    pub fn progress(&self, earlier: &Progress) -> Progress {
        let mut progress = earlier.clone();
        // The live part comes first, since it merges with the rest once the backlog is done.
        for &part in self.parts() {
            let of_part = progress.of_part_mut(part);
            let done = |track: &Track| {
                (track.held(part).done(of_part)).unwrap_or_else(|| self.loaded(track, part))
            };
            let cursors = self.all.iter().map(done).collect();
            of_part.add_partitions(&self.routing, cursors);
        }
        progress
    }

    /// This is known only when one scan has shown every track all that there is.
    pub fn exact_count(&self, earlier: &Progress) -> Option<Count> {
        let (scans, first) = (self.scans(Part::Live), self.all.first()?);
        let scan = scans.of(first).filter(|scan| scan.stage == Stage::AtEnd)?;
        let agrees = |track: &Track| {
            scans.index_of(track) == scans.index_of(first)
                && track.held(Part::Live).loaded.is_within(&scan.cursor)
        };
        let (read_to, unsealed) = scan.cursor.count();
        let held = self
            .all
            .iter()
            .map(|it| it.held(Part::Live).unfinished_points());
        let held = unsealed + held.sum::<usize>() as u64;
        let are_unsealed_queued = unsealed == 0 || !earlier.may_cover_from(scan.cursor.floor());
        (!self.has_backlog && are_unsealed_queued && self.all.iter().all(agrees))
            .then_some(Count::Exactly { read_to, held })
    }
}
