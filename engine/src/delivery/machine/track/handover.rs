//! A send that the server has taken, and that it acks much later.
//!
//! The link is free by then, so the window follows the handovers and not the acks. The points stay
//! unfinished, but only their places are kept. Should the ack fail, the track reads them again.

use std::time::{Duration, Instant};

use super::state::Track;
use crate::delivery::machine::held_batch::HeldBatch;
use crate::delivery::machine::link::Speed;
use crate::delivery::machine::window::Ack;

impl Track {
    pub fn handed_over(
        &mut self,
        number: u64,
        speed: &mut Speed,
        send_timeout: Duration,
        now: Instant,
    ) {
        let mut newest_first = self.in_flight.iter_mut().rev();
        let Some(send) = newest_first.find(|it| it.number == number && !it.is_handed_over) else {
            return;
        };
        // Later sends could pass it only if its points were at hand for the retry.
        (send.is_handed_over, send.may_be_passed) = (true, false);
        let crossed = Ack {
            bytes: send.bytes,
            bytes_in_flight: self.bytes_in_flight,
            latency: now - send.sent_at,
            is_of_singles: send.is_singles,
        };
        speed.crossed(send.link_bytes, crossed.latency);
        self.window.crossed(crossed, send_timeout / 4, now);
        self.bytes_in_flight -= send.bytes;
        self.handed_over_at = Some(now);

        let batch = send.batch;
        let may_be_refused =
            (self.in_flight.iter()).any(|it| it.batch == batch && !it.is_handed_over);
        // A culprit's record is still to become its dead letter.
        if !may_be_refused && !self.culprits.iter().any(|it| it.batch == batch) {
            (self.held_mut(batch.part)).resize(batch.number, HeldBatch::hand_over);
        }
    }

    /// Whether all that it has in flight, if anything, has been handed over.
    pub(super) fn is_link_free(&self) -> bool {
        self.in_flight.iter().rev().all(|it| it.is_handed_over)
    }
}
