//! Asking Splunk whether the requests that it has taken are indexed. Each has a task that watches it.
//!
//! Splunk says `true` once, and then forgets the id. Its `false` may mean "not yet", "lost" or "told
//! already", so only time can end a wait.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_net::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::acknowledgement::lacks_acknowledgement;
use super::channel::{FreeChannels, POLL, Ticket};
use super::ledger::{Ledger, News, Series, Span, Spans, Standing, age_of, now_ms};
use super::reply::{ACK_IS_OFF, UNKNOWN_CHANNEL};
use crate::Client;
use crate::verdict::Setback;

const QUICKEST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const MAX_POLLS: usize = 32;
/// A poll without an answer is repeated after this long, and then after twice as long each time.
const POLL_TIME: Duration = Duration::from_secs(10);
/// The least wait for an acknowledgement that Splunk may have given already, or forgotten.
const LEAST_WAIT_IN_DOUBT: Duration = Duration::from_secs(30);
/// So many requests may await their acknowledgement: one for each so many bytes of memory.
const MOST_PENDING: usize = 1024;
const LEAST_PENDING: usize = 64;
const BYTES_PER_PENDING: usize = 32 << 10;

/// Leave for one more request to await its acknowledgement.
pub type Room = Option<OwnedSemaphorePermit>;

pub struct Acks {
    pub free_channels: FreeChannels,
    /// Ends the watchers. Their spans stay in the ledger, for the next connection to adopt.
    pub ended: CancellationToken,
    ledger: Arc<Ledger>,
    /// Those of all the nodes.
    urls: Vec<String>,
    send_timeout: Duration,
    room: Arc<Semaphore>,
    max_pending: usize,
    polls: Semaphore,
    poll_trouble: Mutex<Option<String>>,
    /// The other nodes that have failed a poll. What they had taken goes again.
    failed_peers: Mutex<BTreeSet<String>>,
}

/// What one poll has shown.
enum Told {
    Indexed,
    NotYet,
    /// Splunk has restarted, or a balancer has chosen another indexer.
    UnknownChannel,
    AckIsOff,
    Refused {
        is_busy: bool,
    },
    /// Splunk may have said `true`, and will not say it again.
    Nothing,
}

