//! One stream's rows in a flush, and which of them are to be left out.

use std::ops::RangeInclusive;

use crate::parquet::encode::Job;
use crate::parquet::flush::Flush;
use crate::parquet::gather::{Part, Spool, StreamRows};
use crate::parquet::ids::{Key, StreamId, digest};
use crate::parquet::names::Name;

pub struct Wanted<'a> {
    pub id: StreamId,
    /// As `_sdp_stream` has it.
    pub text: String,
    pub rows: &'a StreamRows,
    /// By the rows' ordinals.
    pub is_left_out: Vec<bool>,
    /// The table has no row of the stream from this number on. `None` if that is not known.
    pub fresh_from: Option<u64>,
    /// When the table is first known to have got a row of the stream that has an id.
    pub began_ms: u64,
    digest: u64,
    /// The ordinals, in the order of their keys.
    order: Vec<u32>,
    /// One more than the greatest number that a look has met.
    end_met: u64,
}

impl<'a> Wanted<'a> {
    /// Of rows that have the same id, only the first is wanted.
    pub fn new(id: StreamId, rows: &'a StreamRows) -> Self {
        let key = |ordinal: u32| rows.keys[ordinal as usize];
        let mut order = Vec::from_iter(0..rows.keys.len() as u32);
        order.sort_unstable_by_key(|&ordinal| (key(ordinal), ordinal));
        let mut is_left_out = vec![false; order.len()];
        for pair in order.windows(2) {
            is_left_out[pair[1] as usize] = key(pair[0]) == key(pair[1]);
        }
        let text = id.to_string();
        Self {
            digest: digest(&text),
            id,
            text,
            rows,
            is_left_out,
            fresh_from: None,
            began_ms: rows.arrived_ms,
            order,
            end_met: 0,
        }
    }

    pub fn all(flush: &Flush<'a>) -> Vec<Self> {
        let streams = flush.rows.streams.iter();
        streams.map(|(&id, rows)| Self::new(id, rows)).collect()
    }

    fn key(&self, ordinal: u32) -> Key {
        self.rows.keys[ordinal as usize]
    }

    /// From its least number to its greatest.
    pub fn numbers(&self) -> RangeInclusive<u64> {
        let number = |ordinal: Option<&u32>| ordinal.map_or(0, |&it| self.key(it).number);
        number(self.order.first())..=number(self.order.last())
    }

    pub fn overlaps(&self, other: &RangeInclusive<u64>) -> bool {
        let own = self.numbers();
        own.start() <= other.end() && other.start() <= own.end()
    }

    /// The numbers that a file's name gives, if it names this stream.
    pub fn numbers_in<'n>(&self, name: &'n Name) -> Option<&'n RangeInclusive<u64>> {
        name.rows().filter(|it| it.0 == self.digest).map(|it| it.1)
    }

    pub fn is_named_by(&self, name: &Name) -> bool {
        self.numbers_in(name).is_some_and(|it| self.overlaps(it))
    }

    /// Whether a row that is still wanted may be in the table.
    pub fn is_in_doubt(&self) -> bool {
        let least = self
            .order
            .iter()
            .find(|&&it| !self.is_left_out[it as usize]);
        least.is_some_and(|&it| {
            self.fresh_from
                .is_none_or(|fresh| self.key(it).number < fresh)
        })
    }

    /// The places in `order` of the rows with these numbers.
    fn places(&self, numbers: &RangeInclusive<u64>) -> std::ops::Range<usize> {
        let start = (self.order).partition_point(|&it| self.key(it).number < *numbers.start());
        let after = &self.order[start..];
        start..start + after.partition_point(|&it| self.key(it).number <= *numbers.end())
    }

    /// The ordinals of the rows that a row of the table stands for. Without a checksum, a row
    /// stands for all of its number.
    fn matching(&self, row: Key) -> impl Iterator<Item = usize> {
        let ordinals = self.order[self.places(&(row.number..=row.number))].iter();
        let matches =
            move |own: Key| own.checksum == row.checksum || own.checksum == 0 || row.checksum == 0;
        (ordinals.filter(move |&&it| matches(self.key(it)))).map(|&it| it as usize)
    }

    pub fn wants(&self, row: Key) -> bool {
        self.matching(row).any(|it| !self.is_left_out[it])
    }

    /// Notes that the table has this row.
    pub fn hold(&mut self, row: Key) {
        for ordinal in Vec::from_iter(self.matching(row)) {
            self.is_left_out[ordinal] = true;
        }
    }

    pub fn hold_all(&mut self, numbers: &RangeInclusive<u64>) {
        for place in self.places(numbers) {
            self.is_left_out[self.order[place] as usize] = true;
        }
    }

    /// Notes that the table may have a row of this number.
    pub fn meet(&mut self, number: u64) {
        self.end_met = self.end_met.max(number.saturating_add(1));
    }

    /// To be called once a look has met all of the table's rows from this flush's first on.
    pub fn end_look(&mut self) {
        self.fresh_from.get_or_insert(self.end_met);
    }

    /// What `fresh_from` is once its rows are written.
    pub fn fresh_from_after(&self) -> u64 {
        let end = self.numbers().end().saturating_add(1);
        end.max(self.fresh_from.unwrap_or(0))
    }

    /// For the files of one of its spools.
    pub fn job<'j>(
        &'j self,
        flush: &'j Flush<'_>,
        (part, spool): (&Part, &'j Spool),
        is_wanted: &'j (dyn Fn(usize) -> bool + Sync),
    ) -> Job<'j> {
        Job {
            spool,
            overflow: &flush.gathered.overflow,
            keys: &self.rows.keys,
            is_wanted,
            first_ordinal: 0,
            stream: &self.text,
            source: (part.origin).map(|it| (flush.rows.topic(it), it.partition)),
        }
    }
}
