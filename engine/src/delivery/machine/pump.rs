//! With the connection up: sending what the tracks hold, and reading more for them.

use std::time::{Duration, Instant};

use super::{Machine, Terms, orders};
use crate::delivery::action::{Action, News};
use crate::delivery::track::{Rules, Track};
use crate::delivery::tracks::{Tracks, is_stalled};
use crate::progress::Routing;
use crate::settings::{Gathering, Publisher};

/// How long a publisher may hold points while others wait for the memory.
const TURN_TIME: Duration = Duration::from_secs(1);
const MAX_TURN_EXTENSIONS: usize = 4;

/// The right to hold points in memory. As a rule every publisher has it all the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// Never, if nothing is left to read.
    WantedAt(Option<Instant>),
    Asked,
    HeldUntil(Option<Instant>),
}

/// What a destination that gathers has been given since its last flush.
#[derive(Default)]
pub(super) struct Gathered {
    points: u64,
    /// When the oldest was read, and how long it had waited by then.
    oldest: Option<(Instant, Duration)>,
    is_hurried: bool,
    pub is_flushing: bool,
}

impl Gathered {
    pub fn note_arrival(&mut self, arrived_ms: u64, (now, now_ms): (Instant, u64)) {
        let waited = Duration::from_millis(now_ms.saturating_sub(arrived_ms));
        self.oldest.get_or_insert((now, waited));
    }

    pub fn restart(&mut self) {
        (self.points, self.oldest, self.is_flushing) = (0, None, false);
    }

    fn due_at(&self, gathering: Gathering) -> Option<Instant> {
        let (read_at, waited) = self.oldest.filter(|_| self.points > 0)?;
        Some(read_at + gathering.max_wait.saturating_sub(waited))
    }
}

impl Machine {
    /// A destination that gathers is to write all that is sealed by now.
    pub fn hurry(&mut self, now: Instant) {
        self.gathered.is_hurried = true;
        self.more_is_sealed(now);
    }

    pub fn turn_given(&mut self, now: Instant) {
        self.turn = Turn::HeldUntil(Some(now + TURN_TIME));
    }

    pub(super) fn pump(&mut self, publisher: &Publisher, now: Instant) {
        let Some(terms) = self.terms else {
            return;
        };
        self.back_off_failed_tracks(now);
        self.watch(now);
        if !self.out.is_empty() || !self.follow_partitions(publisher, terms, now) {
            return;
        }
        if !self.take_turn(publisher, now) || !self.out.is_empty() {
            return;
        }
        if let Some(gathering) = publisher.settings.flushing()
            && self.flush(gathering, terms, now)
        {
            return;
        }
        if self.send(publisher, terms, now) || self.write_dead_letter() {
            return;
        }
        // What waits cannot join this transaction, for a rate limit or as it must go alone.
        let waits =
            |tracks: &Tracks| tracks.flights() > 0 && tracks.all.iter().any(Track::has_waiting);
        if publisher.settings.is_exactly_once && self.tracks.as_ref().is_some_and(waits) {
            return self.begin_flush();
        }
        self.read_at.take_if(|at| *at <= now);
        if let Some(tracks) = self.tracks.as_mut().filter(|_| self.read_at.is_none()) {
            let read = tracks.next_read(now, &mut self.out);
            self.out.extend(read);
        }
    }

    pub(super) fn pump_at(&self, now: Instant) -> Option<Instant> {
        let tracks = self.tracks.iter().flat_map(|tracks| &tracks.all);
        let rate = (self.rate.as_ref()).filter(|_| tracks.clone().any(Track::has_waiting));
        let gathering = self.publisher.as_ref()?.settings.flushing();
        let turn = match self.turn {
            Turn::WantedAt(at) | Turn::HeldUntil(at) => at,
            Turn::Asked => None,
        };
        let times = [
            self.watch_at,
            self.read_at,
            turn,
            rate.and_then(|rate| rate.held_until(now)),
            gathering.and_then(|gathering| self.gathered.due_at(gathering)),
        ];
        let times = times.into_iter().chain(tracks.map(|track| track.retry_at));
        times.flatten().filter(|at| *at > now).min()
    }

