//! The loop that keeps several sends in flight. `answers` deals with what comes back.

mod answers;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sdp_storage::{Cursor, Damage, Item, Reader};
use tokio::time::{Instant, sleep_until, timeout};

use super::link::Link;
use super::window::{Piece, Span, Window};
use crate::batching::Encoder;
use crate::clock;
use crate::pipeline::{Fault, NoAck, Queue, Settings};
use crate::publisher::{MAX_MESSAGES_PER_SEND, Message, Refusal};

/// How often a send without an answer, or a disk that would not read, is looked at again.
const WATCH_PERIOD: Duration = Duration::from_secs(1);
/// How long a pause, reload or stop waits for acks that are on their way, to spare duplicates.
const SETTLE_TIME: Duration = Duration::from_secs(2);

type Answers = Vec<Result<(), Refusal>>;

/// The messages of one send.
#[derive(Default)]
struct Flight {
    spans: Vec<Span>,
    messages: Vec<Message>,
    bytes: usize,
}

pub(super) struct Sender<'a> {
    queue: &'a Queue,
    link: &'a mut Link,
    reader: Reader,
    /// Nothing past it may be read or released until its bytes are kept.
    unkept_damage: Option<Damage>,
    read_failed: bool,
    released: Cursor,
    window: Window,
    flights: BTreeMap<u64, Flight>,
    receipts: FuturesUnordered<BoxFuture<'static, (u64, Answers)>>,
    flights_begun: u64,
    flying_bytes: usize,
    /// One message is in flight, and nothing else has been since it left.
    flying_alone: bool,
    /// After a refusal, nothing leaves until every answer is in.
    grounded: bool,
    progress_at: Instant,
}

impl<'a> Sender<'a> {
    pub fn new(queue: &'a Queue, settings: &Settings, link: &'a mut Link) -> Self {
        let encoder = Encoder::new(settings.config.clone(), settings.screen.avro.clone());
        let released = queue.log.cursor();
        Self {
            queue,
            link,
            reader: Reader::new(queue.log.clone(), released.clone()),
            unkept_damage: None,
            read_failed: false,
            released,
            window: Window::new(encoder, settings.config.max_in_flight),
            flights: BTreeMap::new(),
            receipts: FuturesUnordered::new(),
            flights_begun: 0,
            flying_bytes: 0,
            flying_alone: false,
            grounded: false,
            progress_at: Instant::now(),
        }
    }

    /// May be cancelled anywhere: what is not released is read again by the next sender.
    pub async fn run(&mut self) -> Infallible {
        loop {
            tokio::task::coop::consume_budget().await;
            if let Err(cause) = self.turn().await {
                self.start_over(&cause);
            }
        }
    }

    pub async fn settle(mut self) {
        let is_failing = self.queue.faults.ongoing(Fault::Delivery).is_some();
        let landing = async {
            while let Some((id, answers)) = self.receipts.next().await {
                self.land(id, answers)?;
            }
            Ok::<(), String>(())
        };
        let patience = if is_failing {
            Duration::ZERO
        } else {
            SETTLE_TIME
        };
        if timeout(patience, landing).await != Ok(Ok(())) {
            self.link.connection = None;
        }
        self.release();
    }

    async fn turn(&mut self) -> Result<(), String> {
        self.read();
        self.release();
        if self.link.connection.is_none() {
            return self.connect().await;
        }
        if self.dispatch().await? {
            return Ok(());
        }
        let wake_at = self.wake_at();
        tokio::select! {
            biased;
            Some((id, answers)) = self.receipts.next() => {
                self.land(id, answers)?;
                self.land_answered()
            }
            () = self.queue.committed.notified(), if self.window.wants_more() => Ok(()),
            () = sleep_until(wake_at) => self.watch(),
        }
    }

    async fn connect(&mut self) -> Result<(), String> {
        tokio::select! {
            () = sleep_until(self.link.retry_at) => {}
            () = self.queue.last_try.notified() => {}
        }
        self.link.connect().await?;
        self.read();
        // With points waiting, only an ack proves that the trouble is over.
        if self.window.is_empty() {
            self.link.succeeded();
            self.queue.faults.clear(Fault::Delivery);
        }
        Ok(())
    }

    fn read(&mut self) {
        let result = self.try_read();
        self.read_failed = result.is_err();
        if let Err(error) = result {
            self.queue.metrics.disk_errors.inc();
            self.queue
                .faults
                .report(Fault::Delivery, &error.to_string());
        }
    }

    fn try_read(&mut self) -> sdp_storage::Result<()> {
        while self.window.wants_more() {
            if let Some(damage) = &self.unkept_damage {
                self.queue.note_damage(&self.queue.log, damage)?;
                self.queue
                    .waiters
                    .fail_all(&NoAck::Lost(format!("the queue is damaged in {damage}")));
                self.unkept_damage = None;
            }
            match self.reader.read()? {
                Some(Item::Batch(batch)) => self.window.add(batch, self.reader.cursor()),
                Some(Item::Damage(damage)) => self.unkept_damage = Some(damage),
                None => break,
            }
        }
        Ok(())
    }

