//! Which timestamp a record is sent with, given those that the broker has refused.

/// After this long, the topic's limits or our clock may have been put right.
const MEMORY_MS: i64 = 60_000;
/// A time this close to ours was probably read from a clock that agrees with it.
const SAME_CLOCK_MS: i64 = 60_000;

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stamp {
    Own,
    Present,
    Absent,
}

/// Kafka takes times within some distance of its clock. So one refusal foretells others, and
/// records that are all ahead need not each be sent twice.
#[derive(Default)]
pub(super) struct Refused {
    ahead_ms: Option<i64>,
    behind_ms: Option<i64>,
    has_present: bool,
    learnt_at_ms: i64,
}

impl Refused {
    /// The first stamp, from `least` on, that is not known to be refused.
    pub fn choose(&self, least: Stamp, own_ms: i64, now_ms: i64) -> Stamp {
        if now_ms.abs_diff(self.learnt_at_ms) > MEMORY_MS as u64 {
            return least;
        }
        let offset_ms = own_ms.saturating_sub(now_ms);
        if self.has_present {
            // Our clock is wrong, so distances from it say nothing of other times.
            let is_ours = offset_ms.saturating_abs() < SAME_CLOCK_MS;
            return match least {
                Stamp::Own if !is_ours => Stamp::Own,
                _ => Stamp::Absent,
            };
        }
        let is_refused = self.ahead_ms.is_some_and(|limit| offset_ms >= limit)
            || self.behind_ms.is_some_and(|limit| offset_ms <= limit);
        match is_refused {
            true => least.max(Stamp::Present),
            false => least,
        }
    }

    /// Returns what to try next.
    pub fn learn(&mut self, stamp: Stamp, own_ms: i64, now_ms: i64) -> Option<Stamp> {
        if now_ms.abs_diff(self.learnt_at_ms) > MEMORY_MS as u64 {
            *self = Self::default();
            self.learnt_at_ms = now_ms;
        }
        match stamp {
            Stamp::Own => {
                // The margin covers records whose times fall back a little towards the clock.
                let offset_ms = own_ms.saturating_sub(now_ms);
                match offset_ms - offset_ms / 100 {
                    limit @ 1.. => self.ahead_ms = Some(self.ahead_ms.unwrap_or(limit).min(limit)),
                    limit => self.behind_ms = Some(self.behind_ms.unwrap_or(limit).max(limit)),
                }
                Some(Stamp::Present)
            }
            Stamp::Present => {
                self.has_present = true;
                Some(Stamp::Absent)
            }
            Stamp::Absent => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stamp::{Absent, Own, Present};
    use super::*;

    const NOW: i64 = 1_790_000_000_000;
    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_refusal_foretells_those_further_out_on_its_side_for_a_minute() {
        let mut refused = Refused::default();
        assert_eq!(refused.learn(Own, NOW + 2 * HOUR, NOW), Some(Present));
        let offsets = [3 * HOUR, 2 * HOUR, HOUR, 0, -9 * HOUR];
        let chosen = offsets.map(|offset| refused.choose(Own, NOW + offset, NOW + 5000));
        assert_eq!(chosen, [Present, Present, Own, Own, Own]);
        assert_eq!(refused.choose(Own, NOW + 3 * HOUR, NOW + 61_000), Own);
    }

    #[test]
    fn with_a_wrong_clock_a_time_from_another_clock_is_still_tried() {
        let mut refused = Refused::default();
        refused.learn(Own, NOW - 10, NOW);
        assert_eq!(refused.learn(Present, NOW - 10, NOW), Some(Absent));
        assert_eq!(refused.choose(Own, NOW, NOW), Absent);
        assert_eq!(refused.choose(Own, NOW - 2 * HOUR, NOW), Own);
        assert_eq!(refused.choose(Present, NOW - 2 * HOUR, NOW), Absent);
        assert_eq!(refused.learn(Absent, NOW, NOW), None);
    }

    #[test]
    fn the_extremes_of_a_timestamp_overflow_nothing() {
        for own_ms in [i64::MIN, i64::MAX] {
            let mut refused = Refused::default();
            refused.learn(Own, own_ms, NOW);
            assert_eq!(refused.choose(Own, own_ms, NOW), Present);
            refused.learn(Present, own_ms, NOW);
            assert_eq!(refused.choose(Own, own_ms, NOW), Own);
        }
    }
}
