//! Which points Splunk has taken, as runs of their numbers. It does no I/O.
//!
//! Points are known by their numbers and not by their batches, since a batch may be cut in other
//! places when it comes again. To forget a span only causes a resend.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::splunk::channel::Ticket;
use crate::verdict::Setback;

/// Beyond this many, the oldest that nobody watches are forgotten.
const MAX_SPANS: usize = 4096;
/// Points that were purged, or that went to a fallback, never come for their spans.
const MAX_AGE_MS: u64 = 24 * 3600 * 1000;

/// The points of one stream, as events with one index and one set of metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub metadata_checksum: u32,
    pub run: u64,
    pub lane: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    #[serde(flatten)]
    pub series: Series,
    #[serde(flatten)]
    pub numbers: Range<u64>,
    /// When Splunk took them, in milliseconds since 1970.
    pub taken_ms: u64,
    /// How to ask for their acknowledgement. Without one they need none, or have had it.
    pub ticket: Option<Ticket>,
}

/// What the task that polls for a span has learnt. It drops its sender when it ends.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// The span is an earlier connection's, and Splunk has not yet been asked about it.
    Adopted,
    Pending,
    Failed(Setback),
}

pub enum Standing {
    Stored,
    Watched(watch::Receiver<News>),
    /// Some point was never taken, or nobody awaits its acknowledgement.
    Lacking,
}

struct Entry {
    span: Span,
    watcher: Option<watch::Receiver<News>>,
}

impl Entry {
    fn watcher(&self) -> Option<&watch::Receiver<News>> {
        (self.watcher.as_ref()).filter(|it| it.has_changed().is_ok())
    }
}

/// No two overlap.
#[derive(Default)]
pub struct Spans {
    by_start: BTreeMap<(Series, u64), Entry>,
}

impl Spans {
    pub fn all(&self) -> impl Iterator<Item = &Span> {
        self.by_start.values().map(|entry| &entry.span)
    }

    /// Those with any of these points, in their order.
    fn touching(&self, series: Series, numbers: &Range<u64>) -> impl Iterator<Item = &Entry> {
        let (start, end) = (
            (series, numbers.start),
            (series, numbers.end.max(numbers.start)),
        );
        let before = self.by_start.range((series, 0)..start).next_back();
        let before = before.filter(|(_, it)| it.span.numbers.end > numbers.start);
        (before.into_iter().chain(self.by_start.range(start..end))).map(|(_, entry)| entry)
    }

    fn take_touching(&mut self, series: Series, numbers: &Range<u64>) -> Vec<Entry> {
        let starts =
            Vec::from_iter((self.touching(series, numbers)).map(|it| it.span.numbers.start));
        let entries = starts
            .into_iter()
            .map(|it| self.by_start.remove(&(series, it)));
        entries.flatten().collect()
    }

    fn put(&mut self, entry: Entry) {
        if !entry.span.numbers.is_empty() {
            (self.by_start).insert((entry.span.series, entry.span.numbers.start), entry);
        }
    }

    /// It replaces any that it overlaps. One without a ticket is joined to its like on either side.
    pub fn add(&mut self, mut span: Span, watcher: Option<watch::Receiver<News>>) {
        self.take_touching(span.series, &span.numbers);
        if span.ticket.is_none() {
            let around = span.numbers.start.saturating_sub(1)..span.numbers.end.saturating_add(1);
            for neighbour in self.take_touching(span.series, &around) {
                let Range { start, end } = neighbour.span.numbers;
                match neighbour.span.ticket {
                    Some(_) => self.put(neighbour),
                    None => span.numbers = span.numbers.start.min(start)..span.numbers.end.max(end),
                }
            }
        }
        self.put(Entry { span, watcher });
    }

    /// Keeps to the bounds on age and number.
    pub fn forget_oldest(&mut self, now_ms: u64) {
        let excess = self.by_start.len().saturating_sub(MAX_SPANS);
        let unwatched = self
            .by_start
            .iter()
            .filter(|(_, it)| it.watcher().is_none());
        let mut by_age = Vec::from_iter(unwatched.map(|(key, it)| (it.span.taken_ms, *key)));
        by_age.sort_unstable();
        for (at, (taken_ms, key)) in by_age.into_iter().enumerate() {
            if at < excess || now_ms.saturating_sub(taken_ms) > MAX_AGE_MS {
                self.by_start.remove(&key);
            }
        }
    }

    /// Forgets a span whose acknowledgement will not come, unless another has replaced it.
    pub fn remove(&mut self, span: &Span) {
        let key = (span.series, span.numbers.start);
        if self.by_start.get(&key).is_some_and(|it| it.span == *span) {
            self.by_start.remove(&key);
        }
    }

    /// Forgets that these points are stored, once delivery is told so.
    pub fn release(&mut self, series: Series, numbers: &Range<u64>) {
        for entry in self.take_touching(series, numbers) {
            if entry.span.ticket.is_some() {
                self.put(entry);
                continue;
            }
            let Range { start, end } = entry.span.numbers;
            for numbers in [start..numbers.start, numbers.end..end] {
                let span = Span {
                    numbers,
                    ..entry.span.clone()
                };
                let watcher = None;
                self.put(Entry { span, watcher });
            }
        }
    }

