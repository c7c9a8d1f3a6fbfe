//! Delivery as a state machine. Its methods are the events, [`Machine::poll`] gives the actions,
//! and time is an argument.

mod orders;
mod pump;
mod watch;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_formats::avro::Decoders;
use sdp_storage::{Batch, Cursor, Position};

use super::action::{Acked, Action, Count, News};
use super::link::{Backoff, Link, Speed};
use super::rate::RateLimit;
use super::tracks::Tracks;
use crate::connection::{Answers, Partitions};
use crate::progress::Progress;
use crate::settings::Publisher;

pub(crate) use self::orders::Hold;
use self::orders::Orders;
use self::pump::{Gathered, Turn};

/// While sends are in flight, the cursor moves no more often than this.
const RELEASE_PERIOD: Duration = Duration::from_millis(10);
const READ_RETRY: Duration = Duration::from_secs(1);
/// Lets a client report its own, more telling, timeout first.
const CONNECT_GRACE: Duration = Duration::from_secs(1);

/// What a connection says of itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub partitions: Partitions,
    pub max_message_bytes: Option<usize>,
    pub wants_slots: bool,
    pub is_full: bool,
}

/// One step of a scan.
pub(super) enum Found {
    Batch(Batch, Decoders),
    /// Its bytes are kept. Those points that this scan was the first to miss.
    Damage(u64),
    End,
}

pub(super) struct Machine {
    /// The settings that the connection and the tracks were made by.
    publisher: Option<Arc<Publisher>>,
    orders: Orders,
    link: Link,
    backoff: Backoff,
    speed: Speed,
    rate: Option<RateLimit>,
    terms: Option<Terms>,
    /// What was done with before the tracks were made, or lies past a gap that they went back to.
    earlier: Progress,
    tracks: Option<Tracks>,
    turn: Turn,
    gathered: Gathered,
    flights_begun: u64,
    next_to_send: usize,
    /// When the broker last spoke, of any partition.
    heard_at: Option<Instant>,
    watch_at: Option<Instant>,
    read_at: Option<Instant>,
    is_failing: bool,
    /// The points done with since the last release, if anything has changed.
    unreleased: Option<u64>,
    released_at: Instant,
    out: VecDeque<Action>,
}

impl Machine {
    pub fn new(earlier: Progress, now: Instant) -> Self {
        Self {
            publisher: None,
            orders: Orders::default(),
            link: Link::Down { retry_at: None },
            backoff: Backoff::default(),
            speed: Speed::default(),
            rate: None,
            terms: None,
            earlier,
            tracks: None,
            turn: Turn::WantedAt(Some(now)),
            gathered: Gathered::default(),
            flights_begun: 0,
            next_to_send: 0,
            heard_at: None,
            watch_at: None,
            read_at: None,
            is_failing: false,
            unreleased: None,
            released_at: now,
            out: VecDeque::new(),
        }
    }

