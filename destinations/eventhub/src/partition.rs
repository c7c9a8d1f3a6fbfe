//! Sends one partition's messages: whatever is waiting shares a transfer, and one is in flight.
//!
//! A second in flight could be stored although the first is refused, which would break order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Instant;

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Sendable, Sender};
use fe2o3_amqp_types::definitions::{ErrorCondition, LinkError};
use fe2o3_amqp_types::messaging::{Batch, Data, Message as AmqpMessage, Outcome};
use futures::FutureExt;
use sdp_destination::outbox::Outbox;
use sdp_engine::connection::Refusal;
use sdp_formats::message::Message;
use tokio::sync::Mutex;

use super::amqp::{Amqp, max_transfer_bytes};
use super::event::encode;
use super::hub::Hub;
use super::meter::Transfer;
use super::partition_key::Place;
use super::setback::{Setback, is_throttling};

/// A message whose body is events, each in a data section.
const BATCH_FORMAT: u32 = 0x8001_3700;
/// A data section's descriptor and length, at most.
const SECTION_BYTES: usize = 8;

pub struct Partition<'a> {
    index: u32,
    hub: &'a Hub,
    amqp: &'a Amqp<'a>,
    /// It outlives an outbox that fails by a refusal, such as throttling. Locked while one is served.
    link: Mutex<Option<Link>>,
    /// Lowered when the service refuses a transfer that its link allowed.
    packing_limit_bytes: Cell<usize>,
}

/// With a session of its own, so that no other partition waits for it or ends with it.
struct Link {
    sender: Sender,
    _session: SessionHandle<()>,
}

struct Event {
    number: u64,
    bytes: Vec<u8>,
    is_batch: bool,
}

enum Failure {
    /// The link is as good as before.
    Refused(Setback),
    LinkLost(Setback),
}

impl<'a> Partition<'a> {
    pub fn new(index: u32, hub: &'a Hub, amqp: &'a Amqp<'a>) -> Self {
        Self {
            index,
            hub,
            amqp,
            link: Mutex::new(None),
            packing_limit_bytes: Cell::new(usize::MAX),
        }
    }

    /// Returns when the outbox has ended.
    pub async fn serve(&self, outbox: &Outbox) {
        let mut place = self.link.lock().await;
        // The service detaches a link that is idle for long.
        place.take_if(|link| link.sender.on_detach().now_or_never().is_some());
        let link = match place.take() {
            Some(link) => link,
            None => match self.open_link(outbox).await {
                Ok(link) => link,
                Err(setback) => return setback.end(outbox),
            },
        };
        let link = place.insert(link);
        outbox.set_waiting_for(format!("no answer from {} to a transfer", self.hub.access));
        match outbox.while_open(self.send_all(link, outbox)).await {
            Some(Failure::Refused(setback)) => setback.end(outbox),
            Some(Failure::LinkLost(setback)) => {
                *place = None;
                if !outbox.retire() {
                    setback.end(outbox);
                }
            }
            None => *place = None,
        }
    }

    async fn open_link(&self, outbox: &Outbox) -> Result<Link, Setback> {
        let access = &self.hub.access;
        let id = (self.hub.partition_ids.lock().get(self.index as usize)).cloned();
        let id = id.ok_or_else(|| format!("{access} no longer has this partition"))?;
        let silent = format!("no answer from {access} to the request for a link");
        outbox.set_waiting_for(silent.clone());
        let mut session = self.amqp.begin().await?;
        let address = format!("{}/Partitions/{id}", access.address());
        let attaching = self.amqp.attach(&mut session, address);
        Ok(Link {
            sender: outbox.while_open(attaching).await.ok_or(silent)??,
            _session: session,
        })
    }

    async fn send_all(&self, link: &mut Link, outbox: &Outbox) -> Failure {
        let mut events = VecDeque::new();
        loop {
            if events.is_empty() {
                tokio::select! {
                    biased;
                    error = link.sender.on_detach() => return self.lost(&error),
                    () = outbox.filled() => {}
                }
            }
            if let Err(failure) = self.send_one(link, outbox, &mut events).await {
                return failure;
            }
        }
    }