    /// Makes the caller the watcher of each span with any of these points that needs one.
    pub fn adopt(
        &mut self,
        series: Series,
        numbers: &Range<u64>,
    ) -> Vec<(Span, watch::Sender<News>)> {
        let mut adopted = Vec::new();
        for mut entry in self.take_touching(series, numbers) {
            if entry.span.ticket.is_some() && entry.watcher().is_none() {
                let (sender, receiver) = watch::channel(News::Adopted);
                entry.watcher = Some(receiver);
                adopted.push((entry.span.clone(), sender));
            }
            self.put(entry);
        }
        adopted
    }

    pub fn watchers(&self, series: Series, numbers: &Range<u64>) -> Vec<watch::Receiver<News>> {
        let entries = self.touching(series, numbers);
        entries.filter_map(Entry::watcher).cloned().collect()
    }

    pub fn is_any_watched(&self) -> bool {
        self.by_start.values().any(|it| it.watcher().is_some())
    }

    pub fn has(&self, series: Series, number: u64) -> bool {
        (self
            .touching(series, &(number..number.saturating_add(1)))
            .next())
        .is_some()
    }

    /// That of the first of these points which is not stored, if there is one.
    pub fn standing(&self, series: Series, numbers: &Range<u64>) -> Standing {
        let mut next = numbers.start;
        for entry in self.touching(series, numbers) {
            if entry.span.numbers.start > next {
                break;
            }
            if entry.span.ticket.is_some() {
                return (entry.watcher().cloned()).map_or(Standing::Lacking, Standing::Watched);
            }
            next = entry.span.numbers.end;
        }
        match next >= numbers.end {
            true => Standing::Stored,
            false => Standing::Lacking,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::splunk::channel::Channel;

    const SERIES: Series = Series {
        metadata_checksum: 1,
        run: u64::MAX,
        lane: 0,
    };

    fn stored(numbers: Range<u64>) -> Span {
        Span {
            series: SERIES,
            taken_ms: numbers.start,
            numbers,
            ticket: None,
        }
    }

    fn pending(numbers: Range<u64>) -> Span {
        let ticket = Ticket {
            url: "http://splunk".into(),
            channel: Channel::new().unwrap(),
            ack_id: 0,
        };
        Span {
            ticket: Some(ticket),
            ..stored(numbers)
        }
    }

    fn is_stored(spans: &Spans, numbers: Range<u64>) -> bool {
        matches!(spans.standing(SERIES, &numbers), Standing::Stored)
    }

    #[test]
    fn points_are_stored_only_if_every_one_of_them_is() {
        let mut spans = Spans::default();
        for span in [
            stored(0..10),
            stored(11..20),
            pending(20..30),
            stored(30..40),
        ] {
            spans.add(span, None);
        }
        assert!(is_stored(&spans, 2..10) && is_stored(&spans, 11..20));
        for numbers in [0..11, 5..15, 10..12, 19..21, 25..35, 35..41, 50..51] {
            assert!(!is_stored(&spans, numbers.clone()), "{numbers:?}");
        }
        let other = Series { run: 2, ..SERIES };
        assert!(spans.has(SERIES, 29) && !spans.has(SERIES, 10) && !spans.has(other, 29));
        spans.add(stored(10..11), None);
        spans.add(stored(20..30), None);
        assert!(is_stored(&spans, 0..40));
        assert_eq!(spans.all().count(), 1);
    }

    #[test]
    fn a_span_serves_batches_that_are_cut_in_other_places() {
        let mut spans = Spans::default();
        spans.add(pending(0..100), None);
        let adopted = spans.adopt(SERIES, &(30..60));
        assert_eq!(adopted.len(), 1);
        assert!(spans.adopt(SERIES, &(60..120)).is_empty());
        drop(adopted);
        assert_eq!(spans.adopt(SERIES, &(60..120)).len(), 1);

        spans.add(stored(0..100), None);
        spans.release(SERIES, &(30..60));
        assert!(is_stored(&spans, 0..30) && is_stored(&spans, 60..100));
        assert!(!spans.has(SERIES, 30) && !spans.has(SERIES, 59));
    }

    #[test]
    fn the_oldest_are_forgotten_unless_they_are_watched() {
        let (mut spans, (_sender, watcher)) = (Spans::default(), watch::channel(News::Pending));
        spans.add(pending(0..1), Some(watcher));
        for number in 1..5000 {
            spans.add(pending(number..number + 1), None);
        }
        spans.forget_oldest(5000);
        assert_eq!(spans.all().count(), MAX_SPANS);
        assert!(spans.has(SERIES, 0) && !spans.has(SERIES, 1) && spans.has(SERIES, 4999));
        spans.forget_oldest(5000 + MAX_AGE_MS);
        assert_eq!(spans.all().count(), 1);
    }

    #[test]
    fn a_span_reads_back_as_it_was_written() {
        let span = pending(3..9);
        let text = serde_json::to_string(&span).unwrap();
        assert_eq!(serde_json::from_str::<Span>(&text).unwrap(), span);
    }
}
