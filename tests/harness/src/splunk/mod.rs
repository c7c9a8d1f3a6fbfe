//! A stand-in for Splunk's HTTP Event Collector. No real Splunk can run here.

mod certificate;
mod collector;
mod queue;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use self::collector::{Collector, DEFAULT_INDEX, reply};
use self::queue::Queue;
use crate::front::Front;
use crate::{Asked, Broker, Message, Mode, PATIENCE, Reply, StandIn};

/// A request whose connection goes silent, as when a firewall has forgotten it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Events,
    Poll,
    /// Splunk gets the poll, and so forgets the id that it has told of.
    AnswerThatSaysIndexed,
}

pub struct Splunk {
    collector: Arc<Mutex<Collector>>,
    next_loss: Arc<Mutex<Option<Loss>>>,
    front: Front,
}

impl Splunk {
    pub const DEFAULT_INDEX: &str = DEFAULT_INDEX;
    pub const TOKEN: &str = "00000000-0000-4000-8000-00000000c0de";

    pub fn url(&self) -> String {
        self.front.url()
    }

    /// Its token has indexer acknowledgement.
    pub fn with_indexers(count: usize) -> Self {
        let collector = Arc::new(Mutex::new(Collector::new(count)));
        let next_loss = Arc::<Mutex<Option<Loss>>>::default();
        let shared = (collector.clone(), next_loss.clone());
        let front = Front::new(
            ("Splunk 00000000-0000-4000-8000-00000000c0de", || {
                reply(403, 4, "Invalid token")
            }),
            r#""sdp_id":""#,
            move |asked| answer(&shared.0, &shared.1, &asked),
        );
        Self {
            collector,
            next_loss,
            front,
        }
    }

    /// A second port, which has the certificate of a new installation and takes any token.
    pub fn with_stock_certificate(&self, ca_file: &Path) -> StandIn {
        let (tls, collector) = (
            certificate::stock_tls(ca_file).unwrap(),
            self.collector.clone(),
        );
        StandIn::start_behind(tls, move |asked| collector.lock().unwrap().answer(&asked))
    }

    /// Its queue holds so many events, and passes them on at this rate.
    pub fn limit_queue(&self, max_events: usize, events_per_second: usize) {
        self.collector().queue = Some(Queue::new(max_events, events_per_second));
    }

    pub fn lose_next(&self, loss: Loss) {
        *self.next_loss.lock().unwrap() = Some(loss);
    }

    /// Whether the request has come that was to be lost.
    pub fn has_lost(&self) -> bool {
        self.next_loss.lock().unwrap().is_none()
    }

    pub fn collector(&self) -> MutexGuard<'_, Collector> {
        self.collector.lock().unwrap()
    }
}

fn answer(collector: &Mutex<Collector>, next_loss: &Mutex<Option<Loss>>, asked: &Asked) -> Reply {
    let hangs = |loss| {
        let is_lost = next_loss
            .lock()
            .unwrap()
            .take_if(|it| *it == loss)
            .is_some();
        is_lost.then(|| thread::sleep(PATIENCE)).is_some()
    };
    let is_poll = asked.path.ends_with("/ack");
    if hangs(if is_poll { Loss::Poll } else { Loss::Events }) {
        return Reply::new(504, "");
    }
    let reply = collector.lock().unwrap().answer(asked);
    if reply.body.contains("true") {
        hangs(Loss::AnswerThatSaysIndexed);
    }
    reply
}

impl Broker for Splunk {
    fn kind(&self) -> &'static str {
        "splunk"
    }

    fn create_topic(&mut self, _: u32) -> String {
        let indexes = &mut self.collector().indexes;
        indexes.push(format!("index_{}", indexes.len()));
        indexes.last().unwrap().clone()
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        let (url, token) = (self.url(), Self::TOKEN);
        format!("type: splunk\ntopic: {topic}\nurl: {url}\ntoken: {token}\n")
    }

    fn stop(&mut self) {
        self.front.proxy.set(Mode::Refuse);
        self.collector().forget();
    }

    fn start(&mut self) {
        self.front.proxy.set(Mode::Forward);
    }

    fn set_silent(&mut self, silent: bool) {
        self.front.set_silent(silent);
    }

    fn set_throttled(&mut self, _: &str, throttled: bool) {
        self.collector().is_busy = throttled;
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        self.front.rules.lock().unwrap().is_refusing = refusing;
    }

    fn limit_message_bytes(&mut self, _: &str, max_bytes: usize) {
        self.front.rules.lock().unwrap().max_bytes = Some(max_bytes);
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        let collector = self.collector();
        let events = collector.indexed.iter().filter(|it| it.index == topic);
        let stored = events
            .map(|it| (it.fields["sdp_id"].clone(), it.event.get().to_owned()))
            .collect();
        drop(collector);
        self.front.as_batches(stored)
    }
}
