//! Taking a request into every queue it goes to, or into none.

pub mod producers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_formats::point::Points;
use sdp_formats::provenance::ReadingId;
use tokio::sync::{Semaphore, oneshot};

use crate::append::{ADMIN_ORIGIN, Append, Job, Request};
use crate::attempt::Attempt;
use crate::host::Host;
use crate::queue::Queue;
use crate::report::Fault;
use crate::screen::{Screen, UnknownIds, Verdicts};
use crate::settings::{Publisher, QueueLimits, WhenFull};
use crate::sharing::Expected;
use crate::store::{NoRoom, Reservation};
use crate::waiters::NoAck;

/// The most that may wait for the appending tasks.
const UNWRITTEN_BYTES: usize = 8 << 20;
/// Free space changes without telling us.
const ROOM_POLL: Duration = Duration::from_millis(200);
/// Writes that take this long to make way are a failing disk.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// What a request costs beyond its points, so that tiny ones are bounded in number too.
const REQUEST_OVERHEAD_BYTES: usize = 512;

/// The queues that a topic selects, and that topic.
#[derive(Clone)]
pub struct Route(
    pub(crate) Vec<(Arc<Queue>, Arc<Publisher>)>,
    pub(crate) Option<String>,
);

impl Route {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(queue, _)| queue.name())
    }

    /// Has the next shared sync of its queues wait for requests that are yet to be read. `None` if
    /// no queue has one that is due after `not_before`.
    pub fn expect_requests(&self, not_before: Instant) -> Option<Expected> {
        Expected::at(
            self.0.iter().map(|(queue, _)| &queue.appending.gate),
            not_before,
        )
    }

    /// How long a healthy broker could take to ack a point that arrives now, with a margin for
    /// its first error to come through.
    pub fn ack_timeout(&self) -> Duration {
        let configs = self.0.iter().map(|(_, publisher)| &publisher.settings);
        let longest = configs
            .map(|config| config.longest_wait() + config.send_timeout)
            .max();
        longest.unwrap_or_default() + Duration::from_secs(10)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no publisher has the name or topic \"{topic}\"; add it to a publisher's input-topics, or send \
     to one of these: {known}"
)]
pub struct UnknownTopic {
    pub(crate) topic: String,
    pub(crate) known: String,
}

#[derive(Clone, Copy)]
pub struct Submit<'a> {
    /// How long to wait for room in a full queue.
    pub patience: Duration,
    pub await_broker: bool,
    /// The points are safe where they are, as in a file or a source's topic. So they wait for room
    /// even under `drop-oldest`, and never cause a drop.
    pub can_wait: bool,
    /// Whether its sync may be put off by a few milliseconds, to be shared. A [`crate::Pace`] tells.
    pub shares_sync: bool,
    /// Where the points came from, for dead letters.
    pub origin: &'a str,
    /// For a batch whose retry can be told from a new one: an idempotent producer's or a source's.
    pub attempt: Option<&'a Attempt>,
}

/// The sender should try again later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Disk(String),
    #[error("the forwarder is stopping")]
    Stopping,
}

type Answers<E> = Vec<oneshot::Receiver<Result<(), E>>>;

fn expect_answer<E>(answers: &mut Answers<E>) -> oneshot::Sender<Result<(), E>> {
    let (sender, receiver) = oneshot::channel();
    answers.push(receiver);
    sender
}

/// Points that have their place in the queues, but are not yet durable.
#[must_use]
pub struct Pending {
    synced: Answers<String>,
    acked: Answers<NoAck>,
    /// Those that did not pass a filter, added up over the queues.
    pub(crate) filtered_points: u64,
}

/// Points that are durable.
pub struct Synced {
    acked: Answers<NoAck>,
}

impl Pending {
    /// As [`Self::synced`], but even after an error no queue is still at work on the points.
    pub(crate) async fn settled(self) -> Result<(), Refused> {
        let outcomes = futures::future::join_all(self.synced.into_iter().map(sync_outcome));
        outcomes.await.into_iter().collect()
    }

    pub async fn synced(self) -> Result<Synced, Refused> {
        for answer in self.synced {
            sync_outcome(answer).await?;
        }
        Ok(Synced { acked: self.acked })
    }
}

async fn sync_outcome(answer: oneshot::Receiver<Result<(), String>>) -> Result<(), Refused> {
    let synced = answer.await.map_err(|_| Refused::Stopping)?;
    synced.map_err(Refused::Disk)
}

impl Synced {
    /// Waits for every broker, if [`Submit::await_broker`] was set.
    pub async fn acked(self) -> Result<(), NoAck> {
        let answers = self.acked.into_iter().map(|answer| async {
            answer
                .await
                .unwrap_or_else(|_| Err(NoAck::Kept(Refused::Stopping.to_string())))
        });
        futures::future::try_join_all(answers).await.map(drop)
    }
}