    /// The next thing to do. After `None`, nothing is until an event or [`Self::wake_at`].
    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.out.is_empty() {
            self.decide(now);
        }
        self.out.pop_front()
    }

    fn decide(&mut self, now: Instant) {
        if self.release_at().is_some_and(|at| at <= now) {
            return self.release(now);
        }
        if self.write_dead_letter() || !self.follow_orders(now) || !self.out.is_empty() {
            return;
        }
        let Some(publisher) = self.publisher.clone().filter(|_| !self.orders.is_held()) else {
            return;
        };
        match self.link {
            Link::Down { retry_at } if retry_at.is_none_or(|at| at <= now) => {
                let deadline = now + publisher.settings.send_timeout + CONNECT_GRACE;
                self.link = Link::Connecting { deadline };
                self.out.push_back(Action::Connect(publisher));
            }
            Link::Connecting { deadline } if deadline <= now => {
                self.connection_failed(watch::timed_out(&publisher, None), now);
            }
            Link::Up => self.pump(&publisher, now),
            _ => {}
        }
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let is_delivering = self.publisher.is_some() && !self.orders.is_held();
        let link = match self.link {
            Link::Down { retry_at } => retry_at.filter(|_| is_delivering),
            Link::Connecting { deadline } => Some(deadline),
            Link::Up => self.pump_at(now),
        };
        let later = [link, self.release_at(), self.orders.look_at]
            .into_iter()
            .flatten();
        later.filter(|at| *at > now).min()
    }

    fn has_flights(&self) -> bool {
        self.tracks.as_ref().is_some_and(|it| it.flights() > 0)
    }

    fn release_at(&self) -> Option<Instant> {
        let wait = if self.has_flights() {
            RELEASE_PERIOD
        } else {
            Duration::ZERO
        };
        self.unreleased.map(|_| self.released_at + wait)
    }

    pub fn release(&mut self, now: Instant) {
        let Some(points) = self.unreleased.take() else {
            return;
        };
        self.released_at = now;
        let progress = self.progress();
        self.earlier.advance(&progress.cursor);
        let exact = (self.tracks.as_ref()).and_then(|tracks| tracks.exact_count(&self.earlier));
        let count = exact.unwrap_or(Count::FewerBy(points));
        self.out.push_back(Action::Release(progress, count));
    }

    fn progress(&self) -> Progress {
        match &self.tracks {
            Some(tracks) => tracks.progress(&self.earlier),
            None => self.earlier.clone(),
        }
    }

    fn finish(&mut self, points: u64) {
        *self.unreleased.get_or_insert(0) += points;
    }

    fn write_dead_letter(&mut self) -> bool {
        let tracks = self.tracks.iter_mut().flat_map(|tracks| &mut tracks.all);
        let refused = (0..).zip(tracks).find_map(|(at, track)| track.culprit(at));
        self.out.extend(refused.map(Action::WriteDeadLetter));
        !self.out.is_empty()
    }

    pub fn connected(&mut self, terms: Terms, now: Instant) {
        (self.link, self.terms, self.heard_at) = (Link::Up, Some(terms), Some(now));
        self.turn = Turn::WantedAt(Some(now));
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.terms = Some(terms);
    }

    /// The connection, or the try for one, is over. All that it left unanswered goes again.
    pub fn connection_failed(&mut self, cause: String, now: Instant) {
        self.disconnect(now);
        self.link = Link::Down {
            retry_at: Some(now + self.backoff.next()),
        };
        self.is_failing = true;
        self.tell(News::Failing(cause.clone(), Vec::new()));
        self.tell(News::TryFailed {
            cause,
            points: None,
        });
    }

    fn disconnect(&mut self, now: Instant) {
        self.end_turn(Some(now));
        if let Some(Tracks { all, routing, .. }) = &mut self.tracks {
            all.iter_mut()
                .for_each(|track| track.restart(routing.count));
        }
        (self.link, self.terms, self.watch_at) = (Link::Down { retry_at: None }, None, None);
        self.out.push_back(Action::Disconnect);
    }

    /// Cuts every backoff short.
    pub fn retry_now(&mut self, now: Instant) {
        if let Link::Down { retry_at } = &mut self.link {
            *retry_at = None;
        }
        for track in self.tracks.iter_mut().flat_map(|tracks| &mut tracks.all) {
            track.retry_at = track.retry_at.map(|_| now);
        }
    }

    pub fn more_is_sealed(&mut self, now: Instant) {
        if let Some(tracks) = &mut self.tracks {
            tracks.scans.more_is_sealed();
        }
        if let Turn::WantedAt(at) = &mut self.turn {
            *at = Some(now);
        }
    }

    /// `cursor` is the scan's after this step.
    pub fn read(&mut self, scan: usize, found: Found, cursor: Cursor, now: (Instant, u64)) {
        let Some(tracks) = &mut self.tracks else {
            return;
        };
        let (is_at_end, mut lost) = (matches!(found, Found::End), None);
        match found {
            Found::Batch(batch, avro) => {
                self.gathered.note_arrival(batch.arrived_ms, now);
                tracks.share_out(scan, (batch, &avro), &self.earlier, now.0);
            }
            Found::Damage(points) => lost = Some(points),
            Found::End => lost = tracks.is_empty().then_some(0),
        }
        if let Some(state) = tracks.scans.get_mut(scan) {
            (state.cursor, state.is_at_end, state.awaits_schema) = (cursor, is_at_end, false);
        }
        if is_at_end {
            tracks.scans.merge_into(scan, &mut tracks.all);
        }
        tracks.scans.close_unused(&tracks.all, &mut self.out);
        if let Some(points) = lost {
            self.finish(points);
        }
        if is_at_end {
            self.note_recovery(false, now.0);
        }
    }

    /// The scan's next batch cannot be checked yet. Until [`Self::more_is_sealed`] that is its end,
    /// so that what came before it is flushed or committed, and the destination is not blamed.
    pub fn read_awaits_schema(&mut self, scan: usize, now: Instant) {
        if let Some(state) = self.tracks.as_mut().and_then(|it| it.scans.get_mut(scan)) {
            (state.is_at_end, state.awaits_schema) = (true, true);
        }
        self.note_recovery(false, now);
    }

    /// The scan's reader is gone, so its tracks start another from where they are.
    pub fn read_failed(&mut self, scan: usize, cause: String, now: Instant) {
        if let Some(tracks) = &mut self.tracks {
            tracks.scans.clear(scan, &mut tracks.all);
            tracks.scans.close_unused(&tracks.all, &mut self.out);
        }
        (self.read_at, self.is_failing) = (Some(now + READ_RETRY), true);
        self.tell(News::Failing(cause, self.partition_faults(now)));
    }

    pub fn answered(&mut self, partition: u32, answers: (u64, Answers), now: Instant) {
        let (Some(tracks), Some(publisher)) = (&mut self.tracks, &self.publisher) else {
            return;
        };
        let Some(track) = tracks.all.get_mut(partition as usize) else {
            return;
        };
        let had_fault = track.fault.is_some();
        let outcome = track.answered(
            answers,
            &mut self.speed,
            publisher.settings.send_timeout,
            now,
        );
        let has_recovered = had_fault && track.fault.is_none();
        if outcome.is_from_broker {
            self.heard_at = Some(now);
        }
        if let Some(cause) = outcome.too_large {
            self.tell(News::Split(Some(cause)));
        }
        if !outcome.acked.messages.is_empty() {
            self.finish(
                outcome
                    .acked
                    .messages
                    .iter()
                    .map(|&(points, _)| points as u64)
                    .sum(),
            );
            self.tell(News::Acked(outcome.acked));
            self.note_recovery(true, now);
        }
        if has_recovered {
            self.tell_faults(now);
        }
    }

    pub fn dead_letter_written(&mut self, partition: u32, written: Result<(), String>) {
        if written.is_ok() {
            self.finish(1);
        }
        if let Some(tracks) = &mut self.tracks {
            tracks.all[partition as usize].dead_letter_written(written);
        }
    }

    /// The `points` undelivered points before `end` are given up, or held elsewhere.
    pub fn discard_before(&mut self, end: Position, points: u64, now: Instant) {
        self.earlier.advance(&Cursor::at(end));
        if let Some(tracks) = &mut self.tracks {
            tracks.discard_before(end, &mut self.out);
        }
        self.finish(points);
        self.release(now);
    }

    /// While no connection is up: an earlier one's last transaction has delivered this too.
    pub fn skip_committed(&mut self, committed: &Cursor, acked: Acked, now: Instant) {
        self.earlier = self.progress();
        self.earlier.advance(committed);
        self.tracks = None;
        self.finish(
            acked
                .messages
                .iter()
                .map(|&(points, _)| points as u64)
                .sum(),
        );
        self.tell(News::Acked(acked));
        self.release(now);
    }

    /// Actions that are decided already, so that a command can see their effects first.
    pub fn take_decided(&mut self) -> Option<Action> {
        self.out.pop_front()
    }

    fn tell(&mut self, news: News) {
        self.out.push_back(Action::Tell(news));
    }
}
