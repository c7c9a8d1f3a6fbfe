//! `admin move` and `admin dead retry`.
//!
//! Points are durable in their new place before they are released from the old, so a command that
//! is cut short can only repeat some.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use sdp_formats::point::Points;
use sdp_formats::text::printable;
use sdp_storage::{Cursor, Log, Position};

use crate::admission::{Admission, Exempt, Refused, Route, Submit};
use crate::append::ADMIN_ORIGIN;
use crate::append::Job;
use crate::dead::Letter;
use crate::delivery::{Command, Discard, Hold};
use crate::queue::Queue;
use crate::settings::{Filtering, Publisher, SourceSettings};
use crate::walk::{Found, Walk};

const CHUNK_BYTES: u64 = 2 << 20;
const ROOM_PATIENCE: Duration = Duration::from_secs(5);

/// An error that is the caller's to mend, so exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

/// Whoever gave the command. An error means that they have left, and ends it.
pub trait Observer {
    fn warning(&mut self, text: &str) -> io::Result<()>;
    fn progress(&mut self, points_done: u64, points: u64) -> io::Result<()>;
}

pub(crate) struct Transfer<'a> {
    pub admission: &'a Admission,
    pub delivers: bool,
    pub observer: &'a mut dyn Observer,
}

/// Holds a queue's delivery until it is dropped.
struct Held<'a>(&'a Queue);

impl<'a> Held<'a> {
    async fn new(queue: &'a Queue) -> Self {
        let held = Self(queue);
        queue.delivery.tell(Command::Hold(Hold::Moving, true));
        queue.delivery.ask(Command::AwaitRest).await;
        held
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.delivery.tell(Command::Hold(Hold::Moving, false));
    }
}