/// One queue's part in a request.
struct Recipient<'a> {
    queue: &'a Queue,
    publisher: Arc<Publisher>,
    verdicts: Arc<Verdicts>,
    /// As in [`Append`], and so is the next.
    earlier_verdicts: Vec<Arc<Verdicts>>,
    left_out: Vec<bool>,
}

/// What a source's request has beyond any other.
#[derive(Default)]
pub(crate) struct FromSource {
    /// As in [`Request`].
    pub read_to: Vec<(ReadingId, u64)>,
    /// For each queue of the route, as in [`Append`].
    pub left_out: Vec<Vec<bool>>,
}

/// What a command that moves points within the queue folder is spared, as it frees what it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exempt {
    Nothing,
    DeadLetterLimits,
    MaxBytes,
}

pub(crate) struct Admission {
    host: Arc<dyn Host>,
    /// Closed when the engine is stopping.
    unwritten: Arc<Semaphore>,
}

impl Admission {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            unwritten: Arc::new(Semaphore::new(UNWRITTEN_BYTES)),
        }
    }

    pub fn close(&self) {
        self.unwritten.close();
    }

    pub async fn submit(
        &self,
        route: &Route,
        points: Points,
        options: Submit<'_>,
        exempt: Exempt,
    ) -> Result<Pending, Refused> {
        (self.submit_from(FromSource::default(), route, points, options, exempt)).await
    }

    pub async fn submit_from(
        &self,
        source: FromSource,
        route: &Route,
        points: Points,
        options: Submit<'_>,
        exempt: Exempt,
    ) -> Result<Pending, Refused> {
        let answered = ask_for_ids(route, &points).await;
        let mut recipients: Vec<Recipient<'_>> = Vec::with_capacity(route.0.len());
        let mut judged: Vec<(Arc<Publisher>, Arc<Verdicts>)> = Vec::new();
        let (mut with_letters, mut all_left_out) = (Vec::new(), source.left_out.into_iter());
        for (queue, routed) in &route.0 {
            let publisher = queue.publisher().unwrap_or_else(|| routed.clone());
            if options.origin != ADMIN_ORIGIN {
                (queue.samples).take_from(&points, route.1.as_deref(), self.host.now());
            }
            let need = publisher.settings.need();
            let is_its_screen = |screen: &Arc<Screen>| Arc::ptr_eq(screen, &publisher.screen);
            let alike = (judged.iter())
                .find(|(other, _)| is_its_screen(&other.screen) && other.settings.need() == need);
            let verdicts = alike.map(|(_, it)| it.clone()).unwrap_or_else(|| {
                // A reload meanwhile may have brought a screen that has asked for nothing.
                let unknown_ids = match answered.iter().any(is_its_screen) {
                    true => UnknownIds::AreBad,
                    false => UnknownIds::Wait,
                };
                let verdicts = Arc::new(publisher.screen.verdicts(&points, need, unknown_ids));
                judged.push((publisher.clone(), verdicts.clone()));
                verdicts
            });
            let earlier_verdicts = with_letters.clone();
            with_letters.extend(verdicts.has_bad().then(|| verdicts.clone()));
            let left_out = all_left_out.next().unwrap_or_default();
            // A queue that has it all needs neither room nor a disk that works.
            if left_out.is_empty() || left_out.contains(&false) {
                recipients.push(Recipient {
                    queue,
                    publisher,
                    verdicts,
                    earlier_verdicts,
                    left_out,
                });
            }
        }
        let rooms = self.reserve(&recipients, &points, options, exempt).await?;
        let bytes = (points.bytes() + REQUEST_OVERHEAD_BYTES).min(UNWRITTEN_BYTES);
        let memory = self.unwritten.clone().acquire_many_owned(bytes as u32);
        let memory = self.host.timeout(STALL_TIMEOUT, memory).await;
        let stalled = || Refused::Disk("writes to the queue have stalled; check the disk".into());
        let request = Arc::new(Request {
            points,
            origin: options.origin.to_owned(),
            attempt: options.attempt.cloned(),
            read_to: source.read_to,
            sharing_since: options.shares_sync.then(|| self.host.now()),
            _memory: memory.ok_or_else(stalled)?.map_err(|_| Refused::Stopping)?,
        });

        let mut pending = Pending {
            synced: Vec::new(),
            acked: Vec::new(),
            filtered_points: (recipients
                .iter()
                .map(|it| it.verdicts.filtered.points as u64))
            .sum(),
        };
        let (is_shared, mut jobs) = (recipients.len() > 1, Vec::with_capacity(recipients.len()));
        for (recipient, room) in recipients.into_iter().zip(rooms) {
            let (synced, mut answer) = oneshot::channel();
            let job = Job::Append(Append {
                request: request.clone(),
                verdicts: recipient.verdicts,
                topic_to_keep: (route.1.as_ref())
                    .filter(|_| recipient.publisher.settings.keeps_topics_apart())
                    .cloned(),
                earlier_verdicts: recipient.earlier_verdicts,
                left_out: recipient.left_out,
                publisher: recipient.publisher,
                room,
                may_drop_oldest: !options.can_wait,
                synced,
                acked: options
                    .await_broker
                    .then(|| expect_answer(&mut pending.acked)),
            });
            // It goes first, or each of the sender's retries would leave a copy in the others.
            if is_shared && recipient.queue.appending.health().is_failing {
                recipient.queue.appending.give(job);
                let outcome = self.host.timeout(STALL_TIMEOUT, sync_outcome(answer)).await;
                outcome.ok_or_else(stalled)??;
                let done;
                (done, answer) = oneshot::channel();
                let _ = done.send(Ok(()));
            } else {
                jobs.push((recipient.queue, job));
            }
            pending.synced.push(answer);
        }
        jobs.into_iter()
            .for_each(|(queue, job)| queue.appending.give(job));
        Ok(pending)
    }

    async fn reserve(
        &self,
        recipients: &[Recipient<'_>],
        points: &Points,
        options: Submit<'_>,
        exempt: Exempt,
    ) -> Result<Vec<Option<Reservation>>, Refused> {
        // The log adds two bytes a point, an Avro schema's id or the two of an unchecked point's
        // mark, and a header for each block.
        let per_point = match points.has_kafka_records() {
            true => 20,
            false if recipients.iter().any(|it| it.verdicts.has_unchecked()) => 4,
            false => 2,
        };
        // A queue that filters out every point needs no room, however full it is.
        let bytes_for = |recipient: &Recipient<'_>| {
            let filtered = recipient.verdicts.filtered;
            let (count, bytes) = (
                points.len() - filtered.points,
                points.bytes() - filtered.bytes,
            );
            (count > 0 || points.is_empty())
                .then_some((bytes + bytes / 512 + per_point * count + 128) as u64)
        };
        let reserve = |recipient: &Recipient<'_>, can_wait| {
            let room = bytes_for(recipient).map(|it| recipient.reserve(it, can_wait, exempt));
            room.transpose()
        };
        let began = self.host.now();
        loop {
            if self.unwritten.is_closed() {
                return Err(Refused::Stopping);
            }
            let rooms = recipients
                .iter()
                .map(|it| reserve(it, options.can_wait).map_err(|no_room| (it, no_room)));
            let (recipient, no_room) = match rooms.collect() {
                Ok(rooms) => return Ok(rooms),
                Err(refusal) => refusal,
            };
            let queue = recipient.queue;
            let (store, waited) = (&queue.store, self.host.now() - began);
            let left = options.patience.saturating_sub(waited);
            // What is in the way may only be waiting for its batch to fill.
            if no_room.is_disk_taken {
                queue.appending.give(Job::Seal);
            }
            // A wait for other requests to be written and shrink is not yet a fault. Nor is a wait
            // under `drop-oldest`, since the listeners' points are still accepted.
            let serves_listeners = || {
                recipient.publisher.settings.queue.when_full == WhenFull::DropOldest
                    && reserve(recipient, false).is_ok()
            };
            if (left.is_zero() || waited >= ROOM_POLL) && !serves_listeners() {
                store.report.faults.report(Fault::Full, &no_room.cause);
            }
            if left.is_zero() {
                store.report.metrics.full_refusals.inc();
                return Err(Refused::Full(no_room.cause));
            }
            self.host
                .timeout(left.min(ROOM_POLL), store.room.freed.notified())
                .await;
        }
    }
}

