//! One partition's delivery: the points that it holds, in their order, and its sends in flight.

mod answers;
mod sending;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use sdp_storage::{Cursor, Position};

use super::caution::Caution;
use super::link::Backoff;
use super::slot::{Slot, State};
use super::window::Window;
use crate::progress::Progress;
use crate::waiters::Run;

pub(super) use self::sending::Rules;

struct Flight {
    id: u64,
    slot: u64,
    points: Range<usize>,
    is_singles: bool,
    /// Of each message.
    sizes: Vec<usize>,
    bytes: usize,
    sent_at: Instant,
    /// What all partitions had in flight then, itself included.
    link_bytes: usize,
    /// It is one message, and nothing else has been in flight beside it.
    is_alone: bool,
}

/// A point that is to blame, until its dead letter is written.
struct Culprit {
    slot: u64,
    at: usize,
    cause: String,
}

pub(super) struct Track {
    /// Covers what it holds or is done with. While it is on a scan, so does that scan's cursor.
    pub loaded: Cursor,
    pub scan: Option<usize>,
    pub window: Window,
    /// While it backs off, it holds nothing.
    pub retry_at: Option<Instant>,
    /// Why it is failing, and since when.
    pub fault: Option<(String, Instant)>,
    /// When it last had an answer, or began to wait for one.
    pub heard_at: Instant,
    /// When the connection was last told to give up on it.
    pub gave_up_at: Option<Instant>,
    pub backoff: Backoff,
    slots: VecDeque<Slot>,
    first_slot: u64,
    /// No slot before this one has a point that waits.
    waiting_from: u64,
    held_bytes: usize,
    flights: VecDeque<Flight>,
    flying_bytes: usize,
    caution: Caution,
    /// Nothing more is sent until every answer is in.
    is_draining: bool,
    /// In this round, so that one crowd counts once.
    has_grown_cautious: bool,
    /// It backs off, for this reason, once every answer is in.
    failure: Option<String>,
    /// How many suspects go together.
    suspects_per_send: usize,
    fruitless_rounds: u32,
    culprit: Option<Culprit>,
}

impl Track {
    pub fn new(done: Cursor, partitions: u32, now: Instant) -> Self {
        Self {
            loaded: done,
            scan: None,
            window: Window::new(partitions),
            retry_at: None,
            fault: None,
            heard_at: now,
            gave_up_at: None,
            backoff: Backoff::default(),
            slots: VecDeque::new(),
            first_slot: 0,
            waiting_from: 0,
            held_bytes: 0,
            flights: VecDeque::new(),
            flying_bytes: 0,
            caution: Caution::default(),
            is_draining: false,
            has_grown_cautious: false,
            failure: None,
            suspects_per_send: usize::MAX,
            fruitless_rounds: 0,
            culprit: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn flights(&self) -> usize {
        self.flights.len()
    }

    pub fn flying_bytes(&self) -> usize {
        self.flying_bytes
    }

    /// What had to cross the link before its oldest send could be answered.
    pub fn bytes_ahead(&self) -> usize {
        self.flights.front().map_or(0, |flight| flight.link_bytes)
    }

    pub fn unfinished_points(&self) -> usize {
        self.slots.iter().map(Slot::unfinished).sum()
    }

    /// It is narrowing down a refusal, which a rewind would have it begin again.
    pub fn seeks_culprit(&self) -> bool {
        self.fruitless_rounds > 0
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting_from < self.first_slot + self.slots.len() as u64
    }

    pub fn add(&mut self, slot: Slot) {
        self.held_bytes += slot.held_bytes();
        self.slots.push_back(slot);
    }

    fn slot_mut(&mut self, slot: u64) -> Option<&mut Slot> {
        let at = slot.checked_sub(self.first_slot)?;
        self.slots.get_mut(at as usize)
    }

    /// Lets go of the oldest slots while they are done, and finds the first that waits.
    fn tidy(&mut self) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.unfinished() == 0) {
            self.first_slot += 1;
            self.held_bytes -= slot.held_bytes();
        }
        self.waiting_from = self.waiting_from.max(self.first_slot);
        while (self.slot_mut(self.waiting_from)).is_some_and(|slot| slot.waiting() == 0) {
            self.waiting_from += 1;
        }
    }

    /// What it is done with, if it holds anything: a cursor, and past a gap, into `beyond`.
    pub fn done(&self, beyond: &mut Progress) -> Option<Cursor> {
        let head = self.slots.front()?;
        let prefix = head.done_prefix();
        for (slot, start) in self
            .slots
            .iter()
            .zip([prefix].into_iter().chain(std::iter::repeat(0)))
        {
            for (number, position) in slot.done_from(start) {
                beyond.add_point(slot.stream, number, position);
            }
        }
        Some(head.through(prefix))
    }

    /// What it is done with once all in flight is acked, unless that is all that it has loaded.
    pub fn sent(&self) -> Option<Cursor> {
        let unsent = self.slots.iter().find(|slot| slot.waiting() > 0)?;
        Some(unsent.through(unsent.sent_prefix()))
    }

    /// Forgets all that it holds or has in flight. It must be off its scan.
    pub fn rewind(&mut self, beyond: &mut Progress) {
        if let Some(done) = self.done(beyond) {
            self.loaded = done;
        }
        self.first_slot += self.slots.len() as u64;
        self.waiting_from = self.first_slot;
        (self.slots, self.flights) = Default::default();
        (self.held_bytes, self.flying_bytes, self.fruitless_rounds) = (0, 0, 0);
        (self.is_draining, self.failure, self.culprit) = (false, None, None);
        (self.gave_up_at, self.has_grown_cautious) = (None, false);
    }

    pub fn set_fault(&mut self, cause: String, now: Instant) {
        let since = self.fault.take().map_or(now, |(_, since)| since);
        self.fault = Some((cause, since));
    }

    pub fn back_off(&mut self, partitions: u32, now: Instant) {
        self.retry_at = Some(now + self.backoff.next());
        self.window = Window::new(partitions);
    }

    /// For a new connection, whose link may be another.
    pub fn restart(&mut self, partitions: u32) {
        (self.retry_at, self.fault) = (None, None);
        self.window = Window::new(partitions);
    }

    /// Gives up the points before `end`. Those in flight may arrive all the same.
    pub fn discard_before(&mut self, end: Position) {
        let gone = Cursor::at(end);
        self.loaded = self.loaded.union(&gone);
        for slot in &mut self.slots {
            slot.set(0..slot.count_before(end), State::Done);
            slot.before = slot.before.union(&gone);
        }
        self.tidy();
    }

    pub fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        for slot in &self.slots {
            slot.add_runs(slot.done_prefix()..slot.len(), &mut runs);
        }
        runs
    }
}
