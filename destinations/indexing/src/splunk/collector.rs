//! Sending events, and waiting until they are indexed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sdp_net::http::StatusCode;

use super::channel::Channel;
use super::reply::{ACK_IS_OFF, Reply};
use crate::Client;
use crate::indexer::Indexer;
use crate::point::Point;
use crate::verdict::{Setback, Verdict, Verdicts};

const PATH: &str = "/services/collector/event";
const REMEDY: &str = "turn it on for the token, or set `acknowledgement: none` to accept that a \
                      Splunk that crashes loses points";
const ENVELOPE_BYTES: usize = 96;
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// Splunk forgets a channel that is idle, after ten minutes by default, and counts from 0 again.
const CHANNEL_IDLE_TIME: Duration = Duration::from_secs(30);

/// What becomes of points whose token has no indexer acknowledgement. With it, they always wait
/// until they are indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// They wait.
    Required,
    /// They go, and the connection says so. No file can set this.
    Overdue,
    /// They go.
    None,
}

pub struct Collector {
    /// The members that every event has, each with its comma.
    metadata: String,
    time_fields: Vec<String>,
    ack_timeout: Duration,
    acknowledgement: Acknowledgement,
    /// Under [`Acknowledgement::Overdue`], the URLs of the nodes that were found to lack it.
    unconfirming_nodes: Mutex<BTreeSet<String>>,
    free_channels: Mutex<Vec<(Channel, Instant)>>,
    poll_trouble: Mutex<Option<String>>,
}

enum Outcome {
    Stored,
    /// The event's place in the request, and what is wrong with it.
    BadEvent(usize, String),
}

impl Collector {
    pub fn new(
        metadata: String,
        time_fields: Vec<String>,
        ack_timeout: Duration,
        acknowledgement: Acknowledgement,
    ) -> Self {
        Self {
            acknowledgement,
            unconfirming_nodes: Mutex::default(),
            metadata,
            time_fields,
            ack_timeout,
            free_channels: Mutex::default(),
            poll_trouble: Mutex::default(),
        }
    }

    /// Whether the token has indexer acknowledgement.
    pub async fn acknowledges(client: &Client) -> Result<bool, Setback> {
        let reply = Channel::new()?.poll(client, 0).await?;
        (reply.shows_acknowledgement()).ok_or_else(|| reply.setback(client))
    }

    /// Whether a 200 from this node, with no ack id, releases the points.
    fn goes_without_ack(&self, client: &Client) -> bool {
        self.acknowledgement == Acknowledgement::None
            || self.unconfirming_nodes.lock().contains(&client.url)
    }

