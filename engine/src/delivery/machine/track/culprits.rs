//! The points that the destination will never take, from when they are known until the feed has
//! disposed of them.

use std::ops::Range;

use sdp_storage::Records;

use super::state::{BatchRef, Culprit, Track};
use crate::delivery::machine::action::Refused;
use crate::delivery::machine::held_batch::State;

impl Track {
    /// Takes the culprits that the destination has named among a message's `points`, and returns the
    /// stretches between them, which are stored.
    pub(super) fn note_culprits(
        &mut self,
        batch: BatchRef,
        points: Range<usize>,
        named: Vec<(usize, String)>,
    ) -> Vec<Range<usize>> {
        let (mut stored, mut start) = (Vec::new(), points.start);
        let held = self.held_mut(batch.part).get_mut(batch.number);
        let are_at_hand = held.is_none_or(|it| it.has_records());
        for (at, cause) in named {
            let index = points.start + at;
            // Either breaks the contract, so all of the message goes again.
            if !are_at_hand || !(start..points.end).contains(&index) {
                self.fail(
                    "the destination refused a point that it was not sent, or had already accepted",
                );
                self.is_draining = true;
                return Vec::new();
            }
            stored.push(start..index);
            start = index + 1;
            self.culprits.push_back(Culprit {
                batch,
                index,
                cause,
            });
        }
        stored.push(start..points.end);
        stored.retain(|it| !it.is_empty());
        stored
    }

    /// The point that the destination will never take, if one has been found. One of the three
    /// methods below must follow.
    pub fn refused(&mut self, partition: u32) -> Option<Refused> {
        while let Some(culprit) = self.culprits.pop_front() {
            if let Some(refused) = self.as_refused(&culprit, partition) {
                self.culprits.push_front(culprit);
                return Some(refused);
            }
        }
        None
    }

    fn as_refused(&mut self, culprit: &Culprit, partition: u32) -> Option<Refused> {
        let batch = self
            .held_mut(culprit.batch.part)
            .get_mut(culprit.batch.number)?;
        let point = culprit.index..culprit.index + 1;
        // A purge may have taken it meanwhile.
        if batch.set(point.clone(), State::Suspect) == 0 {
            return None;
        }
        let (mut record, (_, position)) = (Records::default(), batch.place(culprit.index));
        record.push(batch.records(point).next()?);
        Some(Refused {
            partition,
            record,
            position,
            id: batch.id(culprit.index..culprit.index + 1).0,
            cause: culprit.cause.clone(),
        })
    }

    pub fn finish_refused(&mut self) {
        let Some(Culprit { batch, index, .. }) = self.culprits.pop_front() else {
            return;
        };
        let held = self.held_mut(batch.part);
        if let Some(batch) = held.get_mut(batch.number) {
            batch.set(index..index + 1, State::Done);
        }
        held.tidy();
        (self.suspects_per_send, self.rounds_without_ack) = (usize::MAX, 0);
    }

    /// The replacement goes alone, in case it is refused too.
    pub fn replace_refused(&mut self, replacement: &Records) {
        if let Some(Culprit { batch, index, .. }) = self.culprits.pop_front()
            && let Some(record) = replacement.iter().next()
        {
            (self.held_mut(batch.part)).resize(batch.number, |it| it.replace(index, record));
            self.held_mut(batch.part).note_waiting(batch.number);
            self.suspects_per_send = 1;
        }
    }

    pub fn keep_refused(&mut self, obstacle: &str) {
        if let Some(Culprit { cause, .. }) = self.culprits.pop_front() {
            // The others would wait for the same reason, and go again with it.
            self.culprits.clear();
            self.failure = Some(format!(
                "{obstacle}. Until then, a point that cannot be delivered stays in the queue: \
                 {cause}"
            ));
            (self.is_draining, self.passing_until) = (!self.in_flight.is_empty(), None);
        }
    }
}