    /// Makes the tracks, or makes them anew once the old ones' answers are in. Returns whether
    /// they are those of the topic as it is now.
    fn follow_partitions(&mut self, publisher: &Publisher, terms: Terms, now: Instant) -> bool {
        let (count, hash) = (terms.partitions.count.max(1), terms.partitions.hash);
        if let Some(tracks) = &self.tracks {
            if (tracks.routing.count, tracks.routing.hash) == (count, hash) {
                return true;
            }
            if !self.stop_holding(Some(now), now) {
                return false;
            }
            self.earlier = self.progress();
        }
        let settings = &publisher.settings;
        let routing = Routing {
            count,
            hash,
            key_fields: settings.key.clone(),
            first_slot: settings
                .batching
                .enabled
                .then(|| publisher.encoder.first_slot()),
        };
        self.tracks = Some(Tracks::new(routing, publisher, &mut self.earlier, now));
        self.out.is_empty()
    }

    /// Returns whether it may hold points.
    fn take_turn(&mut self, publisher: &Publisher, now: Instant) -> bool {
        match self.turn {
            Turn::WantedAt(_) if publisher.memory.turns.is_none() => {
                self.turn = Turn::HeldUntil(None);
                true
            }
            Turn::WantedAt(at) if at.is_some_and(|at| at <= now) => {
                self.turn = Turn::Asked;
                self.out.push_back(Action::AskTurn);
                false
            }
            Turn::WantedAt(_) | Turn::Asked => false,
            Turn::HeldUntil(None) => true,
            Turn::HeldUntil(Some(end)) => {
                let Some(tracks) = &self.tracks else {
                    return false;
                };
                let rests = |track: &Track| track.retry_at.is_some() || tracks.has_read_all(track);
                let is_idle = tracks.is_empty() && tracks.all.iter().all(rests);
                let retry_at = tracks.all.iter().filter_map(|track| track.retry_at).min();
                let is_busy = |track: &Track| track.seeks_culprit() && !is_stalled(track, now);
                // Each may have kept the others waiting until it was seen to be stalled.
                let stalled = tracks.all.iter().filter(|it| is_stalled(it, now)).count();
                let end = end + TURN_TIME * stalled.min(MAX_TURN_EXTENSIONS) as u32;
                let is_over = is_idle || end <= now && !tracks.all.iter().any(is_busy);
                if is_over {
                    self.stop_holding(if is_idle { retry_at } else { Some(now) }, now);
                }
                !is_over
            }
        }
    }

    /// Lets go of all points once their answers are in. A partition that gives none costs the
    /// connection, as its client holds them too. Returns whether that is done and the link is up.
    fn stop_holding(&mut self, wanted_at: Option<Instant>, now: Instant) -> bool {
        if !self.settle(now) {
            return false;
        }
        let is_answered = !self.has_flights();
        match is_answered {
            true => self.end_turn(wanted_at),
            false => self.disconnect(now),
        }
        is_answered
    }

    pub(super) fn end_turn(&mut self, wanted_at: Option<Instant>) {
        if let Some(tracks) = &mut self.tracks {
            for at in 0..tracks.all.len() {
                tracks.rewind(at, &mut self.earlier, &mut self.out);
            }
        }
        self.gathered.restart();
        self.turn = Turn::WantedAt(wanted_at);
        self.out.push_back(Action::EndTurn);
    }

