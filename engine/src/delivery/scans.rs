//! Which tracks each pass over the log feeds.
//!
//! As a rule one scan feeds them all. A track that cannot take what comes leaves its scan and
//! keeps its place; when it wants more, another scan starts there. Scans that meet become one.

use std::collections::VecDeque;

use sdp_storage::Cursor;

use super::action::Action;
use super::track::Track;

const MAX_SCANS: usize = 3;

pub(super) struct Scan {
    /// Covers all that it has handed out.
    pub cursor: Cursor,
    /// It has read all that is sealed, or all that can be sent until a schema comes.
    pub is_at_end: bool,
    /// The latter: more points are queued beyond its cursor.
    pub awaits_schema: bool,
    /// Its reader is yet to be made.
    pub is_new: bool,
}

#[derive(Default)]
pub(super) struct Scans([Option<Scan>; MAX_SCANS]);

impl Scans {
    pub fn get(&self, scan: usize) -> Option<&Scan> {
        self.0[scan].as_ref()
    }

    pub fn get_mut(&mut self, scan: usize) -> Option<&mut Scan> {
        self.0[scan].as_mut()
    }

    pub fn of(&self, track: &Track) -> Option<&Scan> {
        self.get(track.scan?)
    }

    pub fn more_is_sealed(&mut self) {
        for scan in self.0.iter_mut().flatten() {
            scan.is_at_end = false;
        }
    }

    /// Covers what the track holds or is done with.
    pub fn loaded(&self, track: &Track) -> Cursor {
        match self.of(track) {
            Some(scan) => track.loaded.union(&scan.cursor),
            None => track.loaded.clone(),
        }
    }

    pub fn leave(&self, track: &mut Track) {
        (track.loaded, track.scan) = (self.loaded(track), None);
    }

    /// The scans that have handed out nothing which this track, now on none, lacks.
    fn fit_for<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = (usize, &'a Scan)> {
        let scans = self.0.iter().enumerate();
        let scans = scans.filter_map(|(at, scan)| Some((at, scan.as_ref()?)));
        scans.filter(|(_, scan)| scan.cursor.is_within(&track.loaded))
    }

    /// Puts a track on a scan that is in its own file already, if there is one.
    pub fn join_nearby(&self, track: &mut Track) {
        let file = track.loaded.floor().file;
        let nearby = self
            .fit_for(track)
            .find(|(_, scan)| scan.cursor.count().0.file >= file);
        track.scan = nearby.map(|(at, _)| at);
    }

    /// Finds a scan for a track that wants points: a new one, if need be in place of one that no
    /// such track is on, or else one that is behind it.
    pub fn find(&mut self, tracks: &mut [Track], at: usize, wants_points: &[bool]) {
        let is_wanted = |scan| {
            let mut on_it = tracks.iter().zip(wants_points);
            on_it.any(|(track, &wants)| wants && track.scan == Some(scan))
        };
        let free = (0..MAX_SCANS).find(|&scan| self.0[scan].is_none());
        let Some(scan) = free.or_else(|| (0..MAX_SCANS).find(|&scan| !is_wanted(scan))) else {
            let behind = self
                .fit_for(&tracks[at])
                .max_by_key(|(_, scan)| scan.cursor.floor());
            tracks[at].scan = behind.map(|(scan, _)| scan);
            return;
        };
        self.clear(scan, tracks);
        self.0[scan] = Some(Scan {
            cursor: tracks[at].loaded.union(&Cursor::default()),
            is_at_end: false,
            awaits_schema: false,
            is_new: true,
        });
        tracks[at].scan = Some(scan);
    }

    /// Gathers on a scan that has reached the end every track that has come as far.
    pub fn merge_into(&self, scan: usize, tracks: &mut [Track]) {
        let Some(Scan { cursor, .. }) = self.get(scan) else {
            return;
        };
        for track in tracks {
            let is_elsewhere = track.scan != Some(scan) && track.retry_at.is_none();
            if is_elsewhere && cursor.is_within(&self.loaded(track)) {
                self.leave(track);
                track.scan = Some(scan);
            }
        }
    }

    pub fn clear(&self, scan: usize, tracks: &mut [Track]) {
        let on_it = tracks.iter_mut().filter(|track| track.scan == Some(scan));
        on_it.for_each(|track| self.leave(track));
    }

    pub fn close_unused(&mut self, tracks: &[Track], out: &mut VecDeque<Action>) {
        for (at, scan) in self.0.iter_mut().enumerate() {
            if scan.is_some() && !tracks.iter().any(|track| track.scan == Some(at)) {
                *scan = None;
                out.push_back(Action::CloseScan(at));
            }
        }
    }
}
