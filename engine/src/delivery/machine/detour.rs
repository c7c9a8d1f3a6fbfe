//! Sending points without a key round a partition that fails.
//!
//! They have no order to keep, so any partition will do. A detour is a change of routing, as when a
//! topic grows: the tracks are made anew, and points with a key stay with their partitions.

use std::time::{Duration, Instant};

use super::track::Track;
use super::tracks::Tracks;
use crate::progress::Progress;

/// A shorter fault, such as a change of leader, is waited out.
const MIN_FAULT: Duration = Duration::from_secs(2);
/// Another partition would be throttled too. This is longer than a backoff, after which the broker
/// would have asked for a pause again.
const THROTTLING_MEMORY: Duration = Duration::from_secs(10);
/// Only points can show whether a partition works again, so a detour ends by itself. One that is
/// soon needed again lasts twice as long.
const FIRST_LENGTH: Duration = Duration::from_secs(30);
const MAX_LENGTH: Duration = Duration::from_secs(8 * 60);

#[derive(Default)]
pub(super) struct Detour {
    /// The broker is known to be slowing the connection down, so silence is no sign of a fault.
    pub is_slowed_down: bool,
    /// In ascending order.
    avoided: Vec<u32>,
    /// How many partitions the topic had when those were chosen.
    partitions: u32,
    until: Option<Instant>,
    length: Duration,
}

impl Detour {
    /// The partitions to go round, in a topic that has so many.
    pub fn avoided(&self, partitions: u32) -> &[u32] {
        match self.partitions == partitions {
            true => &self.avoided,
            false => &[],
        }
    }

    /// Begins, widens or ends the detour, as the tracks call for.
    pub fn review(
        &mut self,
        tracks: &Tracks,
        earlier: &Progress,
        send_timeout: Duration,
        now: Instant,
    ) {
        let count = tracks.routing.count;
        if tracks.routing.avoided != self.avoided(count) || !earlier.has_room_for_routings() {
            return;
        }
        let is_sound = |track: &Track| track.fault.is_none() && !track.is_stalled(now);
        if tracks.all.iter().all(is_sound) {
            // The change reads again from where the slowest track is, so it waits for them all.
            if self.until.is_some_and(|until| until <= now)
                && tracks.all.iter().all(|it| tracks.has_read_all(it))
            {
                self.avoided.clear();
            }
            return;
        }
        let mut pauses = tracks.all.iter().filter_map(|it| it.throttled_until);
        if pauses.any(|until| now < until + THROTTLING_MEMORY) {
            return;
        }

        let was_avoided = self.avoided(count);
        let is_way_round =
            |(at, track): (u32, &Track)| !was_avoided.contains(&at) && is_sound(track);
        if self.until.is_some_and(|until| until <= now)
            && !was_avoided.is_empty()
            && !(0..).zip(&tracks.all).any(is_way_round)
        {
            // The way round has failed too, and the partitions that were avoided may work again.
            return self.avoided.clear();
        }
        let is_dead = |at: usize| {
            let track = &tracks.all[at];
            let Some(fault) = track.fault.as_ref().filter(|_| !track.is_answering) else {
                return false;
            };
            let mut others = (0..).zip(&tracks.all).filter_map(|(partition, other)| {
                (is_sound(other) && !was_avoided.contains(&partition)).then_some(other)
            });
            let has_acked = |other: &Track| other.acked_at.is_some_and(|at| at >= fault.sent_at);
            let failing_for = now - fault.sent_at;
            match track.sends_in_flight() {
                // With few points, no other partition may have been tried. One try costs little.
                0 => {
                    failing_for >= MIN_FAULT
                        && others.any(|other| was_avoided.is_empty() || has_acked(other))
                }
                // Only dropping the connection takes these sends back.
                _ => !self.is_slowed_down && failing_for >= send_timeout && others.any(has_acked),
            }
        };
        let is_candidate = |partition: &u32| {
            !was_avoided.contains(partition)
                && !is_sound(&tracks.all[*partition as usize])
                && tracks.may_owe_keyless(*partition as usize, earlier)
        };
        if !(0..count)
            .filter(is_candidate)
            .any(|it| is_dead(it as usize))
        {
            return;
        }
        // One broker leads many partitions, whose faults show one by one. They share the change.
        let avoided = (0..count).filter(|it| was_avoided.contains(it) || is_candidate(it));
        (self.avoided, self.partitions) = (avoided.collect(), count);
        self.length = match self.until.is_some_and(|until| now < until + MAX_LENGTH) {
            true => MAX_LENGTH.min(2 * self.length),
            false => FIRST_LENGTH,
        };
        self.until = Some(now + self.length);
    }
}