/// The wait for one request's acknowledgement.
struct Watcher {
    acks: Arc<Acks>,
    /// For the node that has the request.
    client: Client,
    /// That is not the node which this connection sends to.
    is_at_peer: bool,
    /// An earlier connection sent the request, perhaps in an earlier process.
    is_adopted: bool,
    span: Span,
    news: watch::Sender<News>,
    _room: Room,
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
            free_channels: FreeChannels::default(),
            ended: CancellationToken::new(),
            ledger,
            urls,
            send_timeout,
            room: Arc::new(Semaphore::new(max_pending)),
            max_pending,
            polls: Semaphore::new(MAX_POLLS),
            poll_trouble: Mutex::default(),
            failed_peers: Mutex::default(),
        }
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
        self.poll_trouble.lock().clone()
    }

    pub fn bottleneck(&self) -> Option<String> {
        let remedy = match self.max_pending < MOST_PENDING {
            true => "batch-size or max-memory",
            false => "batch-size",
        };
        (self.room.available_permits() == 0).then(|| {
            let most = self.max_pending;
            format!(
                "{most} requests await Splunk's acknowledgement, and no more may; raise {remedy}"
            )
        })
    }

    /// Notes that Splunk has taken these points. Without a ticket they count as stored.
    pub fn taken(
        self: &Arc<Self>,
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
        self.watch(client, span, news, room);
    }

    /// Takes over the wait for whatever an earlier connection has sent of these points. It returns
    /// once Splunk has been asked about each such request, so that one which is lost can go at once.
    pub async fn adopt(self: &Arc<Self>, client: &Client, series: Series, numbers: &Range<u64>) {
        for (span, news) in self.ledger.change(|it| it.adopt(series, numbers)) {
            match (span.ticket.as_ref()).is_some_and(|it| self.urls.contains(&it.url)) {
                true => self.watch(client, span, news, self.room().await),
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
                    Standing::Lacking => return Err(self.overdue(None)),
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

    fn watch(self: &Arc<Self>, client: &Client, span: Span, news: watch::Sender<News>, room: Room) {
        let Some(ticket) = span.ticket.clone() else {
            return;
        };
        let is_adopted = *news.borrow() == News::Adopted;
        let watcher = Watcher {
            acks: self.clone(),
            client: client.for_node(&ticket.url),
            is_at_peer: ticket.url != client.url,
            is_adopted,
            span,
            news,
            _room: room,
        };
        tokio::spawn((self.ended.clone()).run_until_cancelled_owned(watcher.run(ticket)));
    }

    fn overdue(&self, waited: Option<Duration>) -> Setback {
        let when = match waited {
            Some(waited) if waited >= self.send_timeout => {
                let timeout = humantime::format_duration(self.send_timeout);
                format!(" in {timeout} (send-timeout-ms)")
            }
            Some(waited) => format!(" in {}s, and may have lost track of it", waited.as_secs()),
            None => String::new(),
        };
        let why = self.trouble();
        let why = why.as_deref().unwrap_or("the points go again");
        Setback::NodeFailed(format!("Splunk did not acknowledge indexing{when}: {why}"))
    }
}

impl Watcher {
    async fn run(self, ticket: Ticket) {
        if let Err(setback) = self.await_indexing(&ticket).await {
            self.news.send_replace(News::Failed(setback));
            return;
        }
        let indexed = Span {
            ticket: None,
            ..self.span.clone()
        };
        self.acks.ledger.change(|it| it.add(indexed, None));
        // A killed process may have sent more on an adopted channel than it noted.
        if !self.is_adopted {
            self.acks.ledger.set_ack_delay(age_of(&self.span));
            self.acks.free_channels.put(ticket.channel);
        }
    }

    async fn await_indexing(&self, ticket: &Ticket) -> Result<(), Setback> {
        let (acks, began) = (&self.acks, Instant::now());
        let overdue_at = began + acks.send_timeout.saturating_sub(age_of(&self.span));
        let mut doubt_ends_at = self.is_adopted.then(|| self.end_of_doubt());
        let mut poll_time = POLL_TIME.min(acks.send_timeout / 3);
        let usual = acks.ledger.ack_delay().unwrap_or_default();
        let mut pause = (usual / 2).clamp(QUICKEST_POLL, SLOWEST_POLL);
        let mut poll_at = if self.is_adopted {
            began
        } else {
            began + pause
        };
        loop {
            sleep_until(poll_at).await;
            let told = self.poll(ticket, poll_time).await;
            let now = Instant::now();
            let is_doubt_over = doubt_ends_at.is_some_and(|at| now >= at);
            let is_lost = match told {
                Told::Indexed => return Ok(()),
                Told::AckIsOff => return Err(self.lost(lacks_acknowledgement(&self.client))),
                Told::NotYet => is_doubt_over,
                Told::UnknownChannel => {
                    doubt_ends_at.get_or_insert_with(|| self.end_of_doubt());
                    is_doubt_over
                }
                Told::Refused { is_busy } => self.is_at_peer && (!is_busy || is_doubt_over),
                // The span stays, so that the next connection asks before it sends.
                Told::Nothing if now >= overdue_at && !self.is_adopted => {
                    return Err(acks.overdue(Some(acks.send_timeout)));
                }
                Told::Nothing => {
                    doubt_ends_at = Some(self.end_of_doubt());
                    self.is_at_peer
                }
            };
            if now >= overdue_at {
                return Err(self.lost(acks.overdue(Some(acks.send_timeout))));
            } else if is_lost {
                return Err(self.lost(acks.overdue(Some(age_of(&self.span)))));
            }
            if now >= poll_at + poll_time {
                poll_time = acks.send_timeout.min(poll_time * 2);
            }
            self.news.send_replace(News::Pending);
            pause = SLOWEST_POLL.min(pause * 3 / 2);
            poll_at = overdue_at.min(now + pause);
        }
    }

    /// Splunk may never acknowledge this request though it is indexed. To wait out `send-timeout-ms`
    /// would hold the queue for minutes, so the wait is bounded by how long Splunk has been taking.
    fn end_of_doubt(&self) -> Instant {
        let usual = self.acks.ledger.ack_delay().unwrap_or_default();
        let wait = LEAST_WAIT_IN_DOUBT.max(usual.max(age_of(&self.span)).saturating_mul(2));
        Instant::now() + wait.min(self.acks.send_timeout)
    }

    /// The points will go again.
    fn lost(&self, setback: Setback) -> Setback {
        self.acks.ledger.change(|it| it.remove(&self.span));
        setback
    }

    async fn poll(&self, ticket: &Ticket, poll_time: Duration) -> Told {
        let (acks, client) = (&self.acks, &self.client);
        let _turn = acks.polls.acquire().await;
        if self.is_at_peer && acks.failed_peers.lock().contains(&client.url) {
            return Told::Nothing;
        }
        let asking = client.within(POLL, ticket.channel.poll(client, ticket.ack_id));
        let asking = timeout(poll_time, asking);
        let silence = |_| Setback::Unreachable(format!("no answer to {POLL} at {}", client.url));
        let (told, trouble) = match asking.await.map_err(silence).flatten() {
            Err(setback) => (Told::Nothing, Some(setback)),
            Ok(reply) => match (reply.is_indexed(ticket.ack_id), reply.code()) {
                (Some(true), _) => (Told::Indexed, None),
                (Some(false), _) => (Told::NotYet, None),
                (None, Some(ACK_IS_OFF)) => (Told::AckIsOff, None),
                (None, Some(UNKNOWN_CHANNEL)) => {
                    (Told::UnknownChannel, Some(reply.setback(client)))
                }
                // A balancer's own error may have replaced the answer.
                (None, None) if reply.status == StatusCode::GATEWAY_TIMEOUT => {
                    (Told::Nothing, Some(reply.setback(client)))
                }
                (None, _) => {
                    let is_busy = reply.is_busy();
                    (Told::Refused { is_busy }, Some(reply.setback(client)))
                }
            },
        };
        if !self.is_at_peer {
            let describe = |it| format!("cannot ask what is indexed: {}", String::from(it));
            *acks.poll_trouble.lock() = trouble.map(describe);
        } else if matches!(told, Told::Nothing) {
            acks.failed_peers.lock().insert(client.url.clone());
        }
        told
    }
}
