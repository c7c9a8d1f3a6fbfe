//! What a track knows.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::delivery::machine::held::Held;
use crate::delivery::machine::link::Backoff;
use crate::delivery::machine::size_limits::SizeLimits;
use crate::delivery::machine::window::Window;
use crate::progress::{Part, Progress};
use crate::waiters::Run;

/// After this much silence, other tracks no longer wait for this one.
const STALL: Duration = Duration::from_secs(1);

pub(in crate::delivery::machine) struct Track {
    pub window: Window,
    /// While it backs off, it holds nothing.
    pub retry_at: Option<Instant>,
    /// Where order does not count, a message that keeps failing backs off by itself until then.
    pub passing_until: Option<Instant>,
    /// The broker has asked for a pause until then.
    pub throttled_until: Option<Instant>,
    pub fault: Option<Fault>,
    /// When it last had an answer, or began to wait for one.
    pub heard_at: Instant,
    pub acked_at: Option<Instant>,
    /// When a send was last handed over, if its destination does that.
    pub handed_over_at: Option<Instant>,
    /// When the connection was last told to give up on it.
    pub gave_up_at: Option<Instant>,
    /// A send has failed after a whole send timeout, and the broker has not spoken to it since.
    pub has_timed_out: bool,
    /// No trouble has shown since its last ack or verdict, or since the connection was replaced. Any
    /// fault is then an old one or our own, such as a lack of room for a dead letter.
    pub is_answering: bool,
    pub(super) backoff: Backoff,
    /// One for each [`Part`].
    pub(super) held: [Held; 2],
    pub(super) in_flight: VecDeque<InFlight>,
    pub(super) bytes_in_flight: usize,
    /// When the oldest send began that has not been acked.
    pub(super) unacked_since: Option<Instant>,
    pub(super) size_limits: SizeLimits,
    /// Nothing more is sent until every answer is in. From then until now is one round.
    pub(super) is_draining: bool,
    /// The limit on bytes in flight is lowered only once in a round.
    pub(super) has_lowered_limit: bool,
    /// It backs off, for this reason, once every answer is in.
    pub(super) failure: Option<String>,
    /// Points that were refused among others go again this many at a time, to find the culprit.
    pub(super) suspects_per_send: usize,
    pub(super) rounds_without_ack: u32,
    pub(super) culprits: VecDeque<Culprit>,
}

pub(in crate::delivery::machine) struct Fault {
    pub cause: String,
    pub since: Instant,
    /// When the first send began that failed.
    pub sent_at: Instant,
    /// The broker answers, and says that the fault is this partition's.
    pub is_blamed: bool,
}

/// One send that has no answer yet.
pub(super) struct InFlight {
    pub number: u64,
    pub batch: BatchRef,
    pub points: Range<usize>,
    pub is_singles: bool,
    pub message_bytes: Vec<usize>,
    pub bytes: usize,
    pub sent_at: Instant,
    /// What all partitions had in flight then, this send included.
    pub link_bytes: usize,
    /// It is one message, and nothing else has been in flight beside it.
    pub is_alone: bool,
    /// Should it fail, later sends need not wait for it.
    pub may_be_passed: bool,
    /// The server has it, so its bytes no longer count as in flight.
    pub is_handed_over: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BatchRef {
    pub part: Part,
    pub number: u64,
}

/// A point that is to blame for a refusal, until the feed has disposed of it.
pub(super) struct Culprit {
    pub batch: BatchRef,
    pub index: usize,
    pub cause: String,
}

impl Track {
    pub fn new(live: Held, backlog: Held, partitions: u32, now: Instant) -> Self {
        Self {
            window: Window::new(partitions),
            retry_at: None,
            passing_until: None,
            throttled_until: None,
            fault: None,
            heard_at: now,
            acked_at: None,
            handed_over_at: None,
            gave_up_at: None,
            has_timed_out: false,
            is_answering: false,
            backoff: Backoff::default(),
            held: [live, backlog],
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            unacked_since: None,
            size_limits: SizeLimits::default(),
            is_draining: false,
            has_lowered_limit: false,
            failure: None,
            suspects_per_send: usize::MAX,
            rounds_without_ack: 0,
            culprits: VecDeque::new(),
        }
    }

    pub fn inherit(&mut self, earlier: Self) {
        (self.window, self.size_limits) = (earlier.window, earlier.size_limits);
        (self.fault, self.backoff) = (earlier.fault, earlier.backoff);
    }

