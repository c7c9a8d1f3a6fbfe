//! Making a partition's next send: one batch, or a run of single points.

use std::ops::Range;
use std::time::Instant;

use sdp_formats::batching::{BatchCompression, Encoded, Encoder};
use sdp_formats::message::Message;
use sdp_formats::point::is_unchecked;

use super::{Culprit, Flight, Track};
use crate::connection::MAX_MESSAGES_PER_SEND;
use crate::delivery::rate::RateLimit;
use crate::delivery::slot::{Slot, State};

/// Room for a batch's key and headers, under a limit on the whole message.
const KEY_BYTES: usize = 300;
/// For a point that has kept its mark through the check. Its dead letter gets the full cause.
const FAILS_ITS_SCHEMA: &str = "it does not meet its schema";

/// What bounds a send, beside the partition's own window.
pub(in crate::delivery) struct Rules<'a> {
    pub encoder: &'a Encoder,
    pub rate: &'a mut RateLimit,
    /// The broker's own word.
    pub max_message_bytes: Option<usize>,
    pub wants_slots: bool,
    /// Memory's bounds on a message and on the window.
    pub max_batch_bytes: usize,
    pub max_flying_bytes: usize,
    /// The destination holds messages until a flush, so there is no window.
    pub awaits_flush: bool,
    /// It keeps its own copy of them, and never refuses one.
    pub gathers: bool,
    pub link_bytes: usize,
}

pub(in crate::delivery) struct Outgoing {
    pub messages: Vec<Message>,
    /// It is less than its batch, for the broker's sake.
    pub is_split: bool,
}

impl Track {
    /// `None` if nothing may go yet, or if the next point proves to be a culprit.
    pub fn send(&mut self, id: u64, rules: &mut Rules<'_>, now: Instant) -> Option<Outgoing> {
        if self.is_draining || self.culprit.is_some() || !self.has_waiting() {
            return None;
        }
        self.caution.forget_if_old(now);
        let window = match rules.awaits_flush {
            true => usize::MAX,
            false => self.window.bytes().min(rules.max_flying_bytes),
        };
        let safe_bytes = self
            .caution
            .flying_bytes()
            .saturating_sub(self.flying_bytes);
        let room_bytes = window.saturating_sub(self.flying_bytes).min(safe_bytes);
        let limit = (rules.max_message_bytes.into_iter())
            .chain(self.caution.message_bytes())
            .min();
        let (is_first, number) = (self.flights.is_empty(), self.waiting_from);
        if room_bytes == 0 && !is_first {
            return None;
        }
        let slot = self.slots.get_mut((number - self.first_slot) as usize)?;
        let (mut points, state) = slot.next_waiting()?;
        let is_suspect = state == State::Suspect;
        if is_suspect {
            points.end = points.start + points.len().min(self.suspects_per_send);
        }
        let next_points = if slot.is_singles { 1 } else { points.len() };
        if !is_first && (is_suspect || slot.stored_bytes(next_points) > safe_bytes) {
            return None;
        }

        let encoded = match slot.is_singles {
            true => singles(slot, points.clone(), room_bytes, rules, now).map(|it| (it, false)),
            false => batch(slot, points.clone(), limit, rules).map(|message| {
                rules.rate.spend(message.size(), now);
                let end = points.start + message.id.count;
                let is_split = limit.is_some()
                    && end < points.end
                    && !slot.records(end..end + 1).any(is_unchecked);
                (vec![message], is_split)
            }),
        };
        let (messages, is_split) = match encoded {
            Ok(encoded) => encoded,
            Err(cause) => {
                let (slot, at) = (number, points.start);
                self.culprit = Some(Culprit { slot, at, cause });
                return None;
            }
        };
        points.end = points.start + messages.iter().map(|it| it.id.count).sum::<usize>();
        slot.set(points.clone(), State::Flying);
        if rules.gathers && slot.waiting() == 0 {
            self.held_bytes -= slot.held_bytes();
            slot.forget_records();
            self.held_bytes += slot.held_bytes();
        }

        let sizes: Vec<usize> = messages.iter().map(Message::size).collect();
        let bytes = sizes.iter().sum();
        match self.flights.back_mut() {
            Some(before) => before.is_alone = false,
            None => self.heard_at = now,
        }
        self.flights.push_back(Flight {
            id,
            slot: number,
            points,
            is_singles: slot.is_singles,
            is_alone: is_first && sizes.len() == 1,
            sizes,
            bytes,
            sent_at: now,
            link_bytes: rules.link_bytes + bytes,
        });
        self.flying_bytes += bytes;
        self.is_draining = is_suspect || self.caution.doubts(bytes);
        self.tidy();
        Some(Outgoing { messages, is_split })
    }
}

/// At least one, or why the first cannot go.
fn singles(
    slot: &Slot,
    points: Range<usize>,
    room_bytes: usize,
    rules: &mut Rules<'_>,
    now: Instant,
) -> Result<Vec<Message>, String> {
    let (owner, mut scratch, mut bytes) = (slot.owner(), Vec::new(), 0);
    let mut messages = Vec::with_capacity(points.len().min(MAX_MESSAGES_PER_SEND));
    let checked = (slot.records(points.clone())).take_while(|it| !is_unchecked(*it));
    let records = points.zip(checked);
    for (at, record) in records.take(MAX_MESSAGES_PER_SEND) {
        let key = (&mut scratch, rules.wants_slots);
        let message = (rules.encoder).single(record, slot.id(at..at + 1), &owner, key);
        let size = message.size();
        bytes += size;
        if !messages.is_empty() && (bytes > room_bytes || rules.rate.held_until(now).is_some()) {
            break;
        }
        rules.rate.spend(size, now);
        messages.push(message);
    }
    match messages.is_empty() {
        true => Err(FAILS_ITS_SCHEMA.into()),
        false => Ok(messages),
    }
}

/// As many of the points as fit `limit`, and at least one.
fn batch(
    slot: &Slot,
    mut points: Range<usize>,
    limit: Option<usize>,
    rules: &Rules<'_>,
) -> Encoded {
    // How large a compressed body will be is known only afterwards.
    let body_limit = limit.filter(|_| rules.encoder.batching.compression == BatchCompression::None);
    let body_limit = body_limit.map_or(usize::MAX, |limit| limit.saturating_sub(KEY_BYTES));
    loop {
        let sizes = (
            slot.stored_bytes(points.len()),
            body_limit.min(rules.max_batch_bytes),
        );
        let checked = (slot.records(points.clone())).take_while(|it| !is_unchecked(*it));
        let (mut records, id) = (checked.peekable(), slot.id(points.clone()));
        records.peek().ok_or(FAILS_ITS_SCHEMA)?;
        let message = rules.encoder.batch(records, id, &slot.avro, sizes)?;
        if message.id.count == 1 || limit.is_none_or(|limit| message.size() <= limit) {
            return Ok(message);
        }
        points.end = points.start + message.id.count / 2;
    }
}
