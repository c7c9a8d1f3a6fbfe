//! Having the broker create a missing topic, which only a point may do.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use sdp_engine::connection::HasPoints;
use sdp_kafka_client::{KafkaSettings, consumer};

const ALLOW: &str = "allow.auto.create.topics";
/// For each try.
const PATIENCE_MS: [u64; 4] = [500, 1000, 2000, 4000];

/// A client that may create topics does so each time that it looks at one, and librdkafka looks
/// by itself. So the producer never may, and a client that lives for one question asks instead.
pub(super) struct Creator {
    settings: KafkaSettings,
    has_points: HasPoints,
    has_asked: bool,
}

impl Creator {
    pub fn new(settings: &KafkaSettings, has_points: HasPoints) -> Self {
        Self {
            settings: settings.clone(),
            has_points,
            has_asked: false,
        }
    }

    fn is_allowed(&self) -> bool {
        let is_off = |text: &str| ["false", "f", "0"].contains(&&*text.to_ascii_lowercase());
        !self.settings.get(ALLOW).is_some_and(is_off)
    }

    /// Asks once at most, and only if a point waits. It blocks, and returns whether it asked.
    pub fn ask_if_due(&mut self, topic: &str) -> bool {
        if self.has_asked || !self.is_allowed() || !(self.has_points)() {
            return false;
        }
        self.has_asked = true;
        if let Ok(client) = consumer::create(&self.settings, &[(ALLOW, "true")]) {
            // A login by Kerberos needs its client polled, which cannot be done during a question.
            // A broker that is creating the topic still calls it unknown, so any answer will do.
            for patience in PATIENCE_MS.map(Duration::from_millis) {
                let _ = client.poll(Duration::ZERO);
                if client.fetch_metadata(Some(topic), patience).is_ok() {
                    break;
                }
            }
        }
        true
    }

    /// Ends the error about a topic that is still missing.
    pub fn remark(&self) -> &'static str {
        match (self.is_allowed(), self.has_asked) {
            (false, _) => "",
            (true, true) => {
                " (points are waiting, and the broker has not created the topic automatically)"
            }
            (true, false) => {
                " (if the broker creates topics automatically, it will do so when the first point \
                 is sent)"
            }
        }
    }
}
