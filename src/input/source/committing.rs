//! When an offset may be committed: once it is stored, or once it is delivered.

use std::time::{Duration, Instant};

use sdp_engine::{Feeding, QueueEnds, ReadingOffsets};
use sdp_kafka_client::consumer::Consumer;
use tracing::warn;

use super::assignment::Assignment;
use super::undelivered::Undelivered;
use crate::config::{Commit, SourceConfig};

const FOLLOW_PERIOD: Duration = Duration::from_millis(100);
/// Looking into a chunk that is partly delivered reads the rest of it from the disk.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Committing<'a> {
    config: &'a SourceConfig,
    undelivered: Undelivered<QueueEnds>,
    /// How far each reading has left the queues, until that is handed to the client.
    released: ReadingOffsets,
    follow_at: Instant,
    look_at: Instant,
    /// [`Feeding::released_points`] at the last look.
    released_points: Option<u64>,
}

impl<'a> Committing<'a> {
    pub fn new(config: &'a SourceConfig) -> Self {
        Self {
            config,
            undelivered: Undelivered::new(),
            released: ReadingOffsets::new(),
            follow_at: Instant::now(),
            look_at: Instant::now(),
            released_points: None,
        }
    }

    /// The queues have every point of these readings before these offsets.
    pub fn stored(
        &mut self,
        offsets: ReadingOffsets,
        feeding: &Feeding,
        assignment: &mut Assignment,
        consumer: &Consumer,
    ) {
        match self.config.commit {
            Commit::Stored => assignment.hand_over(&offsets, consumer),
            Commit::Delivered => self.undelivered.push(feeding.ends(), offsets),
        }
    }

    /// These readings begin anew, so what was known of them may no longer hold.
    pub fn forget(&mut self, readings: &ReadingOffsets) {
        self.undelivered.forget(|it| readings.contains_key(it));
        self.released.retain(|it, _| !readings.contains_key(it));
        self.released_points = None;
    }

    /// Has the next [`Self::follow_delivery`] do all that it can.
    pub fn hurry(&mut self) {
        (self.follow_at, self.look_at) = (Instant::now(), Instant::now());
    }

    /// Hands the client the offsets that have been delivered. A partition of which a queue has
    /// dropped points is to be read again.
    pub fn follow_delivery(
        &mut self,
        feeding: &mut Feeding,
        assignment: &mut Assignment,
        consumer: &Consumer,
    ) -> Result<(), String> {
        let is_idle = self.undelivered.oldest().is_none() && self.released.is_empty();
        if is_idle || Instant::now() < self.follow_at {
            return Ok(());
        }
        self.follow_at = Instant::now() + FOLLOW_PERIOD;
        while let Some(offsets) = self.undelivered.pop_if(|ends| feeding.has_released(ends)) {
            self.released.extend(offsets);
        }
        self.look_into_oldest(feeding);
        for (reading, dropped) in feeding.dropped() {
            if let Some(owned) = assignment.get(reading)
                && dropped >= owned.handed.cast_unsigned()
            {
                let partition = owned.partition.clone();
                warn!(
                    source = self.config.name,
                    "a queue dropped undelivered points of {partition}, so they are read again; to \
                     skip them, stop the forwarder and reset the consumer group's offsets"
                );
                assignment.begin_again(partition, None, consumer)?;
            }
        }
        if let Some(uncopied) = feeding.first_uncopied() {
            assignment.hand_over(&limited(&self.released, &uncopied), consumer);
        }
        self.released.retain(|&reading, offset| {
            (assignment.get(reading)).is_some_and(|it| it.handed.cast_unsigned() < *offset)
        });
        Ok(())
    }

    /// A flush or a batch may end in the midst of a chunk.
    fn look_into_oldest(&mut self, feeding: &Feeding) {
        let Some((ends, offsets)) = self.undelivered.oldest() else {
            return;
        };
        let released_points = Some(feeding.released_points());
        if Instant::now() < self.look_at || self.released_points == released_points {
            return;
        }
        (self.look_at, self.released_points) = (Instant::now() + LOOK_PERIOD, released_points);
        if let Some(firsts) = feeding.first_undelivered(ends) {
            for (reading, offset) in limited(offsets, &firsts) {
                let released = self.released.entry(reading).or_default();
                *released = offset.max(*released);
            }
        }
    }
}

fn limited(offsets: &ReadingOffsets, limits: &ReadingOffsets) -> ReadingOffsets {
    let mut limited = offsets.clone();
    for (reading, offset) in &mut limited {
        *offset = limits
            .get(reading)
            .map_or(*offset, |limit| *limit.min(offset));
    }
    limited
}