impl Transfer<'_> {
    pub async fn retry_dead(&mut self, queue: &Arc<Queue>) -> anyhow::Result<u64> {
        let (_alone, publisher) = (queue.exclusive()?, publisher_of(queue)?);
        self.write_set_aside(queue, &publisher)?;
        let route = Route(vec![(queue.clone(), publisher.clone())], None);
        let (mut walk, mut retried, mut filtered) = (queue.dead_letters(), 0, 0);
        while let Some(letters) =
            self.next_chunk(&mut walk, (queue, &queue.store.dead.log), &publisher)?
        {
            let mut points = Points::default();
            for letter in letters.records().map(Letter::parse) {
                points.push_retried(letter.record, letter.origin);
            }
            let stored = self
                .store(&route, points, Exempt::DeadLetterLimits, &walk)
                .await;
            filtered += stored.with_context(|| stopped_after(retried))?;
            if may_be_uncopied((&letters, walk.position()), queue, &publisher) {
                queue.store.dead.note_uncopied_retry();
            }
            queue.store.dead.release(Cursor::at(walk.position()))?;
            retried += letters.len() as u64;
        }
        queue.store.dead.release(Cursor::at(walk.position()))?;
        queue.appending.give(Job::Seal);
        self.warn_of_filtered(filtered, queue)?;
        self.warn_of_undecided(retried, &publisher)?;
        Ok(retried)
    }

    pub async fn move_points(
        &mut self,
        from: &Arc<Queue>,
        to: &Arc<Queue>,
    ) -> anyhow::Result<(u64, u64)> {
        if from.publisher().is_some() {
            bail!(WrongUsage(format!(
                "{} still has a publisher; remove it from the configuration and reload first. If \
                 only its address is wrong, correct the address instead of moving the points",
                printable(from.name())
            )));
        }
        let (_alone, publisher) = (from.exclusive()?, publisher_of(to)?);
        let (_also_alone, _held) = (to.exclusive()?, Held::new(from).await);
        // An orphan that accepts points may have an open batch, which would go on without its first.
        from.appending.give(Job::Seal);
        let route = Route(vec![(to.clone(), publisher.clone())], None);
        let points = match self.can_go_first(from, to, &publisher)? {
            true => self.move_to_front(from, to, &route).await?,
            false => (self.move_backlog((from, from.points()), &route, Exempt::Nothing)).await?,
        };
        to.appending.give(Job::Seal);
        self.warn_of_undecided(points, &publisher)?;

        self.write_set_aside(from, &publisher)?;
        let (mut walk, mut letters) = (from.dead_letters(), 0);
        while let Some(chunk) =
            self.next_chunk(&mut walk, (from, &from.store.dead.log), &publisher)?
        {
            to.store
                .dead
                .add_known(chunk.records().map(Letter::parse))?;
            from.store.dead.release(Cursor::at(walk.position()))?;
            letters += chunk.len() as u64;
        }
        from.store.dead.release(Cursor::at(walk.position()))?;
        Ok((points, letters))
    }

    /// Whether `to` is stuck with points that came after `from`'s, and has room to reorder them.
    fn can_go_first(
        &mut self,
        from: &Queue,
        to: &Queue,
        publisher: &Publisher,
    ) -> anyhow::Result<bool> {
        let (older, newer) = (&from.store, &to.store);
        if from.queued_points() == 0
            || to.queued_points() == 0
            || older.log.oldest_arrival_ms()? > newer.log.oldest_arrival_ms()?
        {
            return Ok(false);
        }
        let is_stuck =
            !self.delivers || to.is_paused() || to.delivery.outlook().failed_at.is_some();
        let bytes = older.log.usage().queued_bytes + newer.log.usage().queued_bytes;
        if !is_stuck || bytes > newer.room.left(&publisher.settings.queue).bytes / 2 {
            let name = printable(to.name());
            self.observer.warning(&format!(
                "{name} has newer points, and the moved ones will arrive after them"
            ))?;
            return Ok(false);
        }
        Ok(true)
    }

    /// A queue has no front to add to. So `from`'s points join the end of `to`, and `to`'s own
    /// then move behind them. They never leave their queue, as the command may be cut short.
    async fn move_to_front(
        &mut self,
        from: &Queue,
        to: &Queue,
        route: &Route,
    ) -> anyhow::Result<u64> {
        let _held = Held::new(to).await;
        to.appending.give(Job::Seal);
        let (older, newer) = ((from, from.points()), (to, to.points()));
        let moved = self.move_backlog(older, route, Exempt::MaxBytes).await?;
        let own = self.move_backlog(newer, route, Exempt::MaxBytes).await?;
        if let meanwhile @ 1.. = to.queued_points().saturating_sub(moved + own) {
            self.observer.warning(&format!(
                "{meanwhile} points arrived during the move, and will be delivered before some \
                 older ones"
            ))?;
        }
        Ok(moved)
    }

    /// Returns how many points have joined the route's queue.
    async fn move_backlog(
        &mut self,
        (from, mut walk): (&Queue, Walk),
        route: &Route,
        exempt: Exempt,
    ) -> anyhow::Result<u64> {
        let (mut moved, mut filtered) = (0, 0);
        while let Some(points) =
            self.next_chunk(&mut walk, (from, &from.store.log), &route.0[0].1)?
        {
            let count = points.len() as u64;
            filtered += (self.store(route, points, exempt, &walk).await)
                .with_context(|| stopped_after(moved))?;
            release_moved(from, walk.position()).await?;
            moved += count;
        }
        release_moved(from, walk.position()).await?;
        self.warn_of_filtered(filtered, &route.0[0].0)?;
        Ok(moved - filtered)
    }

    fn warn_of_filtered(&mut self, points: u64, to: &Queue) -> io::Result<()> {
        if points == 0 {
            return Ok(());
        }
        let name = printable(to.name());
        self.observer.warning(&format!(
            "{points} points did not pass the `include` or `exclude` of {name}, and were discarded"
        ))
    }

    fn warn_of_undecided(&mut self, points: u64, to: &Publisher) -> io::Result<()> {
        let settings = &to.settings;
        let what = match settings.filter {
            _ if points == 0 => return Ok(()),
            Filtering::Undecided => "filter",
            _ if settings.is_avro_undecided => "Avro schema",
            _ => return Ok(()),
        };
        self.observer.warning(&format!(
            "the {what} of {} depends on an environment variable or has an error, so the service \
             will apply it to these points when it sends them",
            printable(&settings.name)
        ))
    }

    fn write_set_aside(&mut self, queue: &Queue, publisher: &Publisher) -> io::Result<()> {
        match queue.store.dead.write_set_aside(&publisher.settings.queue) {
            Ok(()) => Ok(()),
            Err(cause) => self
                .observer
                .warning(&format!("some refused points stay set aside: {cause}")),
        }
    }

    /// The walk's next records, few enough for the publisher's queue to find room for.
    fn next_chunk(
        &mut self,
        walk: &mut Walk,
        (queue, log): (&Queue, &Log),
        publisher: &Publisher,
    ) -> anyhow::Result<Option<Points>> {
        let (mut chunk, max_bytes) = (
            Points::default(),
            CHUNK_BYTES.min(publisher.settings.queue.max_bytes / 8),
        );
        while (chunk.bytes() as u64) < max_bytes
            && let Some(found) = walk.step()?
        {
            match found {
                Found::Records(records) => records.into_iter().for_each(|it| chunk.push_stored(it)),
                Found::Damage(damage) => {
                    queue.store.damage.note(log, &damage)?;
                    self.observer
                        .warning(&format!("skipped {}", printable(&damage.to_string())))?;
                }
            }
        }
        Ok((!chunk.is_empty()).then_some(chunk))
    }

    /// While the service runs, it waits for room for as long as the observer stays. Returns how
    /// many of the points did not pass the filter.
    async fn store(
        &mut self,
        route: &Route,
        points: Points,
        exempt: Exempt,
        walk: &Walk,
    ) -> anyhow::Result<u64> {
        let options = Submit {
            patience: if self.delivers {
                ROOM_PATIENCE
            } else {
                Duration::ZERO
            },
            await_broker: false,
            can_wait: true,
            shares_sync: false,
            origin: ADMIN_ORIGIN,
            attempt: None,
        };
        let ((points_done, all_points), mut has_warned) = (walk.progress(), false);
        loop {
            self.observer.progress(points_done, all_points)?;
            match self
                .admission
                .submit(route, points.clone(), options, exempt)
                .await
            {
                Err(Refused::Full(cause)) if self.delivers => {
                    if !std::mem::replace(&mut has_warned, true) {
                        self.observer
                            .warning(&format!("waiting for room: {cause}"))?;
                    }
                }
                pending => {
                    let pending = pending?;
                    let filtered = pending.filtered_points;
                    return Ok(pending.synced().await.map(|_| filtered)?);
                }
            }
        }
    }
}