    /// Returns whether the destination is writing, and takes no more meanwhile.
    fn flush(&mut self, gathering: Gathering, terms: Terms, now: Instant) -> bool {
        let Some(tracks) = &self.tracks else {
            return false;
        };
        let gathered = &mut self.gathered;
        gathered.is_flushing &= tracks.flights() > 0;
        if gathered.is_flushing {
            return true;
        }
        let has_all = (tracks.all.iter()).all(|it| !it.has_waiting() && tracks.has_read_all(it));
        // Points that are sent again have waited already.
        let is_due = gathered.is_hurried || gathered.due_at(gathering).is_none_or(|at| at <= now);
        let is_full =
            terms.is_full || tracks.are_full(now) || tracks.all.iter().any(Track::is_draining);
        if tracks.flights() > 0
            && (is_full || gathered.points >= gathering.points || has_all && is_due)
        {
            self.begin_flush();
        } else if has_all && tracks.is_empty() {
            *gathered = Gathered::default();
        }
        self.gathered.is_flushing
    }

    pub(super) fn begin_flush(&mut self) {
        let gathered = &mut self.gathered;
        (gathered.points, gathered.oldest, gathered.is_flushing) = (0, None, true);
        let is_exactly_once = self
            .publisher
            .as_ref()
            .is_some_and(|it| it.settings.is_exactly_once);
        // A transaction's connection has one track, and picks the partitions itself.
        let sent = self
            .tracks
            .as_ref()
            .filter(|_| is_exactly_once)
            .and_then(|tracks| {
                let track = tracks.all.first()?;
                Some(track.sent().unwrap_or_else(|| tracks.scans.loaded(track)))
            });
        self.out
            .push_back(sent.map_or(Action::Flush, Action::Commit));
    }

    /// The tracks take turns. Returns whether one of them sent.
    fn send(&mut self, publisher: &Publisher, terms: Terms, now: Instant) -> bool {
        let Some(tracks) = self.tracks.as_mut().map(|tracks| &mut tracks.all) else {
            return false;
        };
        let rate = self
            .rate
            .get_or_insert_with(|| orders::rate_limit(publisher, now));
        if rate.held_until(now).is_some() || !tracks.iter().any(Track::has_waiting) {
            return false;
        }
        let gathers = publisher.settings.gathering.is_some();
        let awaits_flush = publisher.settings.flushing().is_some();
        let max_flights = publisher.settings.max_in_flight.filter(|_| !awaits_flush);
        // A stalled partition's sends count only against itself, or it would hold up the others.
        let healthy = tracks.iter().filter(|track| !is_stalled(track, now));
        let healthy_flights: usize = healthy.map(Track::flights).sum();
        let link_bytes = tracks.iter().map(Track::flying_bytes).sum();
        let (count, max_bytes) = (tracks.len(), publisher.memory.held_bytes());
        for at in (self.next_to_send..self.next_to_send + count).map(|at| at % count) {
            let track = &mut tracks[at];
            let flights = if is_stalled(track, now) {
                track.flights()
            } else {
                healthy_flights
            };
            if max_flights.is_some_and(|max| flights >= max) {
                continue;
            }
            let left_bytes = max_bytes.saturating_sub(link_bytes - track.flying_bytes());
            let mut rules = Rules {
                encoder: &publisher.encoder,
                rate,
                max_message_bytes: terms.max_message_bytes,
                wants_slots: terms.wants_slots,
                max_batch_bytes: publisher.memory.message_bytes(),
                max_flying_bytes: left_bytes / count.min(2),
                awaits_flush,
                gathers,
                link_bytes,
            };
            let flight = self.flights_begun + 1;
            let Some(outgoing) = track.send(flight, &mut rules, now) else {
                continue;
            };
            (self.flights_begun, self.next_to_send) = (flight, at + 1);
            let points = outgoing.messages.iter().map(|it| it.id.count as u64);
            self.gathered.points += points.sum::<u64>();
            self.out.push_back(Action::Send {
                partition: at as u32,
                flight,
                messages: outgoing.messages,
            });
            if outgoing.is_split {
                self.tell(News::Split(None));
            }
            if !gathers && self.watch_at.is_none() {
                self.watch_at = Some(now + super::watch::period(publisher));
            }
            return true;
        }
        false
    }
}
