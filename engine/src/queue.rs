//! One publisher's queue as others see it: what is stored, and the ways to its two tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use sdp_formats::filter::Filter;
use sdp_formats::text::printable;
use sdp_storage::Position;

use crate::append::{Appending, Job};
use crate::delivery::{Command, Delivery, Discard, Hold};
use crate::layout::Contents;
use crate::replay_state::Replay;
use crate::report::{Facts, FreshPoints, PublisherStatus, QueueMetrics};
use crate::retained::RetainedCheck;
use crate::screen::Samples;
use crate::settings::Publisher;
use crate::store::{SetAsideLetter, Store};
use crate::walk::Walk;

pub struct Queue {
    pub(crate) store: Arc<Store>,
    pub(crate) appending: Appending,
    pub(crate) delivery: Delivery,
    pub(crate) samples: Samples,
    /// `None` for an orphan.
    publisher: Mutex<Option<Arc<Publisher>>>,
    is_paused: AtomicBool,
    /// Held by a command that takes points out.
    command: tokio::sync::Mutex<()>,
    /// Of its points, while one is under way.
    pub(crate) replay: Mutex<Option<Arc<Replay>>>,
}

impl Queue {
    pub(crate) fn new(
        store: Arc<Store>,
        appending: Appending,
        delivery: Delivery,
        is_paused: bool,
    ) -> Self {
        delivery.tell(Command::Hold(Hold::Paused, is_paused));
        Self {
            store,
            appending,
            delivery,
            samples: Samples::default(),
            publisher: Mutex::default(),
            is_paused: AtomicBool::new(is_paused),
            command: tokio::sync::Mutex::default(),
            replay: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        self.store.name.get()
    }

    /// The name of its folder under `queues/`, which a rename leaves as it is.
    pub(crate) fn folder(&self) -> &str {
        self.store.saved.folder()
    }

    pub fn contents(&self) -> Contents {
        Contents {
            points: self.queued_points(),
            dead_points: self.store.dead.count(),
            retained_bytes: self.store.retention.files.bytes(),
        }
    }

    pub(crate) fn publisher(&self) -> Option<Arc<Publisher>> {
        self.publisher.lock().clone()
    }

    pub(crate) fn configure(&self, new: Option<Arc<Publisher>>) {
        let old = std::mem::replace(&mut *self.publisher.lock(), new.clone());
        if old.as_ref().map(|it| &it.settings.batching)
            != new.as_ref().map(|it| &it.settings.batching)
        {
            self.appending.give(Job::Seal);
        }
        if old.as_ref().map(|it| &it.settings.filter) != new.as_ref().map(|it| &it.settings.filter)
        {
            self.store.report.intake.begin_again();
        }
        self.delivery.tell(Command::Configure(new));
    }

    /// Has delivery, the dead letters and any replay to its publisher connect anew, once their
    /// sends in flight are answered.
    pub fn reconnect(&self) {
        // A replay knows new settings by their address.
        let copy = self.publisher().map(|it| Arc::new(Publisher::clone(&it)));
        self.configure(copy);
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(SeqCst)
    }

    pub fn set_paused(&self, is_paused: bool) -> sdp_storage::Result<()> {
        // Held so that the file and the task agree, whatever the order of two commands.
        let _one_at_a_time = self.publisher.lock();
        self.store.log.set_paused(is_paused)?;
        self.is_paused.store(is_paused, SeqCst);
        self.delivery.tell(Command::Hold(Hold::Paused, is_paused));
        Ok(())
    }

    pub fn queued_points(&self) -> u64 {
        self.store.log.usage().queued_points
    }

    pub fn has_publisher(&self) -> bool {
        self.publisher.lock().is_some()
    }

    /// Seals what is open and ends a wait between tries. Returns the end of what is stored now.
    pub fn hurry(&self) -> Position {
        let end = self.store.log.end();
        self.appending.give(Job::Seal);
        self.delivery.tell(Command::RetryNow);
        end
    }

    /// Whether all before `end` has left the queue.
    pub fn has_released(&self, end: Position) -> bool {
        self.store.log.cursor().floor() >= end || self.store.room.is_drained()
    }

    /// At most this many of the points before `end` are still queued.
    pub fn points_before(&self, end: Position) -> u64 {
        let log = &self.store.log;
        log.records_between(log.cursor().floor().min(end), end)
    }

    pub fn metrics(&self) -> &QueueMetrics {
        &self.store.report.metrics
    }

    pub fn status(&self, is_running: bool) -> PublisherStatus {
        let (store, publisher) = (&self.store, self.publisher());
        let settings = publisher.as_ref().map(|publisher| &publisher.settings);
        let room = settings.map(|it| store.room.left(&it.queue));
        let status = store.report.status(Facts {
            name: self.name().to_owned(),
            is_running,
            is_paused: self.is_paused(),
            usage: store.log.usage(),
            oldest_arrival_ms: store.log.oldest_arrival_ms().ok().flatten(),
            fresh: self.fresh_points(),
            dead_points: store.dead.count(),
            room_bytes: room.map(|it| it.bytes),
            disk_room_bytes: room.and_then(|it| it.disk_bytes),
            is_short_of_room: room.is_some_and(|it| it.is_short),
            send_timeout: settings.map_or(Duration::ZERO, |it| it.send_timeout),
            longest_wait: settings.map_or(Duration::ZERO, |it| it.longest_wait()),
        });
        let filter = settings.and_then(|it| it.filter.in_force());
        let missing = |conditions| {
            store
                .report
                .fields
                .lock()
                .missing(conditions, store.host.now())
        };
        let samples = self.samples.recent(store.host.now());
        PublisherStatus {
            sampled_records: (publisher.as_ref())
                .and_then(|it| it.screen.assess(&samples, it.settings.need())),
            missing_include_fields: missing(filter.map_or(&[], Filter::include)),
            missing_exclude_fields: missing(filter.map_or(&[], Filter::exclude)),
            retained_bytes: store.retention.files.bytes(),
            replay_reach_ms: store
                .retention
                .oldest_arrival_ms()
                .map(|it| store.host.unix_ms().saturating_sub(it)),
            replay: self.replay.lock().as_ref().map(|it| it.status()),
            ..status
        }
    }

    /// `None` unless new points are going ahead of a backlog.
    fn fresh_points(&self) -> Option<FreshPoints> {
        let (log, floor) = (&self.store.log, self.delivery.progress().fresh_floor()?);
        Some(FreshPoints {
            waiting: log.records_between(floor, log.end()),
            oldest_arrival_ms: log.arrival_ms_from(floor).ok().flatten(),
        })
    }

    /// The undelivered points, oldest first.
    pub fn points(&self) -> Walk {
        let log = &self.store.log;
        Walk::until(log, self.delivery.progress(), log.end())
    }

    /// Their records are read by [`crate::Letter::parse`].
    pub fn dead_letters(&self) -> Walk {
        Walk::unreleased(&self.store.dead.log)
    }

    /// The refused points that wait for room among [`Self::dead_letters`].
    pub fn set_aside_letters(&self) -> Vec<SetAsideLetter> {
        self.store.dead.set_aside_letters()
    }

    /// Every block that is on disk, of the points and then of the dead letters.
    pub fn all_blocks(&self) -> [Walk; 2] {
        [&self.store.log, &self.store.dead.log].map(Walk::whole)
    }

    /// Goes through the files that a replay could read.
    pub fn check_retained(&self) -> RetainedCheck {
        RetainedCheck::new(&self.store.log)
    }

    /// Has health fail for damage that a walk met. It is counted and logged when delivery comes
    /// to it.
    pub fn note_damage_found(&self) {
        self.store.report.note_damage_found();
        self.store.saved.put_totals();
    }

    /// Discards the backlog, and returns how many points that was. An orphan's retained points go
    /// too, since no `retain-ms` would ever end them.
    pub async fn purge(&self) -> anyhow::Result<u64> {
        let _alone = self.exclusive()?;
        // A batch that stays open would go on without its first points.
        self.appending.give(Job::Seal);
        let purged = self.delivery.ask(|it| Command::Discard(Discard::All, it));
        let purged = purged.await.context("the forwarder is stopping")?;
        if !self.has_publisher() {
            self.store.retention.files.turn_off()?;
        }
        Ok(purged)
    }

    /// Returns how many there were.
    pub fn purge_dead(&self) -> anyhow::Result<u64> {
        let _alone = self.exclusive()?;
        Ok(self.store.dead.purge()?)
    }

    pub(crate) fn exclusive(&self) -> anyhow::Result<tokio::sync::MutexGuard<'_, ()>> {
        let busy = || {
            format!(
                "another admin command is changing {}; wait for it",
                printable(self.name())
            )
        };
        self.command.try_lock().ok().with_context(busy)
    }
}
