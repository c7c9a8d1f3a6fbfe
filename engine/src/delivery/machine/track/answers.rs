//! The one rule for every answer that a destination can give.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::state::{Culprit, InFlight, Track};
use crate::connection::{Answers, Refusal};
use crate::delivery::machine::action::Acked;
use crate::delivery::machine::held_batch::State;
use crate::delivery::machine::link::Speed;
use crate::delivery::machine::window::Ack;
use crate::progress::Part;

/// Finding one culprit among all that can be in flight takes fewer.
const MAX_ROUNDS_WITHOUT_ACK: u32 = 24;
/// A broker that asks for longer is asked again after this, in case it was mistaken.
const MAX_THROTTLE_WAIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(in crate::delivery::machine) struct Outcome {
    pub acked: Acked,
    /// The broker itself spoke, with an ack or a verdict.
    pub is_from_broker: bool,
    /// A message is to be tried again, for a cause that may be the connection's.
    pub has_failed: bool,
    /// Why a send has failed that was out for a whole send timeout. Such is the end of a step that
    /// has a deadline in the destination's own client.
    pub timed_out: Option<String>,
    /// The broker itself asked for a pause.
    pub is_throttled: bool,
    /// Why batches must now be smaller.
    pub too_large: Option<String>,
    /// Why a message has failed that later ones are to pass.
    pub passed: Option<String>,
    /// If the acked points are live, how long they waited to be sent. A slow destination keeps each
    /// point waiting for one ack, whatever their order, so that time is left out.
    pub live_wait: Option<Duration>,
}

/// What the answers to one send add up to.
#[derive(Default)]
struct Tally {
    acked_bytes: usize,
    any_acked: bool,
    refused_messages: usize,
    /// A message was too large, but others were in flight and may have shared its request.
    is_request_too_large: bool,
}

impl Track {
    pub fn answered(
        &mut self,
        number: u64,
        answers: Answers,
        speed: &mut Speed,
        send_timeout: Duration,
        now: Instant,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let at = self.in_flight.iter().position(|it| it.number == number);
        let Some(send) = at.and_then(|at| self.in_flight.remove(at)) else {
            return outcome;
        };
        let bytes_in_flight = self.bytes_in_flight;
        if !send.is_handed_over {
            self.bytes_in_flight -= send.bytes;
        }
        (self.heard_at, self.gave_up_at) = (now, None);

        let tally = self.apply_answers(&send, answers, &mut outcome, now);
        if tally.is_request_too_large && !std::mem::replace(&mut self.has_lowered_limit, true) {
            self.size_limits.request_too_large(bytes_in_flight, now);
        }
        if send.message_bytes.len() > 1 && tally.refused_messages > 0 {
            self.suspects_per_send = (tally.refused_messages / 2).max(1);
        }
        outcome.is_from_broker = tally.any_acked || tally.refused_messages > 0;
        self.is_answering = outcome.is_from_broker;
        if outcome.is_from_broker || outcome.is_throttled {
            self.has_timed_out = false;
        } else if outcome.has_failed && !send.is_handed_over && now >= send.sent_at + send_timeout {
            self.has_timed_out = true;
            // A message that others are to pass would be the first again on a new connection.
            outcome.timed_out = self.failure.clone().filter(|_| outcome.passed.is_none());
        }
        if tally.any_acked {
            let ack = Ack {
                bytes: tally.acked_bytes,
                bytes_in_flight,
                latency: now - send.sent_at,
                is_of_singles: send.is_singles,
            };
            speed.answered(ack.latency);
            self.window.latency = ack.latency;
            if !send.is_handed_over {
                speed.crossed(send.link_bytes, ack.latency);
                self.window.crossed(ack, send_timeout / 4, now);
            }
            (self.rounds_without_ack, self.acked_at) = (0, Some(now));
            if tally.refused_messages == 0 && self.failure.is_none() {
                self.suspects_per_send = self.suspects_per_send.saturating_mul(2);
                self.unacked_since = self.in_flight.front().map(|next| next.sent_at);
                self.fault = None;
                self.backoff.reset();
            }
        } else if outcome.is_from_broker {
            speed.answered(now - send.sent_at);
        }
        if self.in_flight.is_empty() && std::mem::take(&mut self.is_draining) {
            self.has_lowered_limit = false;
            self.rounds_without_ack += u32::from(!tally.any_acked);
            if self.rounds_without_ack > MAX_ROUNDS_WITHOUT_ACK {
                self.fail(
                    "the broker keeps refusing messages without saying which one is at fault; see \
                     the broker's log",
                );
            }
        }
        self.held_mut(send.batch.part).tidy();
        outcome
    }

