//! The one rule for every answer that a broker can give.

use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::{Answers, Flight, Sender};
use crate::delivery::window::{Piece, Span};
use crate::pipeline::{Fault, Letter, NoAck};
use crate::publisher::{Message, Refusal};

impl Sender<'_> {
    /// An error means that the connection must go.
    pub(super) fn land(&mut self, id: u64, mut answers: Answers) -> Result<(), String> {
        let Some(flight) = self.flights.remove(&id) else {
            return Ok(());
        };
        let crowd_bytes = self.flying_bytes;
        self.flying_bytes -= flight.bytes;
        self.progress_at = Instant::now();
        let unanswered = || {
            Err(Refusal::TryAgain(
                "the broker left a message unanswered".into(),
            ))
        };
        answers.resize_with(flight.messages.len(), unanswered);

        let answered = || flight.messages.iter().zip(&answers);
        let acked = answered().filter(|(_, answer)| answer.is_ok());
        self.queue
            .metrics
            .count_acked(acked.map(|(message, _)| message));
        if answers.iter().all(Result::is_ok) {
            self.link.succeeded();
            self.queue.faults.clear(Fault::Delivery);
        }

        let mut outcome = Ok(());
        for ((span, message), answer) in flight.spans.into_iter().zip(flight.messages).zip(answers)
        {
            match answer {
                Ok(()) => self.window.finish(&span),
                Err(refusal) => {
                    outcome = outcome.and(self.refused(span, message, refusal, crowd_bytes))
                }
            }
        }
        outcome
    }

    /// Lands every flight whose answer is in, without waiting for the others.
    pub(super) fn land_answered(&mut self) -> Result<(), String> {
        let mut outcome = Ok(());
        while let Some(Some((id, answers))) = self.receipts.next().now_or_never() {
            outcome = outcome.and(self.land(id, answers));
        }
        outcome
    }

    fn refused(
        &mut self,
        span: Span,
        message: Message,
        refusal: Refusal,
        crowd_bytes: usize,
    ) -> Result<(), String> {
        let bytes = message.size();
        let piece = Piece {
            span,
            message: Ok(message),
        };
        match refusal {
            Refusal::TryAgain(cause) => {
                self.window.put_back(piece);
                return Err(cause);
            }
            _ if !self.flying_alone => {
                if !std::mem::replace(&mut self.grounded, true) {
                    self.link.caution.crowd_refused(crowd_bytes);
                }
                self.window.put_back(piece);
            }
            Refusal::TooLarge(cause) if piece.span.points.len() > 1 => {
                self.queue.faults.report(
                    Fault::Split,
                    &format!("splitting batches: {cause}; or lower batch-max-bytes"),
                );
                self.link.caution.batch_too_large(bytes);
                self.halve(piece.span);
            }
            Refusal::Rejected(_) if piece.span.points.len() > 1 => self.halve(piece.span),
            Refusal::TooLarge(cause) | Refusal::Rejected(cause) => {
                self.bury(piece, cause)?;
                self.link.caution.culprit_found();
            }
        }
        Ok(())
    }

    pub(super) fn halve(&mut self, span: Span) {
        self.queue.metrics.splits.inc();
        self.window.halve(span);
    }

    /// Makes a dead letter of a piece's one point. If that cannot be stored, the piece waits.
    pub(super) fn bury(&mut self, piece: Piece, cause: String) -> Result<(), String> {
        let (batch, at) = (self.window.batch_of(&piece.span), piece.span.points.start);
        let origin = format!("point {}:{}", batch.stream, batch.first + at as u64);
        let letter = batch
            .records
            .iter()
            .nth(at)
            .map(|record| Letter::new(record, cause.clone(), origin));
        let stored = self
            .queue
            .check_dead_room(&self.link.config.queue)
            .and_then(|()| {
                self.queue
                    .add_dead_letters(letter.into_iter())
                    .map_err(|error| error.to_string())
            });
        if let Err(obstacle) = stored {
            self.window.put_back(piece);
            return Err(format!(
                "{obstacle}. Until then a refused point waits: {cause}"
            ));
        }
        let position = batch.positions[at];
        self.queue.waiters.fail(
            position..=position,
            &NoAck::Kept(format!("a point became a dead letter: {cause}")),
        );
        self.window.finish(&piece.span);
        Ok(())
    }

    pub(super) fn put_back(&mut self, flight: Flight) {
        for (span, message) in flight.spans.into_iter().zip(flight.messages) {
            let message = Ok(message);
            self.window.put_back(Piece { span, message });
        }
    }

    /// Gives up on the connection. All that it left unanswered is sent again, in order.
    pub(super) fn start_over(&mut self, cause: &str) {
        let _ = self.land_answered();
        self.link.failed();
        self.receipts.clear();
        self.flying_bytes = 0;
        for flight in std::mem::take(&mut self.flights).into_values() {
            self.put_back(flight);
        }
        self.release();
        self.queue.metrics.retries.inc();
        self.queue.faults.report(Fault::Delivery, cause);
        self.queue.waiters.fail_all(&NoAck::Kept(cause.into()));
    }
}