    fn release(&mut self) {
        let mut cursor = None;
        while let Some((batch, covering)) = self.window.pop_finished() {
            let delay_ms = clock::now_ms().saturating_sub(batch.arrived_ms);
            self.queue
                .metrics
                .delay_seconds
                .observe(delay_ms as f64 / 1e3);
            cursor = Some(covering);
        }
        if self.window.is_empty() && self.unkept_damage.is_none() {
            cursor = Some(self.reader.cursor());
        }
        if let Some(cursor) = cursor.filter(|cursor| *cursor != self.released) {
            self.released.clone_from(&cursor);
            self.queue.release(cursor);
        }
    }

    /// Sends, splits or buries what waits first. Returns false if nothing can be done yet.
    async fn dispatch(&mut self) -> Result<bool, String> {
        self.grounded &= !self.flights.is_empty();
        if self.grounded || self.flights.len() >= self.link.config.max_in_flight {
            return Ok(false);
        }
        if self.mend_next()? {
            return Ok(true);
        }
        let flight = self.board();
        if flight.messages.is_empty() {
            return Ok(false);
        }
        let receipt = match self.link.send(&flight.messages).await {
            Ok(receipt) => receipt,
            Err(cause) => {
                self.put_back(flight);
                return Err(cause);
            }
        };
        if self.flights.is_empty() {
            self.progress_at = Instant::now();
        }
        self.flying_alone = self.flights.is_empty() && flight.messages.len() == 1;
        self.flying_bytes += flight.bytes;
        self.flights_begun += 1;
        let id = self.flights_begun;
        self.flights.insert(id, flight);
        self.receipts
            .push(receipt.map(move |answers| (id, answers)).boxed());
        Ok(true)
    }

    /// Deals with a next piece that is known not to be sendable as it is.
    fn mend_next(&mut self) -> Result<bool, String> {
        self.link.caution.forget_if_old();
        let stated = self
            .link
            .connection
            .as_ref()
            .and_then(|connection| connection.max_message_bytes());
        let limit = stated
            .into_iter()
            .chain(self.link.caution.message_bytes())
            .min();
        let needs_mending = self
            .window
            .next_waiting()
            .is_some_and(|piece| match &piece.message {
                Ok(message) => {
                    piece.span.points.len() > 1 && limit.is_some_and(|limit| message.size() > limit)
                }
                Err(_) => true,
            });
        let Some(piece) = needs_mending.then(|| self.window.take_waiting()).flatten() else {
            return Ok(false);
        };
        match piece.message.clone() {
            Ok(_) => self.halve(piece.span),
            Err(cause) => self.bury(piece, cause)?,
        }
        Ok(true)
    }

    /// One batch, or a run of single points, as far as the limits allow.
    fn board(&mut self) -> Flight {
        let (mut flight, now) = (Flight::default(), Instant::now());
        while flight.messages.len() < MAX_MESSAGES_PER_SEND
            && self.link.rate.held_until(now).is_none()
            && let Some(Piece {
                span,
                message: Ok(message),
            }) = self.window.next_waiting()
        {
            let (bytes, is_single) = (message.size(), self.window.is_single(span));
            let is_first = flight.messages.is_empty();
            let fits = self.flying_bytes + flight.bytes + bytes < self.link.caution.flying_bytes();
            let may_board = match is_first {
                true => fits || self.flights.is_empty(),
                false => fits && is_single,
            };
            let Some(Piece {
                span,
                message: Ok(message),
            }) = may_board.then(|| self.window.take_waiting()).flatten()
            else {
                break;
            };
            self.link.rate.spend(bytes, now);
            flight.spans.push(span);
            flight.messages.push(message);
            flight.bytes += bytes;
            if !is_single {
                break;
            }
        }
        flight
    }

    fn wake_at(&self) -> Instant {
        let now = Instant::now();
        let wake_at = match self.flights.is_empty() {
            // The rate limit may have let go since the last look.
            true if self.window.next_waiting().is_some() => {
                return self.link.rate.held_until(now).unwrap_or(now);
            }
            true if !self.read_failed => return now + Duration::from_secs(3600),
            true => now + WATCH_PERIOD,
            false => (now + WATCH_PERIOD).min(self.progress_at + self.link.config.send_timeout),
        };
        self.link
            .rate
            .held_until(now)
            .map_or(wake_at, |free_at| free_at.min(wake_at))
    }

    fn watch(&mut self) -> Result<(), String> {
        let silence = self.progress_at.elapsed();
        if self.flights.is_empty() {
            return Ok(());
        }
        if silence >= self.link.config.send_timeout {
            return Err(self.link.timed_out());
        }
        if silence >= WATCH_PERIOD
            && let Some(trouble) = self.link.trouble()
        {
            self.queue.faults.report(Fault::Delivery, &trouble);
        }
        Ok(())
    }
}
