//! Which of a publisher's two destinations the queue drains to. It does no I/O and reads no clock.

use std::time::{Duration, Instant};

/// The first destination must ack every probe for this long before it is used again.
pub(super) const PROOF_TIME: Duration = Duration::from_secs(10);
/// After a return, the time for the first ack. Connecting alone may outlast a short `after-ms`.
const TIME_FOR_FIRST_ACK: Duration = Duration::from_secs(10);
/// A destination that refuses this many messages, and acks none, counts as failing. The search for
/// one refused point in a batch takes a dozen or so.
const MAX_REFUSALS_IN_A_ROW: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failover {
    OnPrimary {
        /// Since when points have waited for it without an ack.
        waiting_since: Option<Instant>,
        /// The messages that it has refused for their size or content since its last ack.
        refusals: u32,
        has_just_returned: bool,
    },
    OnFallback {
        /// When the first of an unbroken run of acked probes was sent.
        acking_since: Option<Instant>,
    },
}

impl Failover {
    pub const START: Self = Self::OnPrimary {
        waiting_since: None,
        refusals: 0,
        has_just_returned: false,
    };

    pub fn is_on_fallback(self) -> bool {
        matches!(self, Self::OnFallback { .. })
    }

    pub fn has_just_returned(self) -> bool {
        matches!(
            self,
            Self::OnPrimary {
                has_just_returned: true,
                ..
            }
        )
    }

    pub fn are_probes_acked(self) -> bool {
        matches!(
            self,
            Self::OnFallback {
                acking_since: Some(_)
            }
        )
    }

    pub fn primary_acked(&mut self) {
        if !self.is_on_fallback() {
            *self = Self::START;
        }
    }

    /// The search for a refused point takes many answers and no ack, from a destination that works.
    /// Were it cut short after a return, it would start over at each return and never end.
    pub fn primary_refused(&mut self) {
        if let Self::OnPrimary {
            waiting_since,
            refusals,
            has_just_returned,
        } = self
        {
            *refusals = refusals.saturating_add(1);
            if *has_just_returned || *refusals < MAX_REFUSALS_IN_A_ROW {
                *waiting_since = None;
            }
        }
    }

    /// `is_waiting` says whether points wait for the first destination now, and `after` is how long
    /// they may. Returns whether to switch to the fallback.
    pub fn observe(&mut self, is_waiting: bool, after: Duration, now: Instant) -> bool {
        if let Self::OnPrimary { waiting_since, .. } = self {
            *waiting_since = is_waiting.then(|| waiting_since.unwrap_or(now));
        }
        let switches = self.switch_at(after).is_some_and(|at| at <= now);
        if switches {
            *self = Self::OnFallback { acking_since: None };
        }
        switches
    }

    /// When it will switch to the fallback if nothing changes.
    pub fn switch_at(self, after: Duration) -> Option<Instant> {
        match self {
            Self::OnPrimary {
                waiting_since,
                has_just_returned: true,
                ..
            } => Some(waiting_since? + after.max(TIME_FOR_FIRST_ACK)),
            Self::OnPrimary { waiting_since, .. } => Some(waiting_since? + after),
            Self::OnFallback { .. } => None,
        }
    }

    /// Returns whether to go back to the first destination.
    pub fn probe_acked(&mut self, sent_at: Instant) -> bool {
        let Self::OnFallback { acking_since } = self else {
            return false;
        };
        let returns = sent_at >= *acking_since.get_or_insert(sent_at) + PROOF_TIME;
        if returns {
            *self = Self::OnPrimary {
                waiting_since: None,
                refusals: 0,
                has_just_returned: true,
            };
        }
        returns
    }

    /// A probe has failed, or probing has been interrupted, so the proof starts over.
    pub fn restart_proof(&mut self) {
        if let Self::OnFallback { acking_since } = self {
            *acking_since = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AFTER: Duration = Duration::from_secs(3);

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    #[test]
    fn it_switches_only_after_an_unbroken_wait() {
        let (at, mut failover) = (clock(), Failover::START);
        assert!(!failover.observe(true, AFTER, at(0)));
        failover.primary_acked();
        assert!(!failover.observe(true, AFTER, at(2)));
        assert!(!failover.observe(false, AFTER, at(4)));
        assert!(!failover.observe(true, AFTER, at(6)));
        assert_eq!(failover.switch_at(AFTER), Some(at(9)));
        assert!(failover.observe(true, AFTER, at(9)));
        assert!(!failover.observe(true, AFTER, at(20)) && failover.is_on_fallback());
    }

    #[test]
    fn the_search_for_a_refused_point_is_no_outage_but_refusing_everything_is() {
        let (at, mut failover) = (clock(), Failover::START);
        let switched_at = (0..200).find(|&second| {
            failover.primary_refused();
            failover.observe(true, AFTER, at(second))
        });
        assert_eq!(switched_at, Some(101));
    }

    #[test]
    fn after_a_return_each_refusal_of_a_point_allows_ten_seconds_more() {
        let (at, mut failover) = (clock(), Failover::OnFallback { acking_since: None });
        assert!(!failover.probe_acked(at(0)) && failover.probe_acked(at(10)));
        assert!(!failover.observe(true, AFTER, at(10)));
        failover.primary_refused();
        assert!(!failover.observe(true, AFTER, at(19)) && !failover.observe(true, AFTER, at(28)));
        assert!(failover.observe(true, AFTER, at(29)));
    }

    #[test]
    fn it_returns_after_ten_seconds_of_acks_and_then_allows_ten_for_the_first() {
        let (at, mut failover) = (clock(), Failover::OnFallback { acking_since: None });
        assert!(!failover.probe_acked(at(0)));
        failover.restart_proof();
        assert!(!failover.probe_acked(at(10)) && !failover.probe_acked(at(15)));
        assert!(failover.probe_acked(at(20)));
        assert!(!failover.observe(true, AFTER, at(20)) && !failover.observe(true, AFTER, at(29)));
        assert!(failover.observe(true, AFTER, at(30)));
    }
}
