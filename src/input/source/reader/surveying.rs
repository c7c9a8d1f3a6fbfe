//! What a member looks into between chunks: its topics, its lag, and offsets that bring no message.

use std::time::{Duration, Instant};

use sdp_engine::ReadingOffsets;
use sdp_kafka_client::partition::Offsets;

use super::member::{LOOKUP, Reader, SURVEY_PERIOD};
use crate::input::source::ending::End;
use crate::input::source::obstacles::{Backlogs, backlogs};

/// Reading waits for a survey, and a broker that does not answer makes its lookups take this long.
const SURVEY_LOOKUP: Duration = Duration::from_secs(1);
/// A client that has not complained for this long is well again, if the brokers answer.
const QUIET: Duration = Duration::from_secs(6);

impl Reader<'_, '_> {
    /// With nothing read, brokers that are down are no reason to leave the group.
    pub fn survey(&mut self) -> Result<(), End> {
        if Instant::now() < self.survey_at {
            return Ok(());
        }
        // The client may have passed messages since it met damage.
        if self.damage.is_none() {
            self.pass_markers()?;
        }
        match self.subscription.survey() {
            Ok(found) => {
                self.contact.note_answer()?;
                self.subscription.update(found, &self.consumer)?;
                self.trouble.take_if(|(_, at)| at.elapsed() > QUIET);
                if let Some(backlogs) = self.measure() {
                    let passed = self.obstacles.review_if_due(backlogs);
                    if self.pass(passed) {
                        return Err(End::Rejoin);
                    }
                }
            }
            Err(_) if self.shared.leave.is_cancelled() => {}
            Err(cause) => self.contact.note_silence(cause)?,
        }
        self.survey_at = Instant::now() + SURVEY_PERIOD;
        Ok(())
    }

    /// A transaction's marker and an aborted record take offsets, but bring no message. Such offsets
    /// are committed as a chunk's are, after the points before them. No chunk may be in hand.
    fn pass_markers(&mut self) -> Result<(), String> {
        let mut passed = ReadingOffsets::new();
        for (partition, position) in self.assignment.positions(&self.consumer)? {
            if let Some(owned) = self.assignment.find(&partition)
                && owned.next < position
            {
                owned.next = position;
                passed.insert(owned.reading, position.cast_unsigned());
            }
        }
        if !passed.is_empty() {
            self.note_stored(passed);
        }
        Ok(())
    }

    /// Looks up what is left to read. The client reports brokers that do not answer.
    pub fn measure(&mut self) -> Option<Backlogs> {
        let mut positions = self.assignment.positions(&self.consumer).ok()?;
        positions.extend(self.assignment.waiting_positions());
        let mut backlogs = self.backlogs_from(positions, SURVEY_LOOKUP).ok()?;
        (self.assignment).set_ends(|partition| backlogs.get(partition).map(|it| it.end));
        // One that waits is not stuck.
        backlogs.retain(|partition, _| !self.assignment.waiting().contains_key(partition));
        Some(backlogs)
    }

    fn backlogs_from(
        &self,
        mut positions: Offsets,
        patience: Duration,
    ) -> Result<Backlogs, String> {
        positions.retain(|partition, _| self.subscription.has_a_leader(partition));
        backlogs(positions, self.subscription.client(), patience)
    }

    /// Goes on after what retention or damage has taken. After damage the client cannot be used again.
    pub fn pass_losses(&mut self) -> Result<(), End> {
        let deleted = (self.obstacles).report_resets(
            &mut self.assignment,
            &self.consumer,
            &self.subscription,
        );
        self.pass(deleted);
        let Some(mut damage) = self.damage.take() else {
            return Ok(());
        };
        // The member that has got a partition meanwhile finds its damage too.
        (damage.positions).retain(|partition, _| self.assignment.find(partition).is_some());
        let backlogs = self.backlogs_from(damage.positions, LOOKUP)?;
        let passed = self.obstacles.pass_damage(&damage.complaint, backlogs);
        Err(match self.pass(passed) {
            true => End::Rejoin,
            false => End::Failed(format!(
                "a record batch arrived damaged, and is fetched again: {}; if this continues, \
                 check the network and the broker's disk",
                damage.complaint
            )),
        })
    }

    /// Notes that what lies before these offsets is lost, so that it is reported only once. Returns
    /// whether there are any.
    fn pass(&mut self, offsets: Offsets) -> bool {
        for (partition, &offset) in &offsets {
            let Some(owned) = self.assignment.find(partition) else {
                continue;
            };
            owned.start = owned.start.max(offset);
            if owned.next < offset {
                owned.next = offset;
                let (reading, offset) = (owned.reading, offset.cast_unsigned());
                self.feeding.pass(reading, offset);
                self.note_stored(ReadingOffsets::from([(reading, offset)]));
            }
        }
        !offsets.is_empty()
    }
}
