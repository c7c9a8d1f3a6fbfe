//! The connection's thread: packs whatever is waiting into transfers, oldest message first.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;

use super::client::{Client, Outcome};
use super::partitioning::{self, LaneKeys, Route};
use super::target::Target;
use sdp_engine::connection::Refusal;
use sdp_formats::message::Message;

const CLOSED: &str = "the connection to Event Hubs was closed";

type Answer = Result<(), Refusal>;

/// One message. Dropping it unanswered means "try again".
pub struct Job {
    message: Message,
    answer: oneshot::Sender<Answer>,
}

impl Job {
    pub fn new(message: Message) -> (Self, oneshot::Receiver<Answer>) {
        let (answer, answered) = oneshot::channel();
        (Self { message, answer }, answered)
    }

    fn finish(self, answer: Answer) {
        // Nobody may be waiting for it any more.
        let _ = self.answer.send(answer);
    }
}

pub struct Worker {
    target: Target,
    inbox: mpsc::UnboundedReceiver<Vec<Job>>,
    /// Takes the link's size limit once the first client is open.
    opened: Option<oneshot::Sender<usize>>,
    unrouted: Vec<Job>,
    waiting: VecDeque<(Route, Job)>,
    lane_keys: LaneKeys,
    /// Lowered when the service refuses a transfer that its link allowed.
    packing_limit_bytes: usize,
}

impl Worker {
    pub fn new(
        target: Target,
        inbox: mpsc::UnboundedReceiver<Vec<Job>>,
        opened: oneshot::Sender<usize>,
    ) -> Self {
        Self {
            target,
            inbox,
            opened: Some(opened),
            unrouted: Vec::new(),
            waiting: VecDeque::new(),
            lane_keys: LaneKeys::default(),
            packing_limit_bytes: usize::MAX,
        }
    }

    /// Works until the first failure or until stopped, and says why it ended.
    pub fn run(mut self, stop: &CancellationToken) -> String {
        loop {
            let runtime = match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
            {
                Ok(runtime) => runtime,
                Err(error) => return format!("cannot start the Event Hubs client: {error}"),
            };
            let ended = runtime.block_on(stop.run_until_cancelled(self.use_one_client()));
            runtime.shutdown_background();
            match ended {
                Some(Ok(())) => {}
                Some(Err(cause)) => return cause,
                None => return CLOSED.into(),
            }
        }
    }

    /// Returns, between two transfers, when the client's token is due for renewal.
    async fn use_one_client(&mut self) -> Result<(), String> {
        if self.opened.is_none() {
            self.wait_for_work().await?;
        }
        let mut client = Client::open(&self.target).await?;
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(client.link_limit_bytes);
        }
        while let Ok(work) = timeout_at(client.renew_at, self.wait_for_work()).await {
            work?;
            self.route_new_jobs(&mut client).await?;
            self.send_one_transfer(&mut client).await?;
            if client.renew_at <= tokio::time::Instant::now() {
                break;
            }
        }
        Ok(())
    }

    async fn wait_for_work(&mut self) -> Result<(), String> {
        if self.waiting.is_empty() && self.unrouted.is_empty() {
            self.unrouted = self.inbox.recv().await.ok_or(CLOSED)?;
        }
        Ok(())
    }

    async fn route_new_jobs(&mut self, client: &mut Client) -> Result<(), String> {
        while let Ok(jobs) = self.inbox.try_recv() {
            self.unrouted.extend(jobs);
        }
        for job in self.unrouted.drain(..) {
            let route = match (job.message.slot, job.message.key.as_deref()) {
                (Some(slot), _) => Route::Key(self.lane_keys.of(slot)),
                (None, None | Some([])) => Route::Any,
                (None, Some(key)) => partitioning::route_of(key, client.partitions().await?)?,
            };
            self.waiting.push_back((route, job));
        }
        Ok(())
    }

    async fn send_one_transfer(&mut self, client: &mut Client) -> Result<(), String> {
        let Some((route, first)) = self.waiting.pop_front() else {
            return Ok(());
        };
        let mut transfer = client.new_transfer(&route).await?;
        if !transfer.add(&first.message)? {
            first.finish(Err(Refusal::TooLarge(format!(
                "the event hub takes {} bytes a message at most",
                client.link_limit_bytes
            ))));
            return Ok(());
        }

        let mut packed = vec![first];
        let mut is_full = false;
        for (its_route, job) in std::mem::take(&mut self.waiting) {
            if its_route == route && !is_full {
                // Nothing on this route may overtake the first message that does not fit.
                is_full = transfer.bytes() + job.message.size() > self.packing_limit_bytes
                    || !transfer.add(&job.message)?;
                if !is_full {
                    packed.push(job);
                    continue;
                }
            }
            self.waiting.push_back((its_route, job));
        }

        let bytes = transfer.bytes();
        let answer = match client.send(transfer).await? {
            Outcome::Accepted => Ok(()),
            // That is no verdict on any one of the messages, and none was stored.
            Outcome::TooLarge(_) if packed.len() > 1 => {
                self.packing_limit_bytes = bytes / 2;
                for job in packed.into_iter().rev() {
                    self.waiting.push_front((route.clone(), job));
                }
                return Ok(());
            }
            Outcome::TooLarge(cause) => Err(Refusal::TooLarge(cause)),
        };
        for job in packed {
            job.finish(answer.clone());
        }
        Ok(())
    }
}
