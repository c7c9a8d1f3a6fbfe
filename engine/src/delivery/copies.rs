//! Messages for points that are sent beside their delivery: probes and replays.

use std::ops::Range;

use bytes::Bytes;
use sdp_formats::batching::Encoded;
use sdp_formats::message::BatchId;
use sdp_formats::point::is_unchecked;
use sdp_storage::{Records, Stream};

use crate::progress::Point;
use crate::settings::Publisher;
use crate::store::Store;

/// Points of one stream whose numbers count on by one.
pub(crate) struct Stretch {
    pub stream: Stream,
    first: u64,
    arrived_ms: u64,
    /// They were accepted with batching off.
    is_singles: bool,
    pub records: Records,
}

impl Stretch {
    pub fn starting_with(point: &Point<'_>, arrived_ms: u64) -> Self {
        let mut records = Records::default();
        records.push(point.record);
        Self {
            stream: point.stream,
            first: point.number,
            arrived_ms,
            is_singles: point.is_single,
            records,
        }
    }

    /// Returns false if it is not the next.
    pub fn add(&mut self, point: &Point<'_>) -> bool {
        let next = (
            self.stream,
            self.first + self.records.len() as u64,
            self.is_singles,
        );
        let is_next = (point.stream, point.number, point.is_single) == next;
        if is_next {
            self.records.push(point.record);
        }
        is_next
    }

    /// Lifts the marks of those that were stored unchecked, and meet their schema.
    pub fn check_marked(&mut self, publisher: &Publisher) {
        if self.records.iter().any(is_unchecked) {
            let need = publisher.settings.need();
            self.records = publisher.screen.check_marked(self.records.iter(), need);
        }
    }

    /// Whether its points go to `publisher` in batches. What a queue accepted with batching off goes
    /// so only to another publisher than its own.
    pub fn is_batched_for(&self, publisher: &Publisher, is_another: bool) -> bool {
        let settings = &publisher.settings;
        settings.takes_only_points || settings.batching.enabled && (is_another || !self.is_singles)
    }
}

/// One message, of the first of `points` and as many after it as belong with it. None of them has
/// kept its mark through [`Stretch::check_marked`].
pub(crate) fn encode(
    store: &Store,
    publisher: &Publisher,
    stretch: &Stretch,
    points: Range<usize>,
    is_another: bool,
) -> sdp_storage::Result<Encoded> {
    let (encoder, count) = (
        &publisher.encoder,
        points.len().min(publisher.settings.batching.size),
    );
    let records = stretch.records.iter().skip(points.start).take(count);
    let mut records = records.peekable();
    if let Some(marked) = records.next_if(|it| is_unchecked(*it)) {
        let need = publisher.settings.need();
        return Ok(Err(publisher.screen.cause_of_mark(marked, need)));
    }
    let mut records = records.take_while(|it| !is_unchecked(*it));
    let id = |count| {
        (
            BatchId {
                stream: stretch.stream,
                first: stretch.first + points.start as u64,
                count,
            },
            stretch.arrived_ms,
        )
    };
    if !stretch.is_batched_for(publisher, is_another) {
        let single = |record: sdp_storage::Record<'_>| {
            let owner = Bytes::from([record.meta, record.value].concat());
            let (meta, value) = owner.split_at(record.meta.len());
            encoder.single(
                sdp_storage::Record { meta, value },
                id(1),
                &owner,
                (&mut Vec::new(), true),
            )
        };
        return Ok(records
            .next()
            .map(single)
            .ok_or_else(|| "there is no point".into()));
    }
    let mut avro = store.avro.decoders_for(records.clone())?;
    publisher.screen.add_for_opaque(records.clone(), &mut avro);
    let stored_bytes = stretch.records.bytes() * count / stretch.records.len();
    Ok(encoder.batch(
        records,
        id(count),
        &avro,
        (stored_bytes, publisher.memory.message_bytes()),
    ))
}
