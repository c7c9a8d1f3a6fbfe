//! Which retained files are older than `retain-ms`, on a host whose clock may be wrong.
//!
//! A file that this process released is aged by the monotonic clock alone. The time of day counts
//! only for the files of earlier processes, and only once it has had time to be corrected: a host
//! may boot with its clock days ahead.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long after the start the time of day is watched before it is believed.
const CLOCK_SETTLES: Duration = Duration::from_secs(600);

/// Release times serve as serial numbers here: each file's is greater than the one before.
pub(super) struct Expiry {
    started: Instant,
    /// The lowest that the time of day has implied for the start, while it was watched.
    started_unix_ms: u64,
    /// The latest release by an earlier process.
    inherited_ms: u64,
    /// Oldest first.
    sightings: VecDeque<Sighting>,
    /// The latest release that has been sighted.
    latest_ms: u64,
    /// The latest release that the monotonic clock has shown to be old enough.
    expired_ms: u64,
}

/// By the moment `at`, every file up to `released_ms` had been released.
struct Sighting {
    at: Instant,
    released_ms: u64,
}

impl Expiry {
    pub fn new(now: Instant, latest_release_ms: u64) -> Self {
        Self {
            started: now,
            started_unix_ms: u64::MAX,
            inherited_ms: latest_release_ms,
            sightings: VecDeque::from([Sighting {
                at: now,
                released_ms: latest_release_ms,
            }]),
            latest_ms: latest_release_ms,
            expired_ms: 0,
        }
    }

    /// Takes a reading of both clocks, and of the latest release. Returns whether that is new.
    pub fn observe(&mut self, now: Instant, unix_ms: u64, latest_release_ms: u64) -> bool {
        let uptime = now - self.started;
        if uptime < CLOCK_SETTLES {
            let implied_ms = unix_ms.saturating_sub(uptime.as_millis() as u64);
            self.started_unix_ms = self.started_unix_ms.min(implied_ms);
        }
        let is_new = latest_release_ms > self.latest_ms;
        if is_new {
            self.latest_ms = latest_release_ms;
            self.sightings.push_back(Sighting {
                at: now,
                released_ms: latest_release_ms,
            });
        }
        is_new
    }

    /// The files with this release time or an earlier one have expired.
    pub fn expired_through_ms(&mut self, now: Instant, retain: Duration) -> u64 {
        while let Some(old) = self.sightings.pop_front_if(|it| now - it.at >= retain) {
            self.expired_ms = old.released_ms;
        }
        let uptime = now - self.started;
        // Without a reading from the time in which it was watched, the time of day is not used.
        if uptime < CLOCK_SETTLES || self.started_unix_ms == u64::MAX {
            return self.expired_ms;
        }
        let unix_ms = self.started_unix_ms + uptime.as_millis() as u64;
        let by_time_of_day = unix_ms.saturating_sub(retain.as_millis() as u64);
        self.expired_ms.max(by_time_of_day.min(self.inherited_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;
    const START_MS: u64 = 1000 * HOUR_MS;
    const RETAIN: Duration = Duration::from_secs(24 * 3600);

    /// Observes once a second, with the clock off by `error_ms(second)`, and returns the second in
    /// which the file that was released at `released_ms` expires.
    fn expires_at(released_ms: u64, is_inherited: bool, error_ms: impl Fn(u64) -> i64) -> u64 {
        let start = Instant::now();
        let mut expiry = Expiry::new(start, if is_inherited { released_ms } else { 0 });
        let has_expired = |&second: &u64| {
            let now = start + Duration::from_secs(second);
            let unix_ms = (START_MS + second * 1000).saturating_add_signed(error_ms(second));
            expiry.observe(now, unix_ms, released_ms);
            expiry.expired_through_ms(now, RETAIN) >= released_ms
        };
        (0..100_000).find(has_expired).unwrap()
    }

    fn two_days_off(seconds: std::ops::Range<u64>, sign: i64) -> impl Fn(u64) -> i64 {
        move |second| i64::from(seconds.contains(&second)) * sign * 48 * HOUR_MS as i64
    }

    #[test]
    fn a_clock_that_jumps_ahead_expires_nothing_early() {
        for jump in [0..8, 595..603, 5000..5008, 5000..100_000] {
            assert_eq!(
                expires_at(START_MS, false, two_days_off(jump.clone(), 1)),
                24 * 3600
            );
            assert_eq!(
                expires_at(START_MS - HOUR_MS, true, two_days_off(jump, 1)),
                23 * 3600
            );
        }
    }

    #[test]
    fn time_spent_stopped_counts_once_the_clock_has_settled() {
        assert_eq!(expires_at(START_MS - 30 * HOUR_MS, true, |_| 0), 600);
    }

    #[test]
    fn a_wrong_clock_keeps_no_file_longer_than_the_retention_after_a_start() {
        assert_eq!(expires_at(START_MS + 48 * HOUR_MS, true, |_| 0), 24 * 3600);
        assert_eq!(
            expires_at(START_MS, true, two_days_off(0..8, -1)),
            24 * 3600
        );
    }
}
