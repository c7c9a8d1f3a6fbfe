//! All that the machine knows. The files beside this one each add one of its duties.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_storage::Position;

use super::action::{Action, Notice};
use super::detour::Detour;
use super::link::{Backoff, Link, Speed};
use super::rate::RateLimit;
use super::track::Track;
use super::tracks::Tracks;
use crate::connection::Partitions;
use crate::progress::Progress;
use crate::settings::Publisher;

/// Delivers the points of one feed over one connection.
///
/// Its driver repeats three steps:
///
/// 1. It calls [`Machine::poll`] until that gives `None`, and carries out each [`Action`] before it
///    polls again.
/// 2. It sleeps until [`Machine::wake_at`], or until something happens.
/// 3. It reports what happened by an event: `connected`, `connection_failed`, `answered`,
///    `turn_given`, `more_is_sealed`, `name_moved`, `successor_connected` or `successor_failed`.
///
/// At any moment its owner may also call `configure`, `hold`, `hurry`, `retry_now` or
/// `discard_before`. The first two take effect once the sends in flight are answered.
///
/// A new machine does nothing until it is configured. It then connects, learns the topic's
/// partitions, and reads and sends for as long as the feed has points. It may be dropped without a
/// resend once [`Machine::is_at_rest`].
pub(crate) struct Machine {
    /// The settings that the connection and the tracks were made by.
    pub(super) publisher: Option<Arc<Publisher>>,
    pub(super) control: Control,
    pub(super) link: Link,
    /// Between attempts to connect.
    pub(super) backoff: Backoff,
    /// What the attempt to connect has long been waiting for.
    pub(super) slow_step: Option<String>,
    pub(super) renewal: Renewal,
    pub(super) speed: Speed,
    pub(super) rate: Option<RateLimit>,
    pub(super) terms: Option<Terms>,
    /// What was done with before the tracks were made, or lies past a gap that they went back to.
    pub(super) earlier: Progress,
    pub(super) tracks: Option<Tracks>,
    pub(super) detour: Detour,
    pub(super) turn: Turn,
    pub(super) unflushed: Unflushed,
    pub(super) fresh_first: FreshFirst,
    pub(super) sends_begun: u64,
    pub(super) next_track_to_send: usize,
    /// When the broker last spoke, of any partition.
    pub(super) heard_at: Option<Instant>,
    pub(super) answer_time: Option<Duration>,
    /// The broker has refused a message for its content or size since this was last taken.
    pub(super) has_refusal: bool,
    /// When to look at the sends that have no answer.
    pub(super) watch_at: Option<Instant>,
    /// For each part whose last read has failed, when to try again.
    pub(super) read_retry_at: [Option<Instant>; 2],
    pub(super) failing: Option<Extent>,
    /// How many points were done with since the last release, if anything has changed.
    pub(super) unreleased_points: Option<u64>,
    pub(super) released_at: Instant,
    pub(super) actions: VecDeque<Action>,
}

/// What a connection says of itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub partitions: Partitions,
    pub max_message_bytes: Option<usize>,
    pub wants_slots: bool,
    pub is_full: bool,
    pub may_be_compacted: bool,
    pub is_renewable: bool,
}

/// What decides when the connection is replaced, and how far that has come.
pub(super) struct Renewal {
    pub stage: RenewalStage,
    pub connected_at: Instant,
    pub was_used: bool,
    pub has_name_moved: bool,
    /// When a send first failed, if the broker has not acked, judged or throttled any since.
    pub fruitless_since: Option<Instant>,
    /// The last successor came to nothing, and the next is not tried before this.
    pub not_before: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum RenewalStage {
    NotBegun,
    Connecting { deadline: Instant },
    Ready,
}

impl Renewal {
    fn new(now: Instant) -> Self {
        Self {
            stage: RenewalStage::NotBegun,
            connected_at: now,
            was_used: false,
            has_name_moved: false,
            fruitless_since: None,
            not_before: now,
        }
    }
}

/// A reason not to deliver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Paused,
    /// `admin move` is taking the points.
    Moving,
    /// The service is stopping, or is not running.
    Stopped,
    /// The feed has had no point yet, and connecting might create its topic.
    Unneeded,
}

/// What the machine's owner has asked for.
#[derive(Default)]
pub(super) struct Control {
    pub holds: [bool; Hold::Unneeded as usize + 1],
    /// Settings that are not yet in force. `Some(None)` takes the publisher away.
    pub next_publisher: Option<Option<Arc<Publisher>>>,
    /// When an attempt to connect was last cut short.
    pub abandoned_at: Option<Instant>,
    /// When to see again whether the sends in flight are answered.
    pub recheck_at: Option<Instant>,
}

