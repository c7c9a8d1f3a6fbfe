//! Sending events, and making sense of how far Splunk came with them.

use std::ops::Range;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sdp_formats::resends::checksum;
use sdp_storage::Stream;

use super::acknowledgement::{AckPolicy, lacks_acknowledgement};
use super::acks::Acks;
use super::channel::{Channel, Ticket};
use super::events::Events;
use super::ledger::Series;
use super::pace::Pace;
use super::reply::{INVALID_DATA, Reply};
use crate::Client;
use crate::indexer::Indexer;
use crate::point::Point;
use crate::verdict::{Setback, Verdict, Verdicts};

const PATH: &str = "/services/collector/event";
/// Splunk Cloud is reported to answer a larger body as if its first event were invalid.
const CLOUD_BODY_BYTES: usize = 5 << 20;
/// After a busy answer, unless Splunk asks for another: if the rest may go on from there, and if
/// events must go again.
const PAUSE: Duration = Duration::from_millis(50);
const LONG_PAUSE: Duration = Duration::from_millis(500);
/// Delivery waits for every ack before it tries again. While those are slow, a busy answer is
/// therefore first met with this many tries here, unless Splunk asks for a longer pause than this.
const MAX_BUSY_TRIES: u32 = 6;
const MAX_OWN_PAUSE: Duration = Duration::from_secs(5);
/// A request gets the time that it needs at this rate before status calls it unanswered.
const SLOW_BYTES_PER_MS: usize = 128;

pub struct Collector {
    events: Events,
    time_fields: Vec<String>,
    policy: AckPolicy,
    acks: Acks,
    pace: Pace,
    /// How long the latest request took.
    answer_time: Mutex<Duration>,
}

/// How far Splunk came with one request.
struct Outcome {
    /// So many of its first events are in the ledger.
    taken: usize,
    stop: Option<Stop>,
}

enum Stop {
    /// The event's place in the request, and what is wrong with it.
    BadEvent(usize, String),
    /// Splunk turned busy after it had kept some events.
    CutShort,
}

impl Collector {
    pub fn new(metadata: String, time_fields: Vec<String>, policy: AckPolicy, acks: Acks) -> Self {
        Self {
            events: Events { metadata },
            time_fields,
            policy,
            acks,
            pace: Pace::default(),
            answer_time: Mutex::default(),
        }
    }

    fn series(&self, stream: Stream) -> Series {
        Series {
            metadata_checksum: checksum(None, self.events.metadata.as_bytes()).get(),
            run: stream.run,
            lane: stream.lane,
        }
    }

