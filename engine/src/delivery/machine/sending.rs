//! With the connection up: sending what the tracks hold, and reading more for them.

use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Notice, SendId};
use super::rate::RateLimit;
use super::state::{Machine, Terms};
use super::track::{SendLimits, Track};
use super::tracks::Tracks;
use crate::progress::{Part, Routing};
use crate::settings::{Publisher, Role};

/// A part that may send now, and the most that it may put in one send of single points.
#[derive(Clone, Copy)]
struct Allowance {
    part: Part,
    send_bytes: usize,
}

impl Machine {
    pub(super) fn decide_while_connected(&mut self, publisher: &Arc<Publisher>, now: Instant) {
        let Some(terms) = self.terms else {
            return;
        };
        self.back_off_failed_tracks(now);
        self.watch(publisher, now);
        if !self.actions.is_empty()
            || !self.renew(publisher, now)
            || !self.update_tracks(publisher, terms, now)
        {
            return;
        }
        if self.flush_if_due(publisher, terms, now) {
            self.keep_turn(publisher, now);
            return;
        }
        let [first, second] = self.parts_by_priority();
        let all_of_first = Allowance {
            part: first,
            send_bytes: usize::MAX,
        };
        self.send_or_read(all_of_first, publisher, terms, now);
        if self.actions.is_empty()
            && let Some(send_bytes) = self.capacity_for(second, now)
        {
            let part = second;
            self.send_or_read(Allowance { part, send_bytes }, publisher, terms, now);
        }
    }

    fn send_or_read(
        &mut self,
        allowance: Allowance,
        publisher: &Publisher,
        terms: Terms,
        now: Instant,
    ) {
        if self.send(allowance, publisher, terms, now) || self.dispose_of_refused() {
            return;
        }
        // What waits cannot join this transaction, for a rate limit or because it must go alone.
        if publisher.settings.is_exactly_once
            && self.has_sends_in_flight()
            && self.all_tracks().iter().any(Track::has_any_waiting)
        {
            return self.begin_flush(now);
        }
        if self.keep_turn(publisher, now)
            && self.read_retry_at[allowance.part as usize].is_none_or(|at| at <= now)
            && let Some(tracks) = &mut self.tracks
        {
            tracks.read_more(allowance.part, now, &mut self.actions);
        }
    }

    pub(super) fn next_timer_while_connected(&self, now: Instant) -> Option<Instant> {
        let tracks = self.all_tracks().iter();
        let rate = (self.rate.as_ref()).filter(|_| tracks.clone().any(Track::has_any_waiting));
        let times = [
            self.watch_at,
            self.renewal_timer(),
            self.next_turn_timer(),
            self.flush_due_at(),
            rate.and_then(|rate| rate.held_until(now)),
        ];
        let times = times
            .into_iter()
            .chain(self.read_retry_at)
            .chain(tracks.map(|track| track.retry_at.or(track.passing_until)));
        times.flatten().filter(|at| *at > now).min()
    }

    /// Makes the tracks, or makes them anew if the topic or the feed is now divided differently.
    /// Returns whether they are ready for use.
    fn update_tracks(&mut self, publisher: &Publisher, terms: Terms, now: Instant) -> bool {
        let (count, hash) = (terms.partitions.count.max(1), terms.partitions.hash);
        let may_overtake = self.may_overtake(publisher, terms);
        if may_overtake && self.ask_for_split(now) {
            return false;
        }
        if let Some(tracks) = &self.tracks {
            let send_timeout = publisher.settings.send_timeout;
            (self.detour).review(tracks, &self.earlier, send_timeout, now);
            let are_current = (tracks.routing.count, tracks.routing.hash) == (count, hash)
                && tracks.routing.avoided == self.detour.avoided(count)
                && self.fresh_first.next_split.is_none()
                && (may_overtake || !tracks.has_backlog());
            if are_current {
                return true;
            }
            if !self.empty_tracks_once_answered(now) {
                return false;
            }
        }
        let earlier_tracks = self.drop_tracks();
        match self.fresh_first.next_split.take() {
            _ if !may_overtake => self.earlier.end_overtaking(),
            Some(position) => {
                self.earlier.split_at(position);
                self.fresh_first.split_at = Some(now);
            }
            None => {}
        }
        self.fresh_first.is_late = false;
        let settings = &publisher.settings;
        let routing = Routing {
            count,
            hash,
            key_fields: settings.key.clone(),
            first_slot: (settings.batching.enabled).then(|| publisher.encoder.first_slot()),
            spreads_keyless: publisher.role == Role::DeadLetters,
            avoided: self.detour.avoided(count).to_vec(),
        };
        if self.terms.is_some() {
            let mut tracks = Tracks::new(routing, publisher, &mut self.earlier, now);
            earlier_tracks
                .into_iter()
                .for_each(|earlier| tracks.inherit(earlier));
            self.tracks = Some(tracks);
        }
        self.actions.is_empty()
    }

