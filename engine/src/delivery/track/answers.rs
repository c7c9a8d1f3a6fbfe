//! The one rule for every answer that a broker can give.

use std::time::{Duration, Instant};

use sdp_storage::Records;

use super::{Culprit, Flight, Track};
use crate::connection::{Answers, Refusal};
use crate::delivery::action::{Acked, Refused};
use crate::delivery::link::Speed;
use crate::delivery::slot::State;

/// Finding one culprit among all that can be in flight takes fewer.
const MAX_FRUITLESS_ROUNDS: u32 = 24;

#[derive(Default)]
pub(in crate::delivery) struct Outcome {
    pub acked: Acked,
    /// The broker itself spoke, with an ack or a verdict.
    pub is_from_broker: bool,
    /// Why batches must now be smaller.
    pub too_large: Option<String>,
}

impl Track {
    pub fn answered(
        &mut self,
        (id, answers): (u64, Answers),
        speed: &mut Speed,
        send_timeout: Duration,
        now: Instant,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let at = self.flights.iter().position(|flight| flight.id == id);
        let Some(flight) = at.and_then(|at| self.flights.remove(at)) else {
            return outcome;
        };
        let crowd_bytes = self.flying_bytes;
        self.flying_bytes -= flight.bytes;
        (self.heard_at, self.gave_up_at) = (now, None);

        let unanswered = || {
            Err(Refusal::TryAgain(
                "the broker left a message unanswered".into(),
            ))
        };
        let answers = answers
            .into_iter()
            .chain(std::iter::repeat_with(unanswered));
        let per_message = flight.points.len() / flight.sizes.len();
        let (mut acked_bytes, mut suspects, mut is_crowd_too_large) = (0, 0, false);
        for (index, (&bytes, answer)) in flight.sizes.iter().zip(answers).enumerate() {
            let start = flight.points.start + index * per_message;
            let state = match answer {
                Ok(()) => {
                    acked_bytes += bytes;
                    self.caution.acked(bytes);
                    State::Done
                }
                Err(Refusal::TryAgain(cause)) => {
                    self.failure.get_or_insert(cause);
                    State::Waiting
                }
                Err(Refusal::Resend) => State::Waiting,
                Err(refusal) => {
                    suspects += 1;
                    is_crowd_too_large |=
                        !flight.is_alone && matches!(refusal, Refusal::TooLarge(_));
                    self.refused(&flight, refusal, &mut outcome, now);
                    State::Suspect
                }
            };
            if state != State::Done {
                self.is_draining = true;
                self.waiting_from = self.waiting_from.min(flight.slot);
            }
            let Some(slot) = self.slot_mut(flight.slot) else {
                continue;
            };
            let changed = slot.set(start..start + per_message, state);
            if state == State::Done && changed > 0 {
                outcome.acked.messages.push((changed, bytes));
                slot.add_runs(start..start + per_message, &mut outcome.acked.points);
                outcome.acked.arrived_ms = (slot.unfinished() == 0).then_some(slot.arrived_ms);
            } else if state != State::Done && !slot.has_records() {
                let cause = || "the destination refuses a message that it had gathered".into();
                self.failure.get_or_insert_with(cause);
            }
        }
        if is_crowd_too_large && !std::mem::replace(&mut self.has_grown_cautious, true) {
            self.caution.crowd_too_large(crowd_bytes, now);
        }
        if flight.sizes.len() > 1 && suspects > 0 {
            self.suspects_per_send = (suspects / 2_usize).max(1);
        }
        let any_acked = acked_bytes > 0 || !outcome.acked.messages.is_empty();
        outcome.is_from_broker = any_acked || suspects > 0;
        if any_acked {
            let latency = now - flight.sent_at;
            let times = (latency, send_timeout / 4);
            (self.window).acked((acked_bytes, crowd_bytes), times, flight.is_singles, now);
            speed.acked(flight.link_bytes, latency);
            self.fruitless_rounds = 0;
            if suspects == 0 && self.failure.is_none() {
                self.suspects_per_send = self.suspects_per_send.saturating_mul(2);
                self.fault = None;
                self.backoff.reset();
            }
        }
        if self.flights.is_empty() && std::mem::take(&mut self.is_draining) {
            self.has_grown_cautious = false;
            self.fruitless_rounds += u32::from(!any_acked);
            if self.fruitless_rounds > MAX_FRUITLESS_ROUNDS {
                let cause = || "the broker keeps refusing messages, and blames none".into();
                self.failure.get_or_insert_with(cause);
            }
        }
        self.tidy();
        outcome
    }

    fn refused(&mut self, flight: &Flight, refusal: Refusal, outcome: &mut Outcome, now: Instant) {
        let points = flight.points.len();
        match refusal {
            // Each of these batches goes again whole, but alone.
            _ if !flight.is_alone && flight.sizes.len() == 1 => self.suspects_per_send = usize::MAX,
            _ if !flight.is_alone => {}
            Refusal::TooLarge(cause) if points > 1 => {
                self.caution.batch_too_large(flight.bytes, now);
                self.suspects_per_send = points.div_ceil(2);
                outcome.too_large = Some(cause);
            }
            Refusal::Rejected(_) if points > 1 => self.suspects_per_send = points.div_ceil(2),
            Refusal::TooLarge(cause) | Refusal::Rejected(cause) => {
                self.caution.culprit_found();
                let (slot, at) = (flight.slot, flight.points.start);
                self.culprit = Some(Culprit { slot, at, cause });
            }
            Refusal::TryAgain(_) | Refusal::Resend => {}
        }
    }

    /// The point that is to become a dead letter. [`Self::dead_letter_written`] must follow.
    pub fn culprit(&mut self, partition: u32) -> Option<Refused> {
        let Culprit { slot, at, cause } = self.culprit.take()?;
        let held = self.slot_mut(slot)?;
        // A purge may have taken it meanwhile.
        if held.set(at..at + 1, State::Suspect) == 0 {
            return None;
        }
        let (mut record, (number, position)) = (Records::default(), held.place(at));
        record.push(held.records(at..at + 1).next()?);
        let refused = Refused {
            partition,
            record,
            position,
            origin: format!("point {}:{number}", held.stream),
            cause: cause.clone(),
        };
        self.culprit = Some(Culprit { slot, at, cause });
        Some(refused)
    }

    pub fn dead_letter_written(&mut self, written: Result<(), String>) {
        let Some(Culprit { slot, at, cause }) = self.culprit.take() else {
            return;
        };
        match (written, self.slot_mut(slot)) {
            (Ok(()), Some(slot)) => {
                slot.set(at..at + 1, State::Done);
                (self.suspects_per_send, self.fruitless_rounds) = (usize::MAX, 0);
                self.tidy();
            }
            (Ok(()), None) => {}
            (Err(obstacle), _) => {
                self.failure = Some(format!(
                    "{obstacle}. Until then a refused point waits: {cause}"
                ));
                self.is_draining = !self.flights.is_empty();
            }
        }
    }

    /// Why it must back off, once nothing is in flight.
    pub fn take_failure(&mut self) -> Option<String> {
        self.failure.take_if(|_| self.flights.is_empty())
    }
}