    /// Gives the points of each message the state that its answer calls for.
    fn apply_answers(
        &mut self,
        send: &InFlight,
        answers: Answers,
        outcome: &mut Outcome,
        now: Instant,
    ) -> Tally {
        let unanswered = || {
            Err(Refusal::TryAgain(
                "the broker left a message unanswered".into(),
            ))
        };
        let answers = (answers.into_iter()).chain(std::iter::repeat_with(unanswered));
        let (mut tally, part) = (Tally::default(), send.batch.part);
        let points_per_message = send.points.len() / send.message_bytes.len();
        for (index, (&bytes, answer)) in send.message_bytes.iter().zip(answers).enumerate() {
            let start = send.points.start + index * points_per_message;
            let points = start..start + points_per_message;
            let state = match answer {
                Ok(()) => {
                    (tally.acked_bytes, tally.any_acked) = (tally.acked_bytes + bytes, true);
                    self.note_stored(send, &[points], bytes, outcome, now);
                    continue;
                }
                Err(Refusal::RejectedPoints(named)) => {
                    let stored = self.note_culprits(send.batch, points, named);
                    if stored.is_empty() {
                        tally.refused_messages += 1;
                    } else {
                        (tally.acked_bytes, tally.any_acked) = (tally.acked_bytes + bytes, true);
                        self.note_stored(send, &stored, bytes, outcome, now);
                    }
                    continue;
                }
                Err(Refusal::TryAgain(cause)) => self.note_failure(send, cause, outcome, now),
                Err(Refusal::Busy { cause, wait }) => {
                    outcome.is_throttled = true;
                    self.note_throttling(cause, wait.unwrap_or_default(), now)
                }
                Err(Refusal::Resend) => State::Waiting,
                Err(refusal) => {
                    tally.refused_messages += 1;
                    tally.is_request_too_large |=
                        !send.is_alone && matches!(refusal, Refusal::TooLarge(_));
                    self.narrow_down(send, refusal, outcome, now);
                    State::Suspect
                }
            };
            if matches!(state, State::Waiting | State::Suspect) {
                self.is_draining = true;
                self.held_mut(part).note_waiting(send.batch.number);
            }
            let Some(batch) = self.held_mut(part).get_mut(send.batch.number) else {
                continue;
            };
            batch.set(points, state);
            if !batch.has_records() {
                self.fail("the destination refused a message that it had already buffered");
            }
        }
        tally
    }

    /// The destination has stored these stretches of one message, which had `bytes`.
    fn note_stored(
        &mut self,
        send: &InFlight,
        stored: &[Range<usize>],
        bytes: usize,
        outcome: &mut Outcome,
        now: Instant,
    ) {
        self.size_limits.acked(bytes);
        let Some(batch) = self.held_mut(send.batch.part).get_mut(send.batch.number) else {
            return;
        };
        let changed = stored
            .iter()
            .map(|it| batch.set(it.clone(), State::Done))
            .sum();
        if changed == 0 {
            return;
        }
        outcome.acked.messages.push((changed, bytes));
        for points in stored {
            batch.add_runs(points.clone(), &mut outcome.acked.points);
        }
        outcome.acked.arrived_ms = (batch.unfinished() == 0).then_some(batch.arrived_ms);
        if send.batch.part == Part::Live && outcome.live_wait.is_none() {
            let latency = now - send.sent_at;
            outcome.live_wait = Some(batch.age(send.sent_at).saturating_sub(latency));
        }
    }

    /// Returns the state for the failed points. If they fail on a retry too, the fault may be theirs
    /// alone, so others are tried meanwhile. A second failure shows that it is not.
    fn note_failure(
        &mut self,
        send: &InFlight,
        cause: String,
        outcome: &mut Outcome,
        now: Instant,
    ) -> State {
        outcome.has_failed = true;
        let is_first_of_retry = self.fault.is_some() && self.failure.is_none();
        self.failure.get_or_insert(cause);
        self.passing_until = None;
        if !send.may_be_passed || !is_first_of_retry {
            return State::Waiting;
        }
        self.passing_until = Some(now + self.backoff.next());
        outcome.passed.clone_from(&self.failure);
        State::Passed
    }

    /// No later message passes one that was throttled, since the pause is for all of them.
    fn note_throttling(&mut self, cause: String, wait: Duration, now: Instant) -> State {
        self.fail(&cause);
        let until = now + wait.min(MAX_THROTTLE_WAIT);
        self.throttled_until = self.throttled_until.max(Some(until));
        State::Waiting
    }

    /// Takes one step towards the point that is to blame for a refusal.
    fn narrow_down(
        &mut self,
        send: &InFlight,
        refusal: Refusal,
        outcome: &mut Outcome,
        now: Instant,
    ) {
        let points = send.points.len();
        match refusal {
            // Each of these batches goes again whole, but alone.
            _ if !send.is_alone && send.message_bytes.len() == 1 => {
                self.suspects_per_send = usize::MAX;
            }
            _ if !send.is_alone => {}
            Refusal::TooLarge(cause) if points > 1 => {
                self.size_limits.batch_too_large(send.bytes, now);
                self.suspects_per_send = points.div_ceil(2);
                outcome.too_large = Some(cause);
            }
            Refusal::Rejected(_) if points > 1 => self.suspects_per_send = points.div_ceil(2),
            Refusal::TooLarge(cause) | Refusal::Rejected(cause) => {
                // One point was to blame, so the others need no limit.
                self.size_limits.forget_refusals();
                self.culprits.push_back(Culprit {
                    batch: send.batch,
                    index: send.points.start,
                    cause,
                });
            }
            Refusal::TryAgain(_)
            | Refusal::Busy { .. }
            | Refusal::RejectedPoints(_)
            | Refusal::Resend => {}
        }
    }

    pub(super) fn fail(&mut self, cause: &str) {
        self.failure.get_or_insert_with(|| cause.to_owned());
        self.passing_until = None;
    }

    /// Why it must back off, once nothing is in flight.
    pub fn take_failure(&mut self, now: Instant) -> Option<String> {
        let is_passing = self.passing_until.is_some_and(|until| now < until);
        self.failure
            .take_if(|_| self.in_flight.is_empty() && !is_passing)
    }
}
