//! The points that a probe sends.
//!
//! A sample is a copy of the oldest points that were undelivered when it was taken. So the fallback
//! need not wait for the probe, and nothing that the first destination gets later is older.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_formats::avro::Decoders;
use sdp_formats::batching::append_json;
use sdp_formats::point::is_unchecked;
use sdp_storage::{Batch, Records};

use crate::progress::{Point, Progress};
use crate::settings::Publisher;
use crate::store::Store;
use crate::walk::Walk;

const PERIOD: Duration = Duration::from_secs(2);
const MAX_BLOCKS_READ: usize = 16;

#[derive(Clone)]
pub(in crate::delivery) enum Sample {
    /// One message's worth.
    Points(Batch, Decoders),
    /// Points wait, but none was found that can go in a message. They wait for the first
    /// destination, and must not keep it away, so the probe only connects.
    Unsendable,
}

pub(in crate::delivery) struct Sampler {
    primary: Arc<Publisher>,
    latest: Option<(Sample, Instant)>,
}

impl Sampler {
    pub fn new(primary: Arc<Publisher>) -> Self {
        let latest = None;
        Self { primary, latest }
    }

    pub fn set_primary(&mut self, primary: Arc<Publisher>) {
        self.primary = primary;
    }

    pub fn latest(&self) -> Option<&Sample> {
        self.latest.as_ref().map(|(sample, _)| sample)
    }

    pub(super) fn forget(&mut self) {
        self.latest = None;
    }

    /// Keeps the last sample if it is recent, or if no point waits.
    pub(super) fn refresh(&mut self, store: &Store, done: Arc<Progress>) {
        let now = store.host.now();
        if self
            .latest
            .as_ref()
            .is_none_or(|(_, taken_at)| now >= *taken_at + PERIOD)
            && let Some(sample) = self.oldest_undelivered(store, done)
        {
            self.latest = Some((sample, now));
        }
    }

    fn oldest_undelivered(&self, store: &Store, done: Arc<Progress>) -> Option<Sample> {
        let (mut walk, mut sample) = (Walk::until(&store.log, done, store.log.end()), None);
        for _ in 0..MAX_BLOCKS_READ {
            let Some(points) = walk.step_points().ok()? else {
                return sample;
            };
            let points = points.unwrap_or_default();
            for at in 0..points.len() {
                if self.can_send(store, &points[at]).ok()? {
                    return self.message_from(store, &points[at..]).ok();
                }
                sample = Some(Sample::Unsendable);
            }
        }
        // Points may wait beyond those blocks, and without a sample no probe would ever be made.
        Some(Sample::Unsendable)
    }

    fn goes_in_batches(&self, point: &Point<'_>) -> bool {
        let settings = &self.primary.settings;
        settings.takes_only_points || settings.batching.enabled && !point.is_single
    }

    fn can_send(&self, store: &Store, point: &Point<'_>) -> sdp_storage::Result<bool> {
        let (records, avro) = self.check(store, [point].into_iter())?;
        Ok(records.iter().all(|record| {
            let is_json = || append_json(record, &avro, &mut Vec::new()).is_ok();
            !is_unchecked(record) && (!self.goes_in_batches(point) || is_json())
        }))
    }

    /// The first of `points`, and those that follow it in its stream as far as they fit its batch.
    fn message_from(&self, store: &Store, points: &[Point<'_>]) -> sdp_storage::Result<Sample> {
        let first = &points[0];
        let max_points = match self.goes_in_batches(first) {
            true => self.primary.settings.batching.size,
            false => 1,
        };
        let run = (points.iter().filter(|it| it.stream == first.stream))
            .zip(first.number..)
            .take_while(|(it, number)| (it.number, it.is_single) == (*number, first.is_single))
            .map(|(point, _)| point);
        let (records, avro) = self.check(store, run.take(max_points))?;
        let batch = Batch {
            stream: first.stream,
            first: first.number,
            arrived_ms: store.host.unix_ms(),
            singles: first.is_single,
            records,
            positions: Vec::new(),
        };
        Ok(Sample::Points(batch, avro))
    }

    /// A point that was stored unchecked keeps its mark unless it meets its schema now.
    fn check<'a>(
        &self,
        store: &Store,
        points: impl Iterator<Item = &'a Point<'a>>,
    ) -> sdp_storage::Result<(Records, Decoders)> {
        let (screen, mut records) = (&self.primary.screen, Records::default());
        points.for_each(|point| records.push(point.record));
        if self.primary.settings.takes_only_points
            && let Some(marked) = screen.mark_opaque_avro(&records)
        {
            records = marked;
        }
        if records.iter().any(is_unchecked) {
            records = screen.check_marked(records.iter(), self.primary.settings.need());
        }
        let mut avro = store.avro.decoders_for(records.iter())?;
        screen.add_for_opaque(records.iter(), &mut avro);
        Ok((records, avro))
    }
}
