//! One connection's requests that await their acknowledgement. Each has a task that watches it.

mod watcher;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use self::watcher::{NOT_ACKNOWLEDGED, Polling, Room, Watcher};
use super::channel::{FreeChannels, Ticket};
use super::ledger::{Ledger, News, Series, Span, Spans, Standing, now_ms};
use crate::Client;
use crate::verdict::Setback;

/// So many requests may await their acknowledgement: one for each so many bytes of memory.
const MOST_PENDING: usize = 1024;
const LEAST_PENDING: usize = 64;
const BYTES_PER_PENDING: usize = 32 << 10;

/// When it is dropped its watchers end. Their spans stay in the ledger, for the next connection.
pub struct Acks {
    ledger: Arc<Ledger>,
    polling: Arc<Polling>,
    /// Those of all the nodes.
    urls: Vec<String>,
    room: Arc<Semaphore>,
    max_pending: usize,
}

impl Acks {
    pub fn new(
        ledger: Arc<Ledger>,
        urls: Vec<String>,
        send_timeout: Duration,
        memory_bytes: usize,
    ) -> Self {
        let max_pending = (memory_bytes / BYTES_PER_PENDING).clamp(LEAST_PENDING, MOST_PENDING);
        Self {
            polling: Arc::new(Polling::new(ledger.clone(), send_timeout)),
            ledger,
            urls,
            room: Arc::new(Semaphore::new(max_pending)),
            max_pending,
        }
    }

    pub fn free_channels(&self) -> &FreeChannels {
        &self.polling.free_channels
    }

    pub async fn room(&self) -> Room {
        self.room.clone().acquire_owned().await.ok()
    }

    /// Whether Splunk owes acknowledgements, and takes a second or more over them.
    pub fn are_slow(&self) -> bool {
        self.ledger.look(Spans::is_any_watched)
            && (self.ledger.ack_delay()).is_none_or(|it| it >= Duration::from_secs(1))
    }

    pub fn trouble(&self) -> Option<String> {
        self.polling.trouble.lock().clone()
    }

    pub fn bottleneck(&self) -> Option<String> {
        let remedy = match self.max_pending < MOST_PENDING {
            true => "batch-size or max-memory",
            false => "batch-size",
        };
        (self.room.available_permits() == 0).then(|| {
            let most = self.max_pending;
            format!(
                "{most} requests await Splunk's acknowledgement, which is the limit; raise \
                 {remedy}"
            )
        })
    }

    /// Notes that Splunk has taken these points. Without a ticket they count as stored.
    pub fn taken(
        &self,
        client: &Client,
        series: Series,
        numbers: Range<u64>,
        ticket: Option<Ticket>,
        room: Room,
    ) {
        let (taken_ms, (news, receiver)) = (now_ms(), watch::channel(News::Pending));
        let span = Span {
            series,
            numbers,
            taken_ms,
            ticket,
        };
        self.ledger.change(|spans| {
            spans.add(span.clone(), span.ticket.is_some().then_some(receiver));
            spans.forget_oldest(taken_ms);
        });
        Watcher::start(&self.polling, client, span, news, room);
    }

    /// Takes over the wait for whatever an earlier connection has sent of these points. It returns
    /// once Splunk has been asked about each such request, so that one which is lost can go at once.
    pub async fn adopt(&self, client: &Client, series: Series, numbers: &Range<u64>) {
        for (span, news) in self.ledger.change(|it| it.adopt(series, numbers)) {
            match (span.ticket.as_ref()).is_some_and(|it| self.urls.contains(&it.url)) {
                true => Watcher::start(&self.polling, client, span, news, self.room().await),
                false => self.ledger.change(|it| it.remove(&span)),
            }
        }
        for mut watcher in self.ledger.look(|it| it.watchers(series, numbers)) {
            let _ = watcher.wait_for(|news| *news != News::Adopted).await;
        }
    }

    /// For each of these points, whether Splunk has taken it.
    pub fn are_taken(&self, series: Series, numbers: impl Iterator<Item = u64>) -> Vec<bool> {
        (self.ledger).look(|spans| numbers.map(|number| spans.has(series, number)).collect())
    }

    /// Waits until all of these points are indexed, and then forgets them.
    pub async fn confirm(&self, series: Series, runs: &[Range<u64>]) -> Result<(), Setback> {
        for numbers in runs {
            loop {
                let mut watcher = match self.ledger.look(|it| it.standing(series, numbers)) {
                    Standing::Stored => break,
                    Standing::Watched(watcher) => watcher,
                    Standing::Lacking => return Err(Setback::NodeFailed(NOT_ACKNOWLEDGED.into())),
                };
                while watcher.changed().await.is_ok() {}
                if let News::Failed(setback) = &*watcher.borrow() {
                    return Err(setback.clone());
                }
            }
        }
        (self.ledger).change(|spans| runs.iter().for_each(|it| spans.release(series, it)));
        Ok(())
    }
}

impl Drop for Acks {
    fn drop(&mut self) {
        self.polling.ended.cancel();
    }
}