    pub fn held(&self, part: Part) -> &Held {
        &self.held[part as usize]
    }

    pub fn held_mut(&mut self, part: Part) -> &mut Held {
        &mut self.held[part as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.held.iter().all(Held::is_empty)
    }

    pub fn has_any_waiting(&self) -> bool {
        self.held.iter().any(Held::has_waiting)
    }

    pub fn held_bytes(&self) -> usize {
        self.held.iter().map(Held::bytes).sum()
    }

    pub fn sends_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    pub fn sends_in_flight_of(&self, part: Part) -> usize {
        let sends = self.in_flight.iter().filter(|it| it.batch.part == part);
        sends.count()
    }

    /// What may have to cross the link before its oldest send is answered. Its later sends count
    /// too, since a client may have joined them all into one request.
    pub fn bytes_ahead(&self) -> usize {
        let ends = self
            .in_flight
            .front()
            .into_iter()
            .chain(self.in_flight.back());
        ends.map(|send| send.link_bytes).max().unwrap_or(0)
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Whether it is backing off, or is about to.
    pub fn has_failed(&self) -> bool {
        self.retry_at.is_some() || self.failure.is_some()
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        self.is_silent_beyond(Duration::ZERO, now)
    }

    /// Whether it is stalled even if an answer may take `expected`.
    pub fn is_silent_beyond(&self, expected: Duration, now: Instant) -> bool {
        !self.in_flight.is_empty()
            && (self.fault.is_some() || now >= self.heard_at + STALL + expected)
    }

    /// Whether a rewind would cost it answers, or what it has learnt in its search for a culprit.
    pub fn is_under_way(&self) -> bool {
        !self.in_flight.is_empty()
            || self.rounds_without_ack > 0
            || self.failure.is_some()
            || !self.culprits.is_empty()
    }

    /// Forgets all that it holds or has in flight. It must be off its scans.
    pub fn rewind(&mut self, earlier: &mut Progress) {
        for part in Part::BOTH {
            if !self.held(part).is_empty() {
                self.held_mut(part).rewind(earlier.of_part_mut(part));
            }
        }
        (self.in_flight, self.bytes_in_flight) = (VecDeque::new(), 0);
        (self.is_draining, self.has_lowered_limit) = (false, false);
        (self.failure, self.gave_up_at) = (None, None);
        self.culprits.clear();
        (self.rounds_without_ack, self.passing_until) = (0, None);
    }

    pub fn set_fault(&mut self, cause: String, is_blamed: bool, now: Instant) {
        let earlier = self.fault.take();
        self.fault = Some(Fault {
            cause,
            since: earlier.as_ref().map_or(now, |it| it.since),
            sent_at: self.unacked_since.unwrap_or(now),
            is_blamed,
        });
    }

    pub fn back_off(&mut self, partitions: u32, now: Instant) {
        // A message that was passed has had its backoff.
        let own = (self.passing_until).or_else(|| Some(now + self.backoff.next()));
        self.retry_at = own.max(self.throttled_until);
        self.window = Window::new(partitions);
    }

    /// Whether the broker says just now that the fault is this partition's.
    pub fn is_blamed(&self) -> bool {
        !self.is_answering && self.fault.as_ref().is_some_and(|it| it.is_blamed)
    }

    /// Cuts its backoff short, but no pause that the broker has asked for. Its fault stays for status
    /// to show, and is not held against the successor's first answer.
    pub fn meet_successor(&mut self, now: Instant) {
        (self.is_answering, self.has_timed_out) = (true, false);
        let soonest = self.throttled_until.map_or(now, |until| until.max(now));
        self.retry_at = self.retry_at.map(|_| soonest);
        self.passing_until = self.passing_until.map(|_| now);
    }

    /// The new connection may take another route, so the window starts over.
    pub fn reset_for_new_connection(&mut self, partitions: u32) {
        (self.retry_at, self.throttled_until, self.fault) = (None, None, None);
        (self.acked_at, self.unacked_since) = (None, None);
        self.has_timed_out = false;
        self.window = Window::new(partitions);
    }

    pub fn unfinished_runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        // The backlog comes first in the log.
        for part in [Part::Backlog, Part::Live] {
            self.held(part).add_unfinished_runs(&mut runs);
        }
        runs
    }
}
