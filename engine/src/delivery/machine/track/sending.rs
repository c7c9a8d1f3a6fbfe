//! Making a partition's next send: one batch, or a run of single points.

use std::ops::Range;
use std::time::Instant;

use sdp_formats::batching::{BatchCompression, Encoded, Encoder};
use sdp_formats::message::Message;
use sdp_formats::point::is_unchecked;

use super::state::{BatchRef, Culprit, InFlight, Track};
use crate::connection::MAX_MESSAGES_PER_SEND;
use crate::delivery::machine::held_batch::{HeldBatch, State};
use crate::delivery::machine::rate::RateLimit;
use crate::progress::Part;

/// Room for a batch's key and headers, under a limit on the whole message.
const KEY_BYTES: usize = 300;
/// For a point that has kept its mark through the check. Its feed works out the full cause.
const FAILS_ITS_CHECK: &str = "it has not passed the checks of its format, filter and schema";

/// What bounds a send, beside the partition's own window.
pub(in crate::delivery::machine) struct SendLimits<'a> {
    pub encoder: &'a Encoder,
    pub rate: &'a mut RateLimit,
    /// The limit that the broker has announced.
    pub max_message_bytes: Option<usize>,
    pub wants_slots: bool,
    /// These two come from the publisher's share of memory.
    pub max_batch_bytes: usize,
    pub max_bytes_in_flight: usize,
    /// For one send of single points, so that a backlog does not hold up the live ones.
    pub max_singles_bytes: usize,
    /// The destination answers only after a flush, so there is no window.
    pub awaits_flush: bool,
    /// It keeps its own copy of the messages, and never refuses one.
    pub gathers: bool,
    /// It stores a partition's messages in their order, but may refuse one and take the next.
    pub keeps_order: bool,
    /// What all partitions have in flight.
    pub link_bytes: usize,
}

pub(in crate::delivery::machine) struct Outgoing {
    pub messages: Vec<Message>,
    pub points: usize,
    pub bytes: usize,
    /// It is less than its batch, because of a limit of the broker's.
    pub is_split: bool,
}

impl Track {
    /// `None` if nothing may go yet, or if the next point proves to be a culprit.
    pub fn send(
        &mut self,
        number: u64,
        part: Part,
        limits: &mut SendLimits<'_>,
        now: Instant,
    ) -> Option<Outgoing> {
        if self.is_draining || !self.culprits.is_empty() || !self.held(part).has_waiting() {
            return None;
        }
        if self.passing_until.is_some_and(|until| until <= now) {
            return None;
        }
        self.size_limits.forget_if_old(now);
        let window_bytes = match limits.awaits_flush {
            true => usize::MAX,
            false => self.window.bytes().min(limits.max_bytes_in_flight),
        };
        let safe_bytes = (self.size_limits.bytes_in_flight()).saturating_sub(self.bytes_in_flight);
        let room_bytes = (window_bytes.saturating_sub(self.bytes_in_flight)).min(safe_bytes);
        let max_message_bytes = (limits.max_message_bytes.into_iter())
            .chain(self.size_limits.message_bytes())
            .min();
        let (is_first, is_link_free) = (self.in_flight.is_empty(), self.is_link_free());
        if room_bytes == 0 && !is_link_free {
            return None;
        }
        let at = self.next_batch(part)?;
        let held = &mut self.held[at.part as usize];
        let batch = held.get_mut(at.number)?;
        let (mut points, state) = batch.next_waiting()?;
        let (is_suspect, is_singles) = (state == State::Suspect, batch.is_singles);
        if is_suspect {
            points.end = points.start + points.len().min(self.suspects_per_send);
        }
        let next_points = if is_singles { 1 } else { points.len() };
        if is_suspect && !is_first || batch.stored_bytes(next_points) > safe_bytes && !is_link_free
        {
            return None;
        }

        let encoded = match is_singles {
            true => encode_singles(batch, points.clone(), room_bytes, limits, now),
            false => {
                encode_batch(batch, points.clone(), max_message_bytes, limits).map(|message| {
                    limits.rate.spend(message.size(), now);
                    vec![message]
                })
            }
        };
        let messages = match encoded {
            Ok(messages) => messages,
            Err(cause) => {
                self.culprits.push_back(Culprit {
                    batch: at,
                    index: points.start,
                    cause,
                });
                return None;
            }
        };
        let end = points.start + messages.iter().map(|it| it.id.count).sum::<usize>();
        let is_split = !is_singles
            && max_message_bytes.is_some()
            && end < points.end
            && !batch.records(end..end + 1).any(is_unchecked);
        points.end = end;
        batch.set(points.clone(), State::InFlight);
        if limits.gathers && batch.waiting() == 0 {
            held.resize(at.number, HeldBatch::forget_records);
        }
        held.tidy();

        let message_bytes: Vec<usize> = messages.iter().map(Message::size).collect();
        let bytes = message_bytes.iter().sum();
        // Were it refused and split, its points would arrive after those that had followed it.
        let may_be_refused =
            limits.keeps_order && !is_singles && self.size_limits.is_unproven(bytes);
        self.is_draining = is_suspect || may_be_refused || self.size_limits.is_doubtful(bytes);
        let outgoing = Outgoing {
            messages,
            points: points.len(),
            bytes,
            is_split,
        };
        self.add_in_flight(InFlight {
            number,
            batch: at,
            points,
            is_singles,
            may_be_passed: !limits.keeps_order && !limits.awaits_flush,
            is_handed_over: false,
            is_alone: is_first && message_bytes.len() == 1,
            message_bytes,
            bytes,
            sent_at: now,
            link_bytes: limits.link_bytes + bytes,
        });
        Some(outgoing)
    }

