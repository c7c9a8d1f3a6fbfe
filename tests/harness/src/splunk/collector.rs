//! The event collector's answers, as Splunk's manual gives them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::queue::Queue;
use crate::{Asked, Reply};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub time: Box<RawValue>,
    #[serde(default = "default_index")]
    pub index: String,
    pub sourcetype: Option<String>,
    pub fields: HashMap<String, String>,
    pub event: Box<RawValue>,
}

/// The token's.
pub const DEFAULT_INDEX: &str = "main";

fn default_index() -> String {
    DEFAULT_INDEX.into()
}

#[derive(Default)]
struct Channel {
    next_ack_id: u64,
    /// Each request that was not yet told of, and its events while they are not indexed.
    untold: HashMap<u64, Vec<Event>>,
    taken_at: HashMap<u64, Instant>,
}

/// The indexers behind one address. A balancer takes them in turn, unless it gets its cookie.
pub struct Collector {
    pub has_acks: bool,
    /// While false, what it takes stays in memory.
    pub is_indexing: bool,
    /// How long after a request it is acknowledged at the earliest, as while it is replicated.
    pub ack_delay: Duration,
    pub is_busy: bool,
    /// With it, a request that does not fit is answered "busy" at its first event that does not.
    pub queue: Option<Queue>,
    /// The manual leaves open what becomes of the events before a bad one. With this they are kept,
    /// and get an ack id, as users report of Splunk 10. Otherwise they are dropped.
    pub keeps_events_before_a_bad_one: bool,
    /// A larger body is answered as if its first event were invalid, as users report of Splunk Cloud.
    pub max_body_bytes: usize,
    pub is_refusing_polls: bool,
    /// Events for any other are answered and acknowledged as usual, and dropped.
    pub indexes: Vec<String>,
    /// The token's list. While it is empty, as by default, the token may name any index.
    pub allowed_indexes: Vec<String>,
    pub indexed: Vec<Event>,
    /// Those that it has kept, indexed or not.
    pub taken_events: usize,
    pub polls: usize,
    indexers: Vec<HashMap<String, Channel>>,
    turn: usize,
}

pub fn reply(status: u16, code: u8, text: &str) -> Reply {
    Reply::new(status, json!({"text": text, "code": code}))
}

impl Collector {
    pub fn new(indexers: usize) -> Self {
        Self {
            has_acks: true,
            is_indexing: true,
            ack_delay: Duration::ZERO,
            is_busy: false,
            queue: None,
            keeps_events_before_a_bad_one: false,
            max_body_bytes: usize::MAX,
            is_refusing_polls: false,
            indexes: vec![default_index()],
            allowed_indexes: Vec::new(),
            indexed: Vec::new(),
            taken_events: 0,
            polls: 0,
            indexers: (0..indexers).map(|_| HashMap::new()).collect(),
            turn: 0,
        }
    }

    /// As a crash would: what is not indexed is gone, and ack ids start again.
    pub fn forget(&mut self) {
        self.indexers.iter_mut().for_each(HashMap::clear);
    }

    pub fn answer(&mut self, asked: &Asked) -> Reply {
        self.turn += 1;
        let wanted = asked
            .header("cookie")
            .and_then(|it| it.strip_prefix("indexer=")?.parse().ok());
        let indexer = wanted.unwrap_or(self.turn % self.indexers.len());
        let mut answer = match (&*asked.path, asked.header("x-splunk-request-channel")) {
            ("/services/collector/ack", _) if !self.has_acks => reply(400, 14, "ACK is disabled"),
            (_, None) if self.has_acks => reply(400, 10, "Data channel is missing"),
            (_, Some(guid)) if guid.len() != 36 => reply(400, 11, "Invalid data channel"),
            ("/services/collector/ack", Some(guid)) => self.poll(indexer, guid, &asked.body),
            ("/services/collector/event", guid) => {
                self.take(indexer, guid.unwrap_or(""), &asked.body)
            }
            _ => Reply::new(
                404,
                json!({"text": "The requested URL was not found on this server.", "code": 404}),
            ),
        };
        if self.indexers.len() > 1 {
            answer
                .headers
                .push(("Set-Cookie", format!("indexer={indexer}; Path=/")));
        }
        answer
    }

    fn allows(&self, index: &String) -> bool {
        self.allowed_indexes.is_empty() || self.allowed_indexes.contains(index)
    }

    fn take(&mut self, indexer: usize, guid: &str, body: &[u8]) -> Reply {
        if self.is_busy {
            return reply(503, 9, "Server is busy");
        }
        let (mut events, mut answer) = (Vec::new(), (200, 0, "Success"));
        let room = self.queue.as_mut().map_or(usize::MAX, Queue::room);
        for event in serde_json::Deserializer::from_slice(body).into_iter::<Event>() {
            answer = match event {
                _ if events.len() == room => (503, 9, "Server is busy"),
                _ if body.len() > self.max_body_bytes => (400, 6, "Invalid data format"),
                Err(_) => (400, 6, "Invalid data format"),
                Ok(event) if !self.allows(&event.index) => (400, 7, "Incorrect index"),
                Ok(event) if event.event.get() == "{}" => (400, 13, "Event field cannot be blank"),
                Ok(event) => {
                    events.push(event);
                    continue;
                }
            };
            break;
        }
        let (status, code, text) = answer;
        let mut answer = json!({"text": text, "code": code});
        if status != 200 {
            answer["invalid-event-number"] = events.len().into();
        }
        if status == 400 && !self.keeps_events_before_a_bad_one {
            events.clear();
        }
        let gets_ack_id = self.has_acks && status != 503 && !events.is_empty();
        self.taken_events += events.len();
        if let Some(queue) = &mut self.queue {
            queue.add(events.len());
        }
        events.retain(|event| self.indexes.contains(&event.index));
        if self.is_indexing {
            self.indexed.append(&mut events);
        }
        if gets_ack_id {
            let channel = self.indexers[indexer].entry(guid.into()).or_default();
            channel.untold.insert(channel.next_ack_id, events);
            channel.taken_at.insert(channel.next_ack_id, Instant::now());
            answer["ackId"] = channel.next_ack_id.into();
            channel.next_ack_id += 1;
        }
        Reply::new(status, answer)
    }

    fn poll(&mut self, indexer: usize, guid: &str, body: &[u8]) -> Reply {
        self.polls += 1;
        if self.is_refusing_polls {
            return reply(503, 9, "Server is busy");
        }
        let asked: HashMap<String, Vec<u64>> = serde_json::from_slice(body).unwrap();
        let channel = self.indexers[indexer].entry(guid.into()).or_default();
        let (untold, taken_at) = (&mut channel.untold, &channel.taken_at);
        if self.is_indexing {
            untold
                .values_mut()
                .for_each(|events| self.indexed.append(events));
        }
        let tell = |id: &u64| {
            let is_due = (taken_at.get(id)).is_some_and(|at| at.elapsed() >= self.ack_delay);
            let is_indexed =
                is_due && untold.get(id).is_some_and(Vec::is_empty) && untold.remove(id).is_some();
            (id.to_string(), Value::from(is_indexed))
        };
        Reply::new(
            200,
            json!({"acks": Value::from_iter(asked["acks"].iter().map(tell))}),
        )
    }
}
