//! How large a request may be, and when it may go, while Splunk is busy.
//!
//! Splunk can turn busy in the middle of a request. It then keeps the events before that place, but
//! may give no ack id for them, so they must go again and are doubled. Smaller requests, one at a
//! time, double fewer. They grow back so slowly that the next such answer costs about one event in a
//! hundred.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

/// This many events must be taken for a request to grow by one.
const EVENTS_PER_STEP: usize = 100;

#[derive(Default)]
pub struct Pace {
    limit: Mutex<Option<Limit>>,
    turn: tokio::sync::Mutex<()>,
    paused_until: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy)]
struct Limit {
    events: usize,
    taken_since_step: usize,
    /// The largest request that was cut short. The limit is lifted when it has grown to that.
    cut_events: usize,
}

/// Once a batch has it, it keeps it for all of its requests, so that batches end in their order.
pub type Turn<'a> = Option<MutexGuard<'a, ()>>;

impl Pace {
    /// Waits until a request may go, and returns the most events that it may have.
    pub async fn next_request<'a>(&'a self, turn: &mut Turn<'a>) -> usize {
        loop {
            let (limit, paused_until) = (*self.limit.lock(), *self.paused_until.lock());
            match paused_until.filter(|until| *until > Instant::now()) {
                _ if limit.is_some() && turn.is_none() => *turn = Some(self.turn.lock().await),
                Some(until) => tokio::time::sleep_until(until).await,
                None => return limit.map_or(usize::MAX, |it| it.events),
            }
        }
    }

    pub fn pause(&self, time: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Some(Instant::now() + time));
    }

    /// Splunk kept only the first `kept_events` of a request, and will not acknowledge them.
    pub fn cut_short(&self, sent_events: usize, kept_events: usize) {
        // Where it stopped may be chance, so that alone does not make requests tiny.
        let events = kept_events.clamp(sent_events / 8, sent_events / 2).max(1);
        let mut limit = self.limit.lock();
        *limit = Some(Limit {
            events: limit.map_or(events, |it| it.events.min(events)),
            taken_since_step: 0,
            cut_events: limit.map_or(sent_events, |it| it.cut_events.max(sent_events)),
        });
    }

    pub fn taken(&self, events: usize) {
        let mut limit = self.limit.lock();
        if let Some(it) = &mut *limit {
            it.taken_since_step += events;
            it.events += it.taken_since_step / EVENTS_PER_STEP;
            it.taken_since_step %= EVENTS_PER_STEP;
        }
        limit.take_if(|it| it.events >= it.cut_events);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn most_events(pace: &Pace) -> usize {
        pace.next_request(&mut None).now_or_never().unwrap()
    }

    #[test]
    fn a_server_that_always_stops_at_one_place_gets_few_events_twice() {
        for room in [1, 10, 600, 999] {
            let (pace, mut taken, mut doubled) = (Pace::default(), 0, 0);
            while taken < 200_000 {
                let events = most_events(&pace).min(1000);
                if events > room {
                    pace.cut_short(events, room);
                    doubled += room;
                } else {
                    pace.taken(events);
                    taken += events;
                }
            }
            assert!(doubled < taken / 40, "{doubled} with room for {room}");
        }
    }

    #[test]
    fn requests_go_one_at_a_time_until_they_have_grown_back() {
        let (pace, mut turn) = (Pace::default(), None);
        pace.cut_short(1000, 3);
        assert_eq!(pace.next_request(&mut turn).now_or_never(), Some(125));
        assert_eq!(pace.next_request(&mut None).now_or_never(), None);
        pace.taken(87_500);
        assert_eq!(most_events(&pace), usize::MAX);
    }
}