    /// Gives a verdict to each point that lacks one, or to as many as it can.
    async fn send_all(
        &self,
        client: &Client,
        points: &[Point<'_>],
        verdicts: &mut [Verdict],
    ) -> Result<(), Setback> {
        let (mut start, mut turn, mut busy_tries) = (0, None, 0);
        let is_open = |verdict: &Verdict| *verdict == Verdict::Unsettled;
        while let Some(settled) = verdicts[start..].iter().position(is_open) {
            start += settled;
            let max_events = self.pace.next_request(&mut turn).await;
            // The ledger knows a request by one run of numbers.
            let run = (start..points.len()).zip(points[start].number..);
            let run = run
                .take_while(|&(at, number)| is_open(&verdicts[at]) && points[at].number == number);
            let end = start + run.take(max_events).count();
            match self.send(client, &points[start..end]).await {
                Ok(Outcome { taken, stop }) => {
                    verdicts[start..start + taken].fill(Verdict::Taken);
                    if let Some(Stop::BadEvent(at, cause)) = stop {
                        verdicts[start + at] = Verdict::Rejected(cause);
                    }
                    busy_tries = 0;
                }
                Err(Setback::Busy { wait, .. })
                    if busy_tries < MAX_BUSY_TRIES
                        && wait.is_none_or(|it| it <= MAX_OWN_PAUSE)
                        && self.acks.are_slow() =>
                {
                    self.pace.pause(wait.unwrap_or(LONG_PAUSE));
                    busy_tries += 1;
                }
                Err(setback) => return Err(setback),
            }
        }
        Ok(())
    }

    /// Sends one request, whose points' numbers are consecutive.
    async fn send(&self, client: &Client, points: &[Point<'_>]) -> Result<Outcome, Setback> {
        let room = self.acks.room().await;
        let mut channel = self.acks.free_channels().take_or_make()?;
        let reply = self.post(client, &mut channel, points).await?;
        let stop = self.stop_of(&reply, client, points.len())?;
        let kept = match stop {
            Some(_) => reply.stopped_at(points.len()).unwrap_or(0),
            None => points.len(),
        };
        let ticket = match reply.ack_id().filter(|_| kept > 0) {
            Some(ack_id) => Some(self.ticket(client, channel, ack_id)?),
            None if stop.is_some() => None,
            None if !self.policy.goes_without_ack(client) => {
                return Err(lacks_acknowledgement(client));
            }
            None => {
                self.acks.free_channels().put(channel);
                None
            }
        };
        let taken = match stop {
            _ if ticket.is_some() => kept,
            None => kept,
            Some(Stop::CutShort) if self.policy.goes_without_ack(client) => kept,
            // Nothing could tell that they are indexed. Whether Splunk even keeps the events before
            // a bad one is not documented.
            Some(Stop::CutShort | Stop::BadEvent(..)) => 0,
        };
        if let Some(first) = points.first().filter(|_| taken > 0) {
            let numbers = first.number..first.number + taken as u64;
            (self.acks).taken(client, self.series(first.stream), numbers, ticket, room);
            self.pace.taken(taken);
        }
        if let Some(Stop::CutShort) = stop {
            if taken == 0 {
                self.pace.cut_short(points.len(), kept);
            }
            match reply.wait {
                Some(wait) if wait > MAX_OWN_PAUSE => return Err(reply.setback(client)),
                Some(wait) => self.pace.pause(wait),
                None => self.pace.pause(if taken > 0 { PAUSE } else { LONG_PAUSE }),
            }
        }
        Ok(Outcome { taken, stop })
    }

    async fn post(
        &self,
        client: &Client,
        channel: &mut Channel,
        points: &[Point<'_>],
    ) -> Result<Reply, Setback> {
        let body = self.events.body(points);
        let (body_bytes, began) = (body.len(), Instant::now());
        let crossing_time = Duration::from_millis((body_bytes / SLOW_BYTES_PER_MS) as u64);
        let crossing_time = crossing_time.max(*self.answer_time.lock() * 2);
        let request = channel.carry(client.post_points(PATH, "application/json", body));
        let asking = client.ask(request);
        let answer = (client.named_after(crossing_time, "a request with events", asking)).await?;
        *self.answer_time.lock() = began.elapsed();
        channel.keep_cookies(&answer);
        let reply = Reply::from(&answer);
        let may_be_too_large = body_bytes > CLOUD_BODY_BYTES && points.len() > 1;
        match (reply.code(), reply.stopped_at(points.len())) {
            (Some(INVALID_DATA), Some(0)) if may_be_too_large => {
                Err(Setback::TooLarge(reply.setback(client).into()))
            }
            _ => Ok(reply),
        }
    }

    /// `None` if Splunk took all of the events. It fails if the answer tells of no single one.
    fn stop_of(
        &self,
        reply: &Reply,
        client: &Client,
        events: usize,
    ) -> Result<Option<Stop>, Setback> {
        let cause = || String::from(reply.setback(client));
        match reply.stopped_at(events) {
            _ if reply.is_taken() => Ok(None),
            Some(at) if reply.blames_an_event() => Ok(Some(Stop::BadEvent(at, cause()))),
            None if reply.blames_an_event() => Err(Setback::Rejected(cause())),
            Some(1..) if reply.is_busy() => Ok(Some(Stop::CutShort)),
            _ => Err(reply.setback(client)),
        }
    }

    fn ticket(
        &self,
        client: &Client,
        mut channel: Channel,
        ack_id: u64,
    ) -> Result<Ticket, Setback> {
        self.policy.note_ack_id(client);
        if (channel.last_ack_id.replace(ack_id)).is_some_and(|last| ack_id <= last) {
            self.acks.free_channels().clear();
            return Err(Setback::Refused(
                "Splunk gave an ack id twice, so the points are sent again on a new channel; \
                 unless Splunk has just restarted, turn on cookie-based sticky sessions in the \
                 load balancer"
                    .into(),
            ));
        }
        Ok(Ticket {
            url: client.url.clone(),
            channel,
            ack_id,
        })
    }
}

#[async_trait]
impl Indexer for Collector {
    const MAX_REQUESTS: usize = 64;

    fn envelope_bytes(&self) -> usize {
        self.events.envelope_bytes()
    }

    async fn greet(&self, client: &Client) -> Result<(), Setback> {
        self.policy.greet(client).await
    }

    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback> {
        let (Some(first), Some(last)) = (points.first(), points.last()) else {
            return Ok(Verdicts::default());
        };
        let series = self.series(first.stream);
        (self.acks)
            .adopt(client, series, &(first.number..last.number + 1))
            .await;
        let are_taken = self
            .acks
            .are_taken(series, points.iter().map(|it| it.number));
        let mut verdicts = Vec::from_iter(are_taken.into_iter().map(|is_taken| match is_taken {
            true => Verdict::Taken,
            false => Verdict::Unsettled,
        }));
        if let Err(setback) = self.send_all(client, points, &mut verdicts).await {
            // The ledger keeps what was taken. A rejection is kept only by being returned, and the
            // points that are left then meet the setback again.
            let forbids_more = matches!(
                setback,
                Setback::Unfit(_) | Setback::Busy { wait: Some(_), .. }
            );
            if forbids_more || !verdicts.iter().any(|it| matches!(it, Verdict::Rejected(_))) {
                return Err(setback);
            }
        }
        Ok(verdicts.into_iter().collect())
    }

    async fn confirm(&self, stream: Stream, runs: &[Range<u64>]) -> Result<(), Setback> {
        self.acks.confirm(self.series(stream), runs).await
    }

    fn time_fields(&self) -> Option<&[String]> {
        Some(&self.time_fields)
    }

    fn unconfirmed(&self, client: &Client) -> Option<String> {
        self.policy.unconfirmed(client)
    }

    fn trouble(&self) -> Option<String> {
        self.acks.trouble()
    }

    fn bottleneck(&self) -> Option<String> {
        self.acks.bottleneck()
    }
}
