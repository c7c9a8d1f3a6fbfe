//! Which tracks each pass over one part of the feed serves.
//!
//! As a rule one scan serves them all. A track that cannot take what comes leaves its scan and
//! keeps its place; when it wants more, another scan starts there. Scans that meet become one.

use std::collections::VecDeque;

use sdp_storage::{Cursor, Position};

use super::action::{Action, ScanId};
use super::track::Track;
use crate::progress::Part;

const MAX_SCANS: usize = 3;

pub(super) struct Scan {
    /// Covers all that it has handed out.
    pub cursor: Cursor,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The driver has yet to open it.
    New,
    Reading,
    /// It has read all that is sealed.
    AtEnd,
    /// It has read all that can be sent until a schema comes.
    AwaitingSchema,
}

pub(super) struct Scans {
    part: Part,
    /// Where the part ends, unless it goes on with the feed.
    end: Option<Position>,
    scans: [Option<Scan>; MAX_SCANS],
}

impl Scans {
    pub fn new(part: Part, end: Option<Position>) -> Self {
        let scans = Default::default();
        Self { part, end, scans }
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Scan> {
        self.scans[index].as_mut()
    }

    pub fn index_of(&self, track: &Track) -> Option<usize> {
        track.held(self.part).scan
    }

    pub fn of(&self, track: &Track) -> Option<&Scan> {
        self.scans[self.index_of(track)?].as_ref()
    }

    pub fn has_read_all(&self, track: &Track) -> bool {
        (self.of(track)).is_some_and(|it| matches!(it.stage, Stage::AtEnd | Stage::AwaitingSchema))
    }

    pub fn more_is_sealed(&mut self) {
        for scan in self.scans.iter_mut().flatten() {
            if scan.stage == Stage::AwaitingSchema
                || scan.stage == Stage::AtEnd && self.end.is_none()
            {
                scan.stage = Stage::Reading;
            }
        }
    }

    /// Covers what the track holds or is done with.
    pub fn loaded(&self, track: &Track) -> Cursor {
        let loaded = &track.held(self.part).loaded;
        match self.of(track) {
            Some(scan) => loaded.union(&scan.cursor),
            None => loaded.clone(),
        }
    }

    pub fn leave(&self, track: &mut Track) {
        let loaded = self.loaded(track);
        let held = track.held_mut(self.part);
        (held.loaded, held.scan) = (loaded, None);
    }

    /// The scans that have handed out nothing which this track, now on none, lacks.
    fn not_ahead_of<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = (usize, &'a Scan)> {
        let scans = self.scans.iter().enumerate();
        let scans = scans.filter_map(|(index, scan)| Some((index, scan.as_ref()?)));
        scans.filter(|(_, scan)| scan.cursor.is_within(&track.held(self.part).loaded))
    }

    /// Puts a track that wants points on a scan. The first choice is one that is in the track's own
    /// file. Next comes a new one, if need be in place of one whose tracks want nothing. The last
    /// is one that is further behind.
    pub fn join(&mut self, tracks: &mut [Track], at: usize, wants_points: &[bool]) {
        let file = tracks[at].held(self.part).loaded.floor().file;
        let nearby =
            (self.not_ahead_of(&tracks[at])).find(|(_, it)| it.cursor.count().0.file >= file);
        let is_wanted = |index| {
            let mut tracks = tracks.iter().zip(wants_points);
            tracks.any(|(track, &wants)| wants && self.index_of(track) == Some(index))
        };
        let free = (0..MAX_SCANS).find(|&index| self.scans[index].is_none());
        let spare = free.or_else(|| (0..MAX_SCANS).find(|&index| !is_wanted(index)));
        let chosen = match (nearby.map(|(index, _)| index), spare) {
            (Some(index), _) => Some(index),
            (None, Some(index)) => {
                self.clear(index, tracks);
                // The union leaves out the cursor's count of points, which is not this scan's.
                let cursor = tracks[at].held(self.part).loaded.union(&Cursor::default());
                let stage = Stage::New;
                self.scans[index] = Some(Scan { cursor, stage });
                Some(index)
            }
            (None, None) => (self.not_ahead_of(&tracks[at]))
                .max_by_key(|(_, scan)| scan.cursor.floor())
                .map(|(index, _)| index),
        };
        tracks[at].held_mut(self.part).scan = chosen;
    }

    pub fn read(&mut self, index: usize, actions: &mut VecDeque<Action>) {
        let (part, end) = (self.part, self.end);
        let id = ScanId { part, index };
        if let Some(scan) = self.get_mut(index).filter(|it| it.stage == Stage::New) {
            scan.stage = Stage::Reading;
            let from = scan.cursor.clone();
            actions.push_back(Action::OpenScan {
                scan: id,
                from,
                end,
            });
        }
        actions.push_back(Action::Read(id));
    }

    /// Gathers on a scan that has reached the end every track that has come as far.
    pub fn merge_into(&self, index: usize, tracks: &mut [Track]) {
        let Some(Scan { cursor, .. }) = &self.scans[index] else {
            return;
        };
        for track in tracks {
            let is_elsewhere = self.index_of(track) != Some(index) && track.retry_at.is_none();
            if is_elsewhere && cursor.is_within(&self.loaded(track)) {
                self.leave(track);
                track.held_mut(self.part).scan = Some(index);
            }
        }
    }

    /// Takes every track off the scan.
    pub fn clear(&self, index: usize, tracks: &mut [Track]) {
        let on_it = (tracks.iter_mut()).filter(|track| self.index_of(track) == Some(index));
        on_it.for_each(|track| self.leave(track));
    }

    pub fn close_unused(&mut self, tracks: &[Track], actions: &mut VecDeque<Action>) {
        let part = self.part;
        for (index, scan) in self.scans.iter_mut().enumerate() {
            if scan.is_some() && !tracks.iter().any(|it| it.held(part).scan == Some(index)) {
                *scan = None;
                actions.push_back(Action::CloseScan(ScanId { part, index }));
            }
        }
    }
}