/// Returns the route's screens that have had their answers. Once a registry is silent, the other
/// screens are not made to wait for it too.
async fn ask_for_ids(route: &Route, points: &Points) -> Vec<Arc<Screen>> {
    let mut answered: Vec<Arc<Screen>> = Vec::new();
    for (queue, routed) in &route.0 {
        let screen = queue.publisher().as_ref().unwrap_or(routed).screen.clone();
        if answered.iter().any(|it| Arc::ptr_eq(it, &screen)) {
            continue;
        }
        if screen.ask_for_ids(points.records()).await.is_err() {
            break;
        }
        answered.push(screen);
    }
    answered
}

impl Recipient<'_> {
    fn reserve(&self, bytes: u64, can_wait: bool, exempt: Exempt) -> Result<Reservation, NoRoom> {
        let (store, limits) = (&self.queue.store, &self.publisher.settings.queue);
        if self.verdicts.has_bad() && exempt == Exempt::Nothing {
            let dead_room = (store.room.check_dead_max_bytes(limits))
                .and_then(|()| store.room.check_dead_min_free(limits));
            dead_room.map_err(|cause| NoRoom {
                cause,
                is_disk_taken: false,
            })?;
        }
        let limits = QueueLimits {
            when_full: match exempt {
                Exempt::MaxBytes => WhenFull::DropOldest,
                _ if can_wait => WhenFull::Block,
                _ => limits.when_full,
            },
            ..*limits
        };
        store.room.reserve(&limits, bytes)
    }
}
