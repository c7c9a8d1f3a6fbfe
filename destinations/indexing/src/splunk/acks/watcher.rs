//! Asking Splunk whether one request is indexed.
//!
//! Splunk says `true` once, and then forgets the id. Its `false` may mean "not yet", "lost" or "told
//! already", so only time can end a wait.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_net::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::Client;
use crate::splunk::acknowledgement::lacks_acknowledgement;
use crate::splunk::channel::{FreeChannels, POLL, Ticket};
use crate::splunk::ledger::{Ledger, News, Span, age_of};
use crate::splunk::reply::{ACK_IS_OFF, UNKNOWN_CHANNEL};
use crate::verdict::Setback;

pub const NOT_ACKNOWLEDGED: &str = "Splunk did not acknowledge indexing";
const MAX_POLLS: usize = 32;
const QUICKEST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// A poll without an answer is repeated after this long, and then after twice as long each time.
const POLL_TIME: Duration = Duration::from_secs(10);
/// The least wait for an acknowledgement that Splunk may have given already, or forgotten.
const LEAST_WAIT_IN_DOUBT: Duration = Duration::from_secs(30);

/// Leave for one more request to await its acknowledgement.
pub type Room = Option<OwnedSemaphorePermit>;

/// What all of one connection's watchers share.
pub struct Polling {
    pub free_channels: FreeChannels,
    pub ended: CancellationToken,
    /// What was wrong with the latest poll of the node that gets the events.
    pub trouble: Mutex<Option<String>>,
    ledger: Arc<Ledger>,
    send_timeout: Duration,
    turns: Semaphore,
    /// The other nodes that have left a poll unanswered. What they had taken goes again.
    failed_peers: Mutex<BTreeSet<String>>,
}

impl Polling {
    pub fn new(ledger: Arc<Ledger>, send_timeout: Duration) -> Self {
        Self {
            free_channels: FreeChannels::default(),
            ended: CancellationToken::new(),
            trouble: Mutex::default(),
            ledger,
            send_timeout,
            turns: Semaphore::new(MAX_POLLS),
            failed_peers: Mutex::default(),
        }
    }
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
pub struct Watcher {
    polling: Arc<Polling>,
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

impl Watcher {
    /// A span without a ticket needs none.
    pub fn start(
        polling: &Arc<Polling>,
        client: &Client,
        span: Span,
        news: watch::Sender<News>,
        room: Room,
    ) {
        let Some(ticket) = span.ticket.clone() else {
            return;
        };
        let is_adopted = *news.borrow() == News::Adopted;
        let watcher = Self {
            polling: polling.clone(),
            client: client.for_node(&ticket.url),
            is_at_peer: ticket.url != client.url,
            is_adopted,
            span,
            news,
            _room: room,
        };
        tokio::spawn((polling.ended.clone()).run_until_cancelled_owned(watcher.run(ticket)));
    }

    async fn run(self, ticket: Ticket) {
        if let Err(setback) = self.await_indexing(&ticket).await {
            self.news.send_replace(News::Failed(setback));
            return;
        }
        let indexed = Span {
            ticket: None,
            ..self.span.clone()
        };
        self.polling.ledger.change(|it| it.add(indexed, None));
        // A killed process may have sent more on an adopted channel than it noted.
        if !self.is_adopted {
            self.polling.ledger.set_ack_delay(age_of(&self.span));
            self.polling.free_channels.put(ticket.channel);
        }
    }

    async fn await_indexing(&self, ticket: &Ticket) -> Result<(), Setback> {
        let (polling, began) = (&self.polling, Instant::now());
        let overdue_at = began + polling.send_timeout.saturating_sub(age_of(&self.span));
        let mut doubt_ends_at = self.is_adopted.then(|| self.end_of_doubt());
        let mut last_trouble = None;
        let mut poll_time = POLL_TIME.min(polling.send_timeout / 3);
        let usual = polling.ledger.ack_delay().unwrap_or_default();
        let mut pause = (usual / 2).clamp(QUICKEST_POLL, SLOWEST_POLL);
        let mut poll_at = if self.is_adopted {
            began
        } else {
            began + pause
        };
        loop {
            sleep_until(poll_at).await;
            let (told, trouble) = self.poll(ticket, poll_time).await;
            last_trouble = trouble.or(last_trouble);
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
                    return Err(self.overdue(last_trouble));
                }
                Told::Nothing => {
                    doubt_ends_at = Some(self.end_of_doubt());
                    self.is_at_peer
                }
            };
            if is_lost || now >= overdue_at {
                return Err(self.lost(self.overdue(last_trouble)));
            }
            if now >= poll_at + poll_time {
                poll_time = polling.send_timeout.min(poll_time * 2);
            }
            self.news.send_replace(News::Pending);
            pause = SLOWEST_POLL.min(pause * 3 / 2);
            poll_at = overdue_at.min(now + pause);
        }
    }

    /// Splunk may never acknowledge this request though it is indexed. To wait out `send-timeout-ms`
    /// would hold the queue for minutes, so the wait is bounded by how long Splunk has been taking.
    fn end_of_doubt(&self) -> Instant {
        let usual = self.polling.ledger.ack_delay().unwrap_or_default();
        let wait = LEAST_WAIT_IN_DOUBT.max(usual.max(age_of(&self.span)).saturating_mul(2));
        Instant::now() + wait.min(self.polling.send_timeout)
    }

    /// A poll that failed long ago may be the cause, as its answer may have been the only `true`.
    fn overdue(&self, last_trouble: Option<String>) -> Setback {
        let (waited, timeout) = (age_of(&self.span), self.polling.send_timeout);
        let when = match waited + QUICKEST_POLL >= timeout {
            true => format!("{} (send-timeout-ms)", humantime::format_duration(timeout)),
            false => format!("{}s, and may have lost track of it", waited.as_secs()),
        };
        let why = last_trouble
            .as_deref()
            .unwrap_or("the points are sent again");
        Setback::NodeFailed(format!("{NOT_ACKNOWLEDGED} in {when}: {why}"))
    }

    /// The points will go again.
    fn lost(&self, setback: Setback) -> Setback {
        self.polling.ledger.change(|it| it.remove(&self.span));
        setback
    }

    /// Also returns what is wrong, if the poll has failed.
    async fn poll(&self, ticket: &Ticket, poll_time: Duration) -> (Told, Option<String>) {
        let (polling, client) = (&self.polling, &self.client);
        let _turn = polling.turns.acquire().await;
        if self.is_at_peer && polling.failed_peers.lock().contains(&client.url) {
            return (Told::Nothing, None);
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
        let trouble =
            trouble.map(|it| format!("cannot poll for acknowledgements: {}", String::from(it)));
        if !self.is_at_peer {
            polling.trouble.lock().clone_from(&trouble);
        } else if matches!(told, Told::Nothing) {
            polling.failed_peers.lock().insert(client.url.clone());
        }
        (told, trouble)
    }
}