    fn body(&self, points: &[Point<'_>]) -> Vec<u8> {
        let each_bytes = self.envelope_bytes();
        let mut body = Vec::with_capacity(points.iter().map(|it| it.json.len() + each_bytes).sum());
        for Point { id, json, micros } in points {
            let (ms, metadata) = (micros.max(&0) / 1000, &self.metadata);
            let _ = write!(
                body,
                r#"{{"time":{}.{:03},{metadata}"fields":{{"sdp_id":"{id}"}},"event":"#,
                ms / 1000,
                ms % 1000
            );
            body.extend_from_slice(json);
            body.extend_from_slice(b"}\n");
        }
        body
    }

    fn free_channel(&self) -> Option<Channel> {
        let mut free = self.free_channels.lock();
        free.retain(|(_, since)| since.elapsed() < CHANNEL_IDLE_TIME);
        free.pop().map(|(channel, _)| channel)
    }

    async fn send(&self, client: &Client, points: &[Point<'_>]) -> Result<Outcome, Setback> {
        let mut channel = self.free_channel().map_or_else(Channel::new, Ok)?;
        let request = client.post_points(PATH, "application/json", self.body(points));
        let answer = client.ask(channel.carry(request)).await?;
        channel.keep_cookies(&answer);
        let reply = Reply::from(&answer);
        if reply.blames_an_event() {
            let cause = String::from(reply.setback(client));
            return match reply
                .number("invalid-event-number")
                .filter(|at| *at < points.len() as u64)
            {
                Some(at) => Ok(Outcome::BadEvent(at as usize, cause)),
                None => Err(Setback::Rejected(cause)),
            };
        }
        if !reply.is_taken() {
            return Err(reply.setback(client));
        }
        if reply.ack_id().is_none() && !self.goes_without_ack(client) {
            return Err(lacks_acknowledgement(client));
        }
        if let Some(id) = reply.ack_id() {
            self.unconfirming_nodes.lock().remove(&client.url);
            if channel
                .last_ack_id
                .replace(id)
                .is_some_and(|last| id <= last)
            {
                self.free_channels.lock().clear();
                return Err(Setback::Refused(
                    "Splunk gave an ack id twice, so the points go again on a new channel; if it \
                     has not just restarted, make the balancer sticky by cookie"
                        .into(),
                ));
            }
            let waiting =
                tokio::time::timeout(self.ack_timeout, self.indexed(client, &channel, id));
            waiting.await.map_err(|_| self.overdue())??;
        }
        self.free_channels.lock().push((channel, Instant::now()));
        Ok(Outcome::Stored)
    }

    /// `false` is pending or lost, and a poll that fails says nothing. The error means that the
    /// token has lost its acknowledgement, so that no answer will come.
    async fn indexed(&self, client: &Client, channel: &Channel, id: u64) -> Result<(), Setback> {
        let mut pause = FIRST_POLL;
        loop {
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
            let Ok(polled) = tokio::time::timeout(POLL_TIMEOUT, channel.poll(client, id)).await
            else {
                continue;
            };
            if (polled.as_ref()).is_ok_and(|reply| reply.code() == Some(ACK_IS_OFF)) {
                return Err(lacks_acknowledgement(client));
            }
            let told = polled.and_then(|reply| {
                let told = reply.json["acks"][id.to_string()].as_bool();
                told.filter(|_| reply.status == StatusCode::OK)
                    .ok_or_else(|| reply.setback(client))
            });
            let trouble =
                |setback| format!("cannot ask what is indexed: {}", String::from(setback));
            *self.poll_trouble.lock() = told.clone().err().map(trouble);
            if told == Ok(true) {
                return Ok(());
            }
        }
    }

    fn overdue(&self) -> Setback {
        let waited = humantime::format_duration(self.ack_timeout);
        let why = self.poll_trouble.lock().take();
        let why = why.as_deref().unwrap_or("the points go again");
        Setback::NodeFailed(format!(
            "Splunk did not acknowledge indexing in {waited} (send-timeout-ms): {why}"
        ))
    }
}

fn lacks_acknowledgement(client: &Client) -> Setback {
    Setback::Unfit(format!(
        "the token has no indexer acknowledgement at {}, so points wait; {REMEDY}",
        client.url
    ))
}

#[async_trait]
impl Indexer for Collector {
    const MAX_REQUESTS: usize = 64;

    fn envelope_bytes(&self) -> usize {
        ENVELOPE_BYTES + self.metadata.len()
    }

    /// A poll is the one request that tries the token and stores nothing.
    async fn greet(&self, client: &Client) -> Result<(), Setback> {
        let reply = Channel::new()?.poll(client, 0).await?;
        let is_busy =
            reply.status.is_server_error() || reply.status == StatusCode::TOO_MANY_REQUESTS;
        if is_busy || reply.blames_the_token() {
            return Err(reply.setback(client));
        }
        match (reply.shows_acknowledgement(), self.acknowledgement) {
            (Some(true), _) | (_, Acknowledgement::None) => Ok(()),
            (_, Acknowledgement::Overdue) => {
                self.unconfirming_nodes.lock().insert(client.url.clone());
                Ok(())
            }
            (Some(false), Acknowledgement::Required) => Err(lacks_acknowledgement(client)),
            (None, Acknowledgement::Required) => Err(Setback::Unfit(format!(
                "cannot ask for indexer acknowledgement, so points wait: {}. If the server has \
                 none, set `acknowledgement: none`",
                String::from(reply.setback(client))
            ))),
        }
    }

    /// Whether Splunk keeps the events before a bad one is not documented, so they go again, once.
    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback> {
        let mut verdicts = vec![None; points.len()];
        let mut parts = Vec::from_iter(Some(0..points.len()));
        while let Some(part) = parts.pop() {
            match self.send(client, &points[part.clone()]).await {
                Ok(Outcome::Stored) => verdicts[part].fill(Some(Verdict::Stored)),
                Ok(Outcome::BadEvent(at, cause)) => {
                    let at = part.start + at;
                    verdicts[at] = Some(Verdict::Rejected(cause));
                    parts.extend(
                        [at + 1..part.end, part.start..at]
                            .into_iter()
                            .filter(|it| !it.is_empty()),
                    );
                }
                Err(setback @ Setback::Unfit(_)) => return Err(setback),
                Err(setback) if part.len() == points.len() => return Err(setback),
                Err(setback) => {
                    let again = Verdict::Again(setback.into());
                    return Ok(verdicts
                        .into_iter()
                        .map(|it| it.unwrap_or_else(|| again.clone()))
                        .collect());
                }
            }
        }
        Ok(verdicts.into_iter().flatten().collect())
    }

    fn time_fields(&self) -> Option<&[String]> {
        Some(&self.time_fields)
    }

    fn unconfirmed(&self, client: &Client) -> Option<String> {
        (self.unconfirming_nodes.lock().contains(&client.url)).then(|| {
            format!(
                "the token has no indexer acknowledgement at {}, so points are released before \
                 they are indexed; {REMEDY}",
                client.url
            )
        })
    }

    fn trouble(&self) -> Option<String> {
        self.poll_trouble.lock().clone()
    }
}
