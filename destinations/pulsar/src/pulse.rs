//! Tells a broker that is throttling from one that is gone, while no receipt comes.
//!
//! A broker throttles by not reading the socket, and says nothing of it. But it goes on sending
//! its pings, every 30 seconds by default. So one that pings us and has not answered our own ping
//! is alive and is not reading. A new socket would only go round its limit, and double messages.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// The signs of life on one producer's socket.
#[derive(Default)]
pub struct Pulse {
    state: Mutex<State>,
    ping_is_due: Notify,
}

#[derive(Default)]
struct State {
    /// What to say of throttling. It is `None` until the producer is open.
    cause: Option<String>,
    is_pong_awaited: bool,
    /// When the broker last pinged us, while our own ping had no answer.
    pinged_at: Option<Instant>,
}

impl Pulse {
    pub fn begin(&self, cause: String) {
        self.state.lock().cause = Some(cause);
    }

    /// Asked again and again while a receipt is late. A ping counts as a sign of life for
    /// half as long again as `patience`, so that by default the next one comes in time.
    pub fn throttling(&self, patience: Duration) -> Option<String> {
        let mut state = self.state.lock();
        let cause = state.cause.clone()?;
        if !std::mem::replace(&mut state.is_pong_awaited, true) {
            self.ping_is_due.notify_one();
        }
        (state.pinged_at?.elapsed() < patience + patience / 2).then_some(cause)
    }

    pub async fn ping_is_due(&self) {
        self.ping_is_due.notified().await;
    }

    pub fn note_ping(&self) {
        let mut state = self.state.lock();
        state.pinged_at = state.is_pong_awaited.then(Instant::now);
    }

    pub fn note_pong(&self) {
        let mut state = self.state.lock();
        (state.is_pong_awaited, state.pinged_at) = (false, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_broker_that_pings_and_does_not_answer_is_throttling() {
        let (pulse, patience) = (Pulse::default(), Duration::from_secs(600));
        pulse.begin("throttled".into());
        pulse.note_ping();
        assert_eq!(pulse.throttling(patience), None);
        pulse.note_ping();
        assert_eq!(pulse.throttling(patience).as_deref(), Some("throttled"));
        assert_eq!(pulse.throttling(Duration::ZERO), None);
        pulse.note_pong();
        assert_eq!(pulse.throttling(patience), None);
    }
}
