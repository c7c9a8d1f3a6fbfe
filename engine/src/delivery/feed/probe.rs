//! The feed that tries the first destination with real points, while the fallback has the queue.

use std::sync::Arc;
use std::time::Duration;

use sdp_storage::{Cursor, Position};

use super::contract::Feed;
use super::sample::Sample;
use crate::connection::{Connecting, Topic};
use crate::delivery::machine::{Count, Disposal, Found, Notice, Refused, ScanStep};
use crate::delivery::unconfirmed;
use crate::progress::Progress;
use crate::settings::Publisher;
use crate::store::Store;

/// Each sample counts as a file of its own, so the machine sees one log that grows.
pub(in crate::delivery) struct ProbeFeed {
    store: Arc<Store>,
    /// The latest, until it has an outcome.
    sample: Option<Sample>,
    /// How many samples there have been.
    samples: u64,
    outcome: Option<Result<(), String>>,
    /// What the connection has said of a sample that is still unanswered.
    pub trouble: Option<String>,
}

impl ProbeFeed {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            sample: None,
            samples: 0,
            outcome: None,
            trouble: None,
        }
    }

    /// The caller must tell the machine that more is sealed.
    pub fn offer(&mut self, sample: Sample) {
        (self.sample, self.trouble) = (Some(sample), None);
        self.samples += 1;
    }

    /// Whether the latest sample got through, once that is known.
    pub fn take_outcome(&mut self) -> Option<Result<(), String>> {
        self.outcome.take()
    }

    fn end(&self) -> Cursor {
        Cursor::at(Position {
            file: self.samples,
            ..Position::default()
        })
    }
}

impl Feed for ProbeFeed {
    /// Covers what it has given.
    type Reader = Cursor;

    fn connect(&mut self, publisher: &Publisher) -> Connecting {
        unconfirmed::connector_of(&self.store, publisher)
            .connect(Topic::Probe, publisher.memory.gathering_bytes())
    }

    fn open(&mut self, from: Cursor, _: Option<Position>, _: &Publisher) -> Cursor {
        from
    }

    fn read(&mut self, reader: &mut Cursor, _: &Publisher) -> Result<ScanStep, String> {
        let is_unread = std::mem::replace(reader, self.end()).floor().file < self.samples;
        let found = match self.sample.clone().filter(|_| is_unread) {
            Some(Sample::Points(mut batch, avro)) => {
                let position = |index| Position {
                    file: self.samples - 1,
                    index,
                    offset: 0,
                };
                batch.positions = (0..batch.records.len() as u64).map(position).collect();
                let age = Duration::ZERO;
                Found::Batch { batch, avro, age }
            }
            Some(Sample::Unsendable) | None => Found::End { is_urgent: true },
        };
        Ok(ScanStep::new(found, self.end()))
    }

    async fn grown(&mut self) {
        std::future::pending().await
    }

    /// A verdict on a point shows as well as an ack that the destination works.
    fn dispose(&mut self, _: &Refused, _: &Publisher) -> Disposal {
        Disposal::Done
    }

    fn release(&mut self, progress: Progress, _: Count) {
        if self.end().is_within(&progress.cursor) && self.sample.take().is_some() {
            self.outcome.get_or_insert(Ok(()));
        }
    }

    fn notify(&mut self, notice: Notice, _: Option<&Publisher>) {
        match notice {
            Notice::AttemptFailed { cause, .. } => self.outcome = Some(Err(cause)),
            Notice::Failing { cause, .. } => self.trouble = Some(cause),
            _ => {}
        }
    }
}