    /// Has the next track in rotation send. Returns whether one did.
    fn send(
        &mut self,
        allowance: Allowance,
        publisher: &Publisher,
        terms: Terms,
        now: Instant,
    ) -> bool {
        let Allowance { part, send_bytes } = allowance;
        let Some(tracks) = self.tracks.as_mut().map(|tracks| &mut tracks.all) else {
            return false;
        };
        if !tracks.iter().any(|track| track.held(part).has_waiting()) {
            return false;
        }
        let rate = self.rate.get_or_insert_with(|| rate_limit(publisher, now));
        if rate.held_until(now).is_some() {
            self.start_watching(publisher, now);
            return false;
        }
        let settings = &publisher.settings;
        let awaits_flush = settings.flushing().is_some();
        let max_in_flight = settings.max_in_flight.filter(|_| !awaits_flush);
        // A stalled partition's sends count only against itself, or it would hold up the others.
        let healthy = tracks.iter().filter(|track| !track.is_stalled(now));
        let healthy_in_flight: usize = healthy.map(Track::sends_in_flight).sum();
        let link_bytes = tracks.iter().map(Track::bytes_in_flight).sum();
        let (count, max_bytes) = (tracks.len(), publisher.memory.held_bytes());
        let first = self.next_track_to_send;
        for at in (first..first + count).map(|at| at % count) {
            let track = &mut tracks[at];
            let in_flight = match track.is_stalled(now) {
                true => track.sends_in_flight(),
                false => healthy_in_flight,
            };
            if max_in_flight.is_some_and(|max| in_flight >= max) {
                continue;
            }
            let left_bytes = max_bytes.saturating_sub(link_bytes - track.bytes_in_flight());
            let mut limits = SendLimits {
                encoder: &publisher.encoder,
                rate,
                max_message_bytes: terms.max_message_bytes,
                wants_slots: terms.wants_slots,
                max_batch_bytes: publisher.memory.message_bytes(),
                max_bytes_in_flight: left_bytes / count.min(2),
                max_singles_bytes: send_bytes,
                awaits_flush,
                gathers: settings.gathering.is_some(),
                keeps_order: !awaits_flush && !settings.takes_only_points,
                link_bytes,
            };
            let send = SendId {
                partition: at as u32,
                number: self.sends_begun + 1,
            };
            let Some(outgoing) = track.send(send.number, part, &mut limits, now) else {
                continue;
            };
            (self.sends_begun, self.next_track_to_send) = (send.number, at + 1);
            self.unflushed.points += outgoing.points as u64;
            self.unflushed.bytes = self.unflushed.bytes.saturating_add(outgoing.bytes);
            (self.actions).push_back(Action::Send(send, outgoing.messages));
            if outgoing.is_split {
                self.notify(Notice::Split(None));
            }
            self.start_watching(publisher, now);
            return true;
        }
        false
    }
}

fn rate_limit(publisher: &Publisher, now: Instant) -> RateLimit {
    let settings = &publisher.settings;
    let (bytes, messages) = (
        settings.max_bytes_per_second,
        settings.max_messages_per_second,
    );
    match settings.gathering {
        Some(_) => RateLimit::new(None, None, now),
        None => RateLimit::new(bytes, messages, now),
    }
}
