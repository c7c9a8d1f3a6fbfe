//! Reloads, pauses and stops. Each waits for the answers that are on their way, so that nothing
//! which the broker acked is sent again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Machine;
use crate::delivery::action::News;
use crate::delivery::link::Link;
use crate::delivery::rate::RateLimit;
use crate::delivery::track::Track;
use crate::settings::Publisher;

/// A partition that has been silent this long, beyond what its link takes, is not waited for.
const SETTLE_TIME: Duration = Duration::from_secs(2);
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// A client that is dropped while it connects takes a while to end, so that is done seldom.
const ABANDON_PERIOD: Duration = Duration::from_secs(1);

/// A reason not to deliver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Paused,
    /// `admin move` is taking the points.
    Moving,
    /// The service is stopping, or is not running.
    Stopped,
}

#[derive(Default)]
pub(super) struct Orders {
    holds: [bool; 3],
    /// Settings that are not yet in force. `None` within makes an orphan.
    next: Option<Option<Arc<Publisher>>>,
    abandoned_at: Option<Instant>,
    pub look_at: Option<Instant>,
}

impl Orders {
    pub fn is_held(&self) -> bool {
        self.holds.contains(&true)
    }
}

impl Machine {
    pub fn configure(&mut self, publisher: Option<Arc<Publisher>>) {
        self.orders.next = Some(publisher);
    }

    pub fn hold(&mut self, hold: Hold, is_held: bool) {
        self.orders.holds[hold as usize] = is_held;
    }

    /// Takes back from the client what it still holds.
    pub fn reconnect(&mut self, now: Instant) {
        if self.link == Link::Up {
            self.disconnect(now);
        }
    }

    /// Whether it would deliver, and is not waiting by its own choice.
    pub fn awaits_broker(&self) -> bool {
        let gathers = self
            .publisher
            .as_ref()
            .is_some_and(|it| it.settings.gathering.is_some());
        !self.orders.is_held()
            && (self.is_failing || self.link != Link::Up || self.has_flights() && !gathers)
    }

    pub fn is_held(&self) -> bool {
        self.orders.is_held()
    }

    /// Nothing is in flight, and nothing will be.
    pub fn is_at_rest(&self) -> bool {
        let is_held = self.orders.is_held() || self.publisher.is_none();
        let is_down = matches!(self.link, Link::Down { .. });
        is_held && is_down && self.orders.next.is_none() && self.unreleased.is_none()
    }

    /// Returns false while it waits to.
    pub(super) fn follow_orders(&mut self, now: Instant) -> bool {
        self.orders.look_at = None;
        if self.orders.next.is_none() && !self.orders.is_held() {
            return true;
        }
        match self.link {
            Link::Down { .. } => {}
            Link::Connecting { .. } => {
                let allowed_at = self.orders.abandoned_at.map(|at| at + ABANDON_PERIOD);
                if !self.orders.is_held() && allowed_at.is_some_and(|at| now < at) {
                    self.orders.look_at = allowed_at;
                    return false;
                }
                self.orders.abandoned_at = Some(now);
                self.disconnect(now);
            }
            Link::Up => {
                if !self.settle(now) {
                    return false;
                }
                self.disconnect(now);
            }
        }
        if let Some(next) = self.orders.next.take() {
            self.adopt(next);
        }
        true
    }

    /// Whether every answer that can still be hoped for is in.
    pub(super) fn settle(&mut self, now: Instant) -> bool {
        let Some(publisher) = self.publisher.clone() else {
            return true;
        };
        if publisher.settings.is_exactly_once && self.has_flights() && !self.gathered.is_flushing {
            self.begin_flush();
            return false;
        }
        let is_awaited = |track: &Track| {
            let patience = match publisher.settings.gathering {
                Some(_) if self.gathered.is_flushing => Duration::MAX,
                Some(_) => Duration::ZERO,
                None if track.fault.is_some() => SETTLE_TIME,
                None => {
                    let crossing = self.speed.crossing_time(track.bytes_ahead());
                    SETTLE_TIME.max(3 * track.window.latency) + crossing
                }
            };
            track.flights() > 0 && now - track.heard_at < patience
        };
        let is_settled = !self.tracks.iter().flat_map(|it| &it.all).any(is_awaited);
        self.orders.look_at = (!is_settled).then(|| now + LOOK_PERIOD);
        is_settled
    }

    fn adopt(&mut self, next: Option<Arc<Publisher>>) {
        self.earlier = self.progress();
        self.tracks = None;
        let limits = |publisher: &Arc<Publisher>| {
            let settings = &publisher.settings;
            (
                settings.max_bytes_per_second,
                settings.max_messages_per_second,
            )
        };
        if next.as_ref().map(limits) != self.publisher.as_ref().map(limits) {
            self.rate = None;
        }
        if next.is_none() && std::mem::take(&mut self.is_failing) {
            self.tell(News::Recovered);
        }
        self.publisher = next;
        self.link = Link::Down { retry_at: None };
        self.backoff.reset();
    }
}

pub(super) fn rate_limit(publisher: &Publisher, now: Instant) -> RateLimit {
    let settings = &publisher.settings;
    match settings.gathering {
        Some(_) => RateLimit::new(None, None, now),
        None => RateLimit::new(
            settings.max_bytes_per_second,
            settings.max_messages_per_second,
            now,
        ),
    }
}
