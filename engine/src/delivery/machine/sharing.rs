//! Dividing a stored batch among the partitions that its points are for.

use sdp_storage::{Position, Records};

use super::action::ScanId;
use super::held_batch::{HeldBatch, ReadBatch};
use super::track::Track;
use crate::progress::{Point, Progress, Routing};

pub(super) struct Sharing<'a> {
    pub routing: &'a Routing,
    pub tracks: &'a [Track],
    /// Only the tracks on this scan get a share.
    pub scan: ScanId,
    pub earlier: &'a Progress,
    pub takes_only_points: bool,
    /// For each track, the furthest point without a key that is for it.
    pub last_keyless: &'a mut [Option<Position>],
}

impl Sharing<'_> {
    /// Each track's index and its share, without the points that it has had before.
    pub fn divide(&mut self, read: ReadBatch) -> Vec<(usize, HeldBatch)> {
        match self
            .routing
            .of_batch(read.batch.stream.lane, read.batch.singles)
        {
            Some(partition) => Vec::from_iter(self.give_whole(read, partition as usize)),
            None => self.deal_out(&read),
        }
    }

    fn give_whole(&self, read: ReadBatch, at: usize) -> Option<(usize, HeldBatch)> {
        let (held, batch) = (self.tracks[at].held(self.scan.part), &read.batch);
        if held.scan != Some(self.scan.index) {
            return None;
        }
        let is_singles = batch.singles || self.routing.first_slot.is_none();
        let mut share = HeldBatch::new(&read, is_singles && !self.takes_only_points);
        let may_be_done = self.may_be_done(&read);
        if may_be_done || batch.positions.first() <= Some(&held.loaded.reach()) {
            let scratch = &mut Vec::new();
            for point in points_of(&read) {
                let is_done = self.has_had(at, &point, may_be_done, scratch);
                share.add(point.number, point.position, is_done);
            }
        } else {
            // The usual case needs no look at the records.
            for (number, &position) in (batch.first..).zip(&batch.positions) {
                share.add(number, position, false);
            }
        }
        share.set_records(read.batch.records);
        (share.unfinished() > 0).then_some((at, share))
    }

    fn deal_out(&mut self, read: &ReadBatch) -> Vec<(usize, HeldBatch)> {
        let (may_be_done, scratch) = (self.may_be_done(read), &mut Vec::new());
        let mut shares: Vec<Option<(HeldBatch, Records)>> =
            self.tracks.iter().map(|_| None).collect();
        for point in points_of(read) {
            let at = self.routing.of_key(&point, scratch).unwrap_or_else(|| {
                let partition = self.routing.of_keyless(&point);
                let last = &mut self.last_keyless[partition as usize];
                *last = (*last).max(Some(point.position));
                partition
            }) as usize;
            if self.tracks[at].held(self.scan.part).scan == Some(self.scan.index)
                && !self.has_had(at, &point, may_be_done, scratch)
            {
                let new = || (HeldBatch::new(read, true), Records::default());
                let (share, records) = shares[at].get_or_insert_with(new);
                share.add(point.number, point.position, false);
                records.push(point.record);
            }
        }
        let finish = |(at, share): (usize, Option<(HeldBatch, Records)>)| {
            let (mut share, records) = share?;
            share.set_records(records);
            Some((at, share))
        };
        shares.into_iter().enumerate().filter_map(finish).collect()
    }

    fn may_be_done(&self, read: &ReadBatch) -> bool {
        (read.batch.positions.first()).is_some_and(|&first| self.earlier.may_cover_from(first))
    }

    #[inline]
    fn has_had(
        &self,
        at: usize,
        point: &Point<'_>,
        may_be_done: bool,
        scratch: &mut Vec<u8>,
    ) -> bool {
        let loaded = &self.tracks[at].held(self.scan.part).loaded;
        loaded.covers_at(point.stream.lane, point.position)
            || may_be_done && self.earlier.covers(point, scratch)
    }
}

fn points_of(read: &ReadBatch) -> impl Iterator<Item = Point<'_>> {
    let batch = &read.batch;
    let records = (batch.first..)
        .zip(batch.records.iter())
        .zip(&batch.positions);
    records.map(|((number, record), &position)| Point {
        record,
        position,
        stream: batch.stream,
        number,
        is_single: batch.singles,
    })
}