    /// Sends the oldest events in one transfer, and answers for them.
    async fn send_one(
        &self,
        link: &mut Link,
        outbox: &Outbox,
        events: &mut VecDeque<Event>,
    ) -> Result<(), Failure> {
        let link_limit = max_transfer_bytes(&link.sender);
        let limit = link_limit.min(self.packing_limit_bytes.get());
        let place = Place {
            index: self.index,
            count: self.hub.partition_ids.lock().len() as u32,
        };
        let encode = |message| encode(message, self.hub.access.contents, place);
        let filled = fill(events, outbox, limit, encode);
        let (count, bytes) = filled.map_err(|cause| Failure::Refused(cause.into()))?;
        if count == 0 {
            return Ok(());
        }
        let answer = if bytes > link_limit {
            Err(Refusal::TooLarge(format!(
                "the event hub takes {link_limit} bytes a message at most"
            )))
        } else {
            match self.transfer(link, events.range(..count), bytes).await? {
                Ok(()) => Ok(()),
                // That is no verdict on any one of the events, and none was stored.
                Err(_) if count > 1 => {
                    self.packing_limit_bytes.set(bytes / 2);
                    return Ok(());
                }
                Err(too_large) => Err(Refusal::TooLarge(too_large)),
            }
        };
        for event in events.drain(..count) {
            outbox.answer(event.number, answer.clone());
        }
        Ok(())
    }

    /// The inner error says that the transfer was too large. Only `accepted` is success.
    async fn transfer(
        &self,
        link: &mut Link,
        events: impl Iterator<Item = &Event> + Clone,
        bytes: usize,
    ) -> Result<Result<(), String>, Failure> {
        let has_batches = events.clone().any(|event| event.is_batch);
        let sections = events.map(|event| Data::from(event.bytes.clone()));
        let body = Batch::from(sections.collect::<Vec<_>>());
        let sendable = Sendable::builder()
            .message(AmqpMessage::builder().body(body).build())
            .message_format(BATCH_FORMAT)
            .build();

        self.amqp.was_used.set(true);
        let sent_at = Instant::now();
        let sent = link.sender.send_batchable(sendable).await;
        let outcome = tokio::select! {
            biased;
            outcome = sent.map_err(|error| self.lost(&error))? => outcome,
            error = link.sender.on_detach() => return Err(self.lost(&error)),
        };
        let outcome = outcome.map_err(|error| self.lost(&error))?;

        let error = match &outcome {
            Outcome::Rejected(rejected) => rejected.error.as_ref(),
            _ => None,
        };
        let detail = match error {
            Some(error) => format!(
                "{:?}: {}",
                error.condition,
                error.description.as_deref().unwrap_or_default()
            ),
            None => format!("{outcome:?}"),
        };
        if has_batches {
            self.hub.meter.lock().record(
                Instant::now(),
                Transfer {
                    partition: self.index,
                    accepted_bytes: if outcome.is_accepted() { bytes } else { 0 },
                    held_for: sent_at.elapsed().saturating_sub(self.amqp.round_trip()),
                    was_throttled: is_throttling(&detail),
                },
            );
        }
        let access = &self.hub.access;
        match error.map(|error| &error.condition) {
            _ if outcome.is_accepted() => Ok(Ok(())),
            Some(ErrorCondition::LinkError(LinkError::MessageSizeExceeded)) => {
                Ok(Err(access.explain("too large", &detail)))
            }
            _ => Err(Failure::Refused(self.amqp.refusal("not accepted", &detail))),
        }
    }

    fn lost(&self, cause: &dyn std::fmt::Display) -> Failure {
        Failure::LinkLost(self.amqp.refusal("the link was lost", cause))
    }
}

/// Takes messages until one does not fit. Returns how many of the oldest events make the next
/// transfer, and its size. The first is always among them.
fn fill(
    events: &mut VecDeque<Event>,
    outbox: &Outbox,
    limit_bytes: usize,
    encode: impl Fn(Message) -> Result<Vec<u8>, String>,
) -> Result<(usize, usize), String> {
    let (mut count, mut bytes) = (0, 0);
    loop {
        if count == events.len()
            && let Some((number, message)) = outbox.take()
        {
            events.push_back(Event {
                number,
                is_batch: message.is_batch,
                bytes: encode(message)?,
            });
        }
        match events
            .get(count)
            .map(|event| event.bytes.len() + SECTION_BYTES)
        {
            Some(more) if count == 0 || bytes + more <= limit_bytes => bytes += more,
            _ => return Ok((count, bytes)),
        }
        count += 1;
    }
}
