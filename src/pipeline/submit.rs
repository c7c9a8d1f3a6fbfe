//! Taking a request into every queue it goes to, or into none.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::append::{Append, Job, Request};
use super::faults::Fault;
use super::queue::{Queue, Settings};
use super::room::Reservation;
use super::screen::Verdicts;
use super::waiters::NoAck;
use super::{Pipeline, UNWRITTEN_BYTES};
use crate::point::Points;

/// Free space changes without telling us.
const ROOM_POLL: Duration = Duration::from_millis(200);
/// Writes that take this long to make way are a failing disk.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// What a request costs beyond its points, so that tiny ones are bounded in number too.
const REQUEST_OVERHEAD_BYTES: usize = 512;

/// The queues that a topic selects.
#[derive(Clone)]
pub struct Route(pub(super) Vec<(Arc<Queue>, Settings)>);

impl Route {
    /// `None` for an orphan.
    pub(crate) fn to(queue: &Arc<Queue>) -> Option<Self> {
        Some(Self(vec![(queue.clone(), queue.settings()?)]))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(queue, _)| queue.name.as_str())
    }

    /// How long a healthy broker could take to ack a point that arrives now, with a margin for
    /// its first error to come through.
    pub fn ack_timeout(&self) -> Duration {
        let configs = self.0.iter().map(|(_, settings)| &settings.config);
        let longest = configs
            .map(|config| config.longest_wait() + config.send_timeout)
            .max();
        longest.unwrap_or_default() + Duration::from_secs(10)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no publisher has the name or topic \"{topic}\"; these would work: {known}")]
pub struct UnknownTopic {
    pub(super) topic: String,
    pub(super) known: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Submit<'a> {
    /// How long to wait for room in a full queue.
    pub patience: Duration,
    pub await_broker: bool,
    /// Where the points came from, for dead letters.
    pub origin: &'a str,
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
}

/// Points that are durable.
pub struct Synced {
    acked: Answers<NoAck>,
}

impl Pending {
    pub async fn synced(self) -> Result<Synced, Refused> {
        for answer in self.synced {
            sync_outcome(answer).await?;
        }
        Ok(Synced { acked: self.acked })
    }

    /// One outcome for each of [`Route::names`].
    pub(crate) async fn synced_each(self) -> Vec<Result<(), Refused>> {
        futures::future::join_all(self.synced.into_iter().map(sync_outcome)).await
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

struct Target<'a> {
    queue: &'a Arc<Queue>,
    settings: Settings,
    verdicts: Arc<Verdicts>,
}

impl Pipeline {
    /// Returns once the points have their place in each queue's order. After an error, or if the
    /// call is cancelled, nothing is stored.
    pub async fn submit(
        &self,
        route: &Route,
        points: Points,
        options: Submit<'_>,
    ) -> Result<Pending, Refused> {
        let mut by_batching = [None, None];
        let target = |(queue, routed): &'_ (Arc<Queue>, Settings)| -> (Settings, Arc<Verdicts>) {
            let settings = queue.settings().unwrap_or_else(|| routed.clone());
            let batching = settings.config.batching.enabled;
            let verdicts = by_batching[usize::from(batching)]
                .get_or_insert_with(|| Arc::new(settings.screen.verdicts(&points, batching)));
            (settings, Arc::clone(verdicts))
        };
        let targets: Vec<Target<'_>> = std::iter::zip(&route.0, route.0.iter().map(target))
            .map(|((queue, _), (settings, verdicts))| Target {
                queue,
                settings,
                verdicts,
            })
            .collect();

        let rooms = self.reserve(&targets, &points, options.patience).await?;
        let bytes = (points.bytes() + REQUEST_OVERHEAD_BYTES).min(UNWRITTEN_BYTES);
        let memory = timeout(
            STALL_TIMEOUT,
            self.unwritten.clone().acquire_many_owned(bytes as u32),
        )
        .await
        .map_err(|_| Refused::Disk("writes to the queue have stalled; check the disk".into()))?
        .map_err(|_| Refused::Stopping)?;
        let request = Arc::new(Request {
            points,
            origin: options.origin.to_owned(),
            _memory: memory,
        });

        let mut pending = Pending {
            synced: Vec::new(),
            acked: Vec::new(),
        };
        for (target, room) in targets.into_iter().zip(rooms) {
            // If the thread is gone, the dropped answer says so.
            let _ = target.queue.jobs.send(Job::Append(Append {
                request: request.clone(),
                verdicts: target.verdicts,
                settings: target.settings,
                room,
                synced: expect_answer(&mut pending.synced),
                acked: options
                    .await_broker
                    .then(|| expect_answer(&mut pending.acked)),
            }));
        }
        Ok(pending)
    }

    async fn reserve(
        &self,
        targets: &[Target<'_>],
        points: &Points,
        patience: Duration,
    ) -> Result<Vec<Reservation>, Refused> {
        // The log adds two bytes a point, and a header for each block.
        let bytes = (points.bytes() + points.bytes() / 512 + 2 * points.len() + 128) as u64;
        let began = Instant::now();
        loop {
            if self.unwritten.is_closed() {
                return Err(Refused::Stopping);
            }
            let reserve = |(at, target): (usize, &Target<'_>)| {
                let limits = &target.settings.config.queue;
                let dead_room = match target.verdicts.has_bad() {
                    true => target.queue.check_dead_room(limits),
                    false => Ok(()),
                };
                let reserved = dead_room.and_then(|()| target.queue.reserve(limits, bytes));
                reserved.map_err(|cause| (at, cause))
            };
            let (queue, cause) = match targets.iter().enumerate().map(reserve).collect() {
                Ok(rooms) => return Ok(rooms),
                Err((at, cause)) => (targets[at].queue, cause),
            };
            let left = patience.saturating_sub(began.elapsed());
            // A wait for other requests to be written and shrink is not yet a fault.
            if left.is_zero() || began.elapsed() >= ROOM_POLL {
                queue.faults.report(Fault::Full, &cause);
                queue.hurry();
            }
            if left.is_zero() {
                queue.metrics.full_refusals.inc();
                return Err(Refused::Full(cause));
            }
            let _ = timeout(left.min(ROOM_POLL), queue.released.notified()).await;
        }
    }
}
