//! A stand-in for Splunk's HTTP Event Collector. No real Splunk can run here.

mod collector;

use std::sync::{Arc, Mutex, MutexGuard};

use self::collector::{Collector, DEFAULT_INDEX, reply};
use crate::front::Front;
use crate::{Broker, Message, Mode};

pub struct Splunk {
    collector: Arc<Mutex<Collector>>,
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
        let shared = collector.clone();
        let front = Front::new(
            ("Splunk 00000000-0000-4000-8000-00000000c0de", || {
                reply(403, 4, "Invalid token")
            }),
            r#""sdp_id":""#,
            move |asked| shared.lock().unwrap().answer(&asked),
        );
        Self { collector, front }
    }

    pub fn collector(&self) -> MutexGuard<'_, Collector> {
        self.collector.lock().unwrap()
    }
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
