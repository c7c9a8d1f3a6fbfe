//! All of a topic's tracks: sharing out what is read, and the memory to hold it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sdp_formats::avro::Decoders;
use sdp_storage::{Batch, Cursor, Position, Records};

use super::action::{Action, Count};
use super::scans::Scans;
use super::slot::Slot;
use super::track::Track;
use crate::progress::{Point, Progress, Routing};
use crate::settings::Publisher;

/// A track takes this much more than it asked for, rather than have it read again.
const SLACK_BYTES: usize = 2 << 20;
/// After this much silence, a track is not waited for.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Tracks {
    pub routing: Routing,
    pub all: Vec<Track>,
    pub scans: Scans,
    /// Those that no configured lane leads to. They get points only from an older backlog.
    is_spare: Vec<bool>,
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
        for partition in
            (0..publisher.settings.batching.lanes).filter_map(|lane| routing.of_batch(lane, false))
        {
            is_spare[partition as usize] = false;
        }
        let cursors = progress.take_partitions(&routing).into_iter();
        Self {
            all: cursors
                .map(|done| Track::new(done, routing.count, now))
                .collect(),
            routing,
            scans: Scans::default(),
            is_spare,
            max_held_bytes: publisher.memory.held_bytes(),
            takes_only_points: publisher.settings.takes_only_points,
            fills_memory: publisher.settings.is_exactly_once,
            next_to_read: 0,
        }
    }

    pub fn flights(&self) -> usize {
        self.all.iter().map(Track::flights).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.all.iter().all(Track::is_empty)
    }

    pub fn has_read_all(&self, track: &Track) -> bool {
        self.scans.of(track).is_some_and(|scan| scan.is_at_end)
    }

    /// For each track, whether it may hold more. One that is stalled keeps what it has, so none
    /// may take more than half of what the others leave.
    fn room(&self, now: Instant) -> Vec<bool> {
        // One batch can be over the limit by itself, and must not shut the others out for that.
        let counted = |track: &Track| track.held_bytes().min(self.max_held_bytes);
        let held: usize = self.all.iter().map(counted).sum();
        let only_stalled_hold = (self.all.iter()).all(|it| it.is_empty() || is_stalled(it, now));
        let limit = self.max_held_bytes * if only_stalled_hold { 2 } else { 1 };
        let sharers = self.all.len().min(2);
        let has_room = |track: &Track| {
            let left = self.max_held_bytes.saturating_sub(held - counted(track));
            let wanted = match self.fills_memory {
                true => usize::MAX,
                false => SLACK_BYTES + 2 * track.window.bytes(),
            };
            held < limit && (track.is_empty() || track.held_bytes() < wanted.min(left / sharers))
        };
        self.all.iter().map(has_room).collect()
    }

    /// Nothing more can be read until some of what is held is answered.
    pub fn are_full(&self, now: Instant) -> bool {
        !self.all.iter().any(Track::has_waiting) && !self.room(now).contains(&true)
    }

    /// The next step of a scan that some track is waiting for.
    pub fn next_read(&mut self, now: Instant, out: &mut VecDeque<Action>) -> Option<Action> {
        let may_want = |track: &Track| {
            !track.has_waiting() && track.retry_at.is_none() && !self.has_read_all(track)
        };
        if !self.all.iter().any(may_want) {
            return None;
        }
        let mut wants = self.room(now);
        for (wants, track) in wants.iter_mut().zip(&self.all) {
            *wants &= !track.has_waiting() && track.retry_at.is_none();
        }
        for at in 0..self.all.len() {
            if wants[at] && self.all[at].scan.is_none() {
                self.scans.join_nearby(&mut self.all[at]);
                if self.all[at].scan.is_none() {
                    self.scans.find(&mut self.all, at, &wants);
                }
            }
        }
        self.scans.close_unused(&self.all, out);

        // A spare track must not run its scan ahead of those that the points are for.
        let mut paced = 0_u8;
        for (track, &is_spare) in self.all.iter().zip(&self.is_spare) {
            if let Some(scan) = track.scan.filter(|_| !is_spare && !is_stalled(track, now)) {
                paced |= 1 << scan;
            }
        }
        let count = self.all.len();
        let (at, scan) = (self.next_to_read..self.next_to_read + count).find_map(|at| {
            let (at, track) = (at % count, &self.all[at % count]);
            let scan = track
                .scan
                .filter(|_| wants[at] && !self.has_read_all(track))?;
            (!self.is_spare[at] || paced >> scan & 1 == 0).then_some((at, scan))
        })?;
        self.next_to_read = at + 1;
        let state = self.scans.get_mut(scan)?;
        let from = std::mem::take(&mut state.is_new).then(|| state.cursor.clone());
        Some(Action::Read { scan, from })
    }

    /// Gives each track on the scan its share. One without room for it leaves the scan.
    pub fn share_out(
        &mut self,
        scan: usize,
        (batch, avro): (Batch, &Decoders),
        earlier: &Progress,
        now: Instant,
    ) {
        let room = self.room(now);
        for (at, mut slot) in self.split(scan, batch, avro, earlier) {
            let track = &mut self.all[at];
            if room[at] {
                slot.before = self.scans.loaded(track);
                track.add(slot);
            } else {
                self.scans.leave(track);
            }
        }
    }

    /// The shares of the scan's tracks, without what they have had.
    fn split(
        &self,
        scan: usize,
        batch: Batch,
        avro: &Decoders,
        earlier: &Progress,
    ) -> Vec<(usize, Slot)> {
        let (routing, lane) = (&self.routing, batch.stream.lane);
        let is_singles = !self.takes_only_points && (batch.singles || routing.first_slot.is_none());
        let first = batch.positions.first().copied().unwrap_or_default();
        let (may_be_done, scratch) = (earlier.may_cover_from(first), &mut Vec::new());
        let records = (batch.first..)
            .zip(batch.records.iter())
            .zip(&batch.positions);
        let points = records.map(|((number, record), &position)| Point {
            record,
            position,
            stream: batch.stream,
            number,
            is_single: batch.singles,
        });
        let has_had = |track: &Track, point: &Point<'_>, scratch: &mut Vec<u8>| {
            track.loaded.covers_at(lane, point.position)
                || may_be_done && earlier.covers(point, scratch)
        };

        if let Some(at) = routing.of_batch(lane, batch.singles).map(|at| at as usize) {
            let (track, mut slot) = (&self.all[at], Slot::new(&batch, is_singles, avro));
            if track.scan != Some(scan) {
                return Vec::new();
            }
            if may_be_done || track.loaded.reach() >= first {
                points
                    .for_each(|it| slot.add(it.number, it.position, has_had(track, &it, scratch)));
            } else {
                drop(points);
                let places = (batch.first..).zip(&batch.positions);
                places.for_each(|(number, &position)| slot.add(number, position, false));
            }
            slot.set_records(batch.records);
            return Vec::from_iter((slot.unfinished() > 0).then_some((at, slot)));
        }
        let mut shares: Vec<Option<(Slot, Records)>> = self.all.iter().map(|_| None).collect();
        for point in points {
            let at = routing.of_point(&point, scratch) as usize;
            if self.all[at].scan == Some(scan) && !has_had(&self.all[at], &point, scratch) {
                let new = || (Slot::new(&batch, true, avro), Records::default());
                let (slot, records) = shares[at].get_or_insert_with(new);
                slot.add(point.number, point.position, false);
                records.push(point.record);
            }
        }
        let finish = |(at, share): (usize, Option<(Slot, Records)>)| {
            let (mut slot, records) = share?;
            slot.set_records(records);
            Some((at, slot))
        };
        shares.into_iter().enumerate().filter_map(finish).collect()
    }

    pub fn rewind(&mut self, at: usize, earlier: &mut Progress, out: &mut VecDeque<Action>) {
        self.scans.leave(&mut self.all[at]);
        self.all[at].rewind(earlier);
        self.scans.close_unused(&self.all, out);
    }

    pub fn discard_before(&mut self, end: Position, out: &mut VecDeque<Action>) {
        for track in &mut self.all {
            if (self.scans.of(track)).is_some_and(|scan| scan.cursor.floor() < end) {
                self.scans.leave(track);
            }
            track.discard_before(end);
        }
        self.scans.close_unused(&self.all, out);
    }

    /// `earlier`, with all that the tracks are done with.
    pub fn progress(&self, earlier: &Progress) -> Progress {
        let mut progress = earlier.clone();
        let done =
            |track: &Track| (track.done(&mut progress)).unwrap_or_else(|| self.scans.loaded(track));
        let cursors: Vec<Cursor> = self.all.iter().map(done).collect();
        progress.add_partitions(&self.routing, cursors);
        progress
    }

    /// Known only when one scan has shown every track all that there is.
    pub fn exact_count(&self, earlier: &Progress) -> Option<Count> {
        let first = self.all.first()?;
        let scan = (self.scans.of(first)).filter(|scan| scan.is_at_end && !scan.awaits_schema)?;
        let agrees =
            |track: &Track| track.scan == first.scan && track.loaded.is_within(&scan.cursor);
        let (read_to, open) = scan.cursor.count();
        let held: usize = self.all.iter().map(Track::unfinished_points).sum();
        let is_all_queued = open == 0 || !earlier.may_cover_from(scan.cursor.floor());
        (is_all_queued && self.all.iter().all(agrees))
            .then_some(Count::Exactly(read_to, open + held as u64))
    }
}

pub(super) fn is_stalled(track: &Track, now: Instant) -> bool {
    track.flights() > 0 && (track.fault.is_some() || now >= track.heard_at + STALL)
}