/// How much of delivery is failing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    SomePartitions,
}

/// The right to read points into memory. A machine that shares its memory with none always has it.
pub(super) struct Turn {
    pub stage: TurnStage,
    /// When to ask for the next turn. It is `None` while there is nothing to read.
    pub wanted_at: Option<Instant>,
    /// Points of an earlier turn are still held, as they wait for their answers.
    pub is_parked: bool,
    /// It has begun its turn again, as it could not park.
    pub is_repeated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnStage {
    NotHeld,
    AskedFor {
        at: Instant,
    },
    Held {
        until: Instant,
    },
    /// Its time is up, and it goes on only until there is room to park what is still held.
    Ending {
        retry_at: Instant,
    },
}

/// What a destination that answers only after a flush has been given since the last one.
#[derive(Default)]
pub(super) struct Unflushed {
    pub points: u64,
    pub bytes: usize,
    pub oldest: Option<Waiting>,
    /// It is to flush as soon as it has all that is sealed.
    pub is_hurried: bool,
    /// Set while a flush is under way.
    pub flushing_since: Option<Instant>,
}

/// How long a point had waited when it was read.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub read_at: Instant,
    pub waited: Duration,
}

#[derive(Default)]
pub(super) struct FreshFirst {
    /// An ack has shown that live points are late.
    pub is_late: bool,
    pub asked_at: Option<Instant>,
    /// When the last split took effect.
    pub split_at: Option<Instant>,
    /// Where to split the feed, once the sends in flight are answered.
    pub next_split: Option<Position>,
    /// The feed needs disk space, which only the backlog's delivery frees.
    pub is_short_of_room: bool,
    /// The latency of an ack that did not have to queue.
    pub round_trip: Option<Duration>,
    pub slow_acks: Option<SlowAcks>,
}

/// An unbroken run of acks that are slow though the backlog is holding back.
pub(super) struct SlowAcks {
    pub since: Instant,
    pub least_latency: Duration,
}

impl Machine {
    pub fn new(earlier: Progress, now: Instant) -> Self {
        Self {
            publisher: None,
            control: Control::default(),
            link: Link::Down { retry_at: None },
            backoff: Backoff::default(),
            slow_step: None,
            renewal: Renewal::new(now),
            speed: Speed::default(),
            rate: None,
            terms: None,
            earlier,
            tracks: None,
            detour: Detour::default(),
            turn: Turn {
                stage: TurnStage::NotHeld,
                wanted_at: Some(now),
                is_repeated: false,
                is_parked: false,
            },
            unflushed: Unflushed::default(),
            fresh_first: FreshFirst::default(),
            sends_begun: 0,
            next_track_to_send: 0,
            heard_at: None,
            answer_time: None,
            has_refusal: false,
            watch_at: None,
            read_retry_at: [None; 2],
            failing: None,
            unreleased_points: None,
            released_at: now,
            actions: VecDeque::new(),
        }
    }

    /// The publisher whose settings are in force.
    pub fn publisher(&self) -> Option<&Arc<Publisher>> {
        self.publisher.as_ref()
    }

    /// Whether the broker has refused a message for its content or size since the last call.
    pub fn take_refusal(&mut self) -> bool {
        std::mem::take(&mut self.has_refusal)
    }

    pub(super) fn begin_connection_life(&mut self, now: Instant) {
        (self.renewal, self.heard_at) = (Renewal::new(now), Some(now));
    }

    pub(super) fn all_tracks(&self) -> &[Track] {
        self.tracks.as_ref().map_or(&[], |tracks| &tracks.all)
    }

    pub(super) fn has_sends_in_flight(&self) -> bool {
        self.all_tracks().iter().any(|it| it.sends_in_flight() > 0)
    }

    pub(super) fn progress(&self) -> Progress {
        match &self.tracks {
            Some(tracks) => tracks.progress(&self.earlier),
            None => self.earlier.clone(),
        }
    }

    /// Keeps what the tracks are done with, and forgets the rest. Nothing may be in flight.
    pub(super) fn drop_tracks(&mut self) -> Option<Tracks> {
        (self.earlier, self.read_retry_at) = (self.progress(), [None; 2]);
        let mut tracks = self.tracks.take()?;
        tracks.close_scans(&mut self.actions);
        Some(tracks)
    }

    pub(super) fn count_done(&mut self, points: u64) {
        *self.unreleased_points.get_or_insert(0) += points;
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.actions.push_back(Action::Notify(notice));
    }
}
