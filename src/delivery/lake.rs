//! Delivery to a Parquet lake. The queue is the buffer: points are gathered as they are sealed,
//! and released only once the files that hold them are durable.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::anyhow;
use sdp_storage::{Batch, Item, Reader, Stream};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::link::Link;
use crate::batching::append_json;
use crate::clock;
use crate::config::LakeSettings;
use crate::lake::{self, Day, Spool, Store};
use crate::pipeline::{Fault, Letter, NoAck, Queue, Settings};

const MAX_SPOOLED_BYTES: usize = 48 << 20;
const MAX_FILES: usize = 1000;

pub(super) async fn run(
    queue: &Queue,
    settings: &Settings,
    lake: &LakeSettings,
    link: &mut Link,
) -> Infallible {
    loop {
        let mut gathering = Gathering {
            queue,
            settings,
            lake,
            reader: Reader::new(queue.log.clone(), queue.log.cursor()),
            spools: BTreeMap::new(),
            points: 0,
            bytes: 0,
            due: None,
        };
        // After a failed read it starts again from the cursor.
        let Err(error) = gathering.run(link).await;
        queue.metrics.disk_errors.inc();
        back_off(queue, link, &error).await;
    }
}

async fn back_off(queue: &Queue, link: &mut Link, error: &anyhow::Error) {
    let cause = format!("cannot write to the lake: {error:#}");
    queue.metrics.retries.inc();
    queue.faults.report(Fault::Delivery, &cause);
    queue.waiters.fail_all(&NoAck::Kept(cause));
    link.failed();
    tokio::select! {
        () = sleep_until(link.retry_at) => {}
        () = queue.last_try.notified() => {}
    }
}

struct Gathering<'a> {
    queue: &'a Queue,
    settings: &'a Settings,
    lake: &'a LakeSettings,
    reader: Reader,
    spools: BTreeMap<(Stream, Day), Spool>,
    points: u64,
    bytes: usize,
    /// When the oldest gathered point has waited long enough, and when it arrived.
    due: Option<(Instant, u64)>,
}

impl Gathering<'_> {
    async fn run(&mut self, link: &mut Link) -> anyhow::Result<Infallible> {
        let queue = self.queue;
        loop {
            // Read before the log is, so that it covers every point sealed before it was set.
            let hurries = queue.hurries.load(SeqCst);
            while let Some(item) = self.reader.read()? {
                match item {
                    Item::Batch(batch) => self.gather(&batch)?,
                    Item::Damage(damage) => {
                        queue.note_damage(&queue.log, &damage)?;
                        (queue.waiters)
                            .fail_all(&NoAck::Lost(format!("the queue is damaged in {damage}")));
                    }
                }
                if self.is_full() {
                    self.flush(link).await;
                }
                tokio::task::coop::consume_budget().await;
            }
            let is_crowded =
                queue.log.usage().queued_bytes >= self.settings.config.queue.max_bytes / 2;
            if hurries > 0 || is_crowded || self.due.is_none_or(|(at, _)| at <= Instant::now()) {
                self.flush(link).await;
                queue.hurries.fetch_sub(hurries, SeqCst);
            }
            match self.due {
                Some((at, _)) => drop(timeout_at(at, queue.committed.notified()).await),
                None => queue.committed.notified().await,
            }
        }
    }

    fn is_full(&self) -> bool {
        self.points >= self.lake.flush_size
            || self.bytes >= MAX_SPOOLED_BYTES
            || self.spools.len() >= MAX_FILES
    }

    fn gather(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let waited = Duration::from_millis(clock::now_ms().saturating_sub(batch.arrived_ms));
        let due = Instant::now() + self.lake.flush_max_wait.saturating_sub(waited);
        self.due.get_or_insert((due, batch.arrived_ms));
        let (mut point, mut dead) = (Vec::new(), Vec::new());
        for (number, record) in (batch.first..).zip(batch.records.iter()) {
            point.clear();
            if let Err(cause) = append_json(record, &self.settings.screen.avro, &mut point) {
                let origin = format!("point {number} of stream {}", batch.stream);
                dead.push(Letter::new(record, cause, origin));
                continue;
            }
            let day = lake::day_of(&point, &self.lake.time_fields, batch.arrived_ms);
            let spool = self.spools.entry((batch.stream, day)).or_default();
            self.bytes -= spool.memory_bytes();
            spool.push(number, &point)?;
            self.bytes += spool.memory_bytes();
            self.points += 1;
        }
        if !dead.is_empty() {
            let limits = &self.settings.config.queue;
            (self.queue.check_dead_room(limits)).map_err(|cause| anyhow!(cause))?;
            self.queue.add_dead_letters(dead.into_iter())?;
        }
        Ok(())
    }

    async fn flush(&mut self, link: &mut Link) {
        while let Err(error) = self.write_files().await {
            back_off(self.queue, link, &error).await;
        }
        if let Some((_, arrived_ms)) = self.due.take() {
            let delay_ms = clock::now_ms().saturating_sub(arrived_ms);
            (self.queue.metrics.delay_seconds).observe(delay_ms as f64 / 1e3);
        }
        (self.points, self.bytes) = (0, 0);
        link.succeeded();
        self.queue.faults.clear(Fault::Delivery);
        let cursor = self.reader.cursor();
        if cursor != self.queue.log.cursor() {
            self.queue.release(cursor);
        }
    }

    async fn write_files(&mut self) -> anyhow::Result<()> {
        if self.spools.is_empty() {
            return Ok(());
        }
        let Settings { config, screen } = self.settings;
        let topic = config.topic.as_deref().unwrap_or_default();
        let store = Store::open(&self.lake.place, topic, config.send_timeout)?;
        let rules = screen.rules();
        let schema = rules.as_ref().map(|rules| rules.text.as_str());
        while let Some(entry) = self.spools.first_entry() {
            let time_fields = &self.lake.time_fields;
            let bytes = lake::write(&store, *entry.key(), time_fields, entry.get(), schema).await?;
            (self.queue.metrics).count_file(entry.remove().points(), bytes as u64);
            // Lets a pause or a stop in between files.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