    /// The next of `part` to send. But a suspect can go only alone, so one in the other part goes
    /// first, or it would wait for ever.
    fn next_batch(&mut self, part: Part) -> Option<BatchRef> {
        let other = self.held_mut(part.other());
        let suspect = other.next_waiting().filter(|&number| {
            let next = other.get_mut(number).and_then(HeldBatch::next_waiting);
            next.is_some_and(|(_, state)| state == State::Suspect)
        });
        let (part, number) = match suspect {
            Some(number) => (part.other(), number),
            None => (part, self.held(part).next_waiting()?),
        };
        Some(BatchRef { part, number })
    }

    fn add_in_flight(&mut self, send: InFlight) {
        match self.in_flight.back_mut() {
            Some(before) => before.is_alone = false,
            None => self.heard_at = send.sent_at,
        }
        self.unacked_since.get_or_insert(send.sent_at);
        self.bytes_in_flight += send.bytes;
        self.in_flight.push_back(send);
    }
}

/// Gives at least one message, or the reason why the first point cannot go.
fn encode_singles(
    batch: &HeldBatch,
    points: Range<usize>,
    room_bytes: usize,
    limits: &mut SendLimits<'_>,
    now: Instant,
) -> Result<Vec<Message>, String> {
    let room_bytes = room_bytes.min(limits.max_singles_bytes);
    let (owner, mut scratch, mut bytes) = (batch.owner(), Vec::new(), 0);
    let mut messages = Vec::with_capacity(points.len().min(MAX_MESSAGES_PER_SEND));
    let checked = (batch.records(points.clone())).take_while(|it| !is_unchecked(*it));
    let records = points.zip(checked);
    for (at, record) in records.take(MAX_MESSAGES_PER_SEND) {
        let key = (&mut scratch, limits.wants_slots);
        let message = (limits.encoder).single(record, batch.id(at..at + 1), &owner, key);
        let size = message.size();
        bytes += size;
        if !messages.is_empty() && (bytes > room_bytes || limits.rate.held_until(now).is_some()) {
            break;
        }
        limits.rate.spend(size, now);
        messages.push(message);
    }
    match messages.is_empty() {
        true => Err(FAILS_ITS_CHECK.into()),
        false => Ok(messages),
    }
}

/// Makes one message of as many of the points as fit `limit`, and of at least one.
fn encode_batch(
    batch: &HeldBatch,
    mut points: Range<usize>,
    limit: Option<usize>,
    limits: &SendLimits<'_>,
) -> Encoded {
    // How large a compressed body will be is known only afterwards.
    let body_limit =
        limit.filter(|_| limits.encoder.batching.compression == BatchCompression::None);
    let body_limit = body_limit.map_or(usize::MAX, |limit| limit.saturating_sub(KEY_BYTES));
    loop {
        let sizes = (
            batch.stored_bytes(points.len()),
            body_limit.min(limits.max_batch_bytes),
        );
        let checked = (batch.records(points.clone())).take_while(|it| !is_unchecked(*it));
        let (mut records, id) = (checked.peekable(), batch.id(points.clone()));
        records.peek().ok_or(FAILS_ITS_CHECK)?;
        let message = limits.encoder.batch(records, id, &batch.avro, sizes)?;
        if message.id.count == 1 || limit.is_none_or(|limit| message.size() <= limit) {
            return Ok(message);
        }
        points.end = points.start + message.id.count / 2;
    }
}