/// Whether a source's dead-letter topic may lack one of these letters, which lie before `end`.
fn may_be_uncopied(
    (letters, end): (&Points, Position),
    queue: &Queue,
    publisher: &Publisher,
) -> bool {
    let sources = &publisher.screen.sources;
    let copies = letters.records().filter_map(|letter| {
        let (at, read) = SourceSettings::copying(sources, Letter::parse(letter).record)?;
        Some(sources[at].copies_saved_as(read.topic))
    });
    let is_behind = |saved_as: &String| queue.store.dead.copied(saved_as).cursor.floor() < end;
    copies.collect::<BTreeSet<_>>().iter().any(is_behind)
}

async fn release_moved(queue: &Queue, end: Position) -> anyhow::Result<()> {
    let released = queue
        .delivery
        .ask(|it| Command::Discard(Discard::Moved(end), it));
    released.await.map(drop).context(Refused::Stopping)
}

fn publisher_of(queue: &Queue) -> Result<Arc<Publisher>, WrongUsage> {
    let name = printable(queue.name());
    let orphan = || {
        WrongUsage(format!(
            "{name} has no publisher; use `admin move` to hand its points to a queue that has one"
        ))
    };
    queue.publisher().ok_or_else(orphan)
}

fn stopped_after(points: u64) -> String {
    format!("stopped after {points} points, and the rest stay where they were")
}
