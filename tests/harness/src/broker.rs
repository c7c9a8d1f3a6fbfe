//! What every broker under test can do, so that one suite and the chaos run drive them all.
//!
//! Faults affect only the value they are called on, never another test's. Methods panic when
//! the broker cannot do as asked: a test must not pass without its fault.

pub trait Broker: Send {
    /// The publisher's `type`.
    fn kind(&self) -> &'static str;

    /// Creates a topic that no other test uses, and returns its name.
    fn create_topic(&mut self, partitions: u32) -> String;

    /// A publisher's settings but for `name`: one YAML mapping, not indented.
    fn publisher_yaml(&self, topic: &str) -> String;

    /// Variables that the forwarder needs to reach this broker.
    fn env(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Drops every connection and refuses new ones. What was acked is kept.
    fn stop(&mut self);

    /// Undoes [`Broker::stop`], on the same address.
    fn start(&mut self);

    /// While silent, connections stay open and nothing is answered.
    fn set_silent(&mut self, silent: bool);

    /// While throttled, the broker pushes back in its own way: a quota or a "busy" error.
    fn set_throttled(&mut self, topic: &str, throttled: bool);

    /// While refusing, the credentials in [`Broker::publisher_yaml`] do not work.
    fn set_refusing_credentials(&mut self, refusing: bool);

    /// Makes the broker refuse larger messages. It may be called while stopped.
    fn limit_message_bytes(&mut self, topic: &str, max_bytes: usize);

    /// Everything that the topic holds now: partition after partition, each in stored order.
    fn read(&self, topic: &str) -> Vec<Message>;
}

/// A message as a consumer sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    /// `None` is a Kafka tombstone.
    pub value: Option<Vec<u8>>,
    /// Headers or properties, `sdp-batch-id` among them.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp_ms: Option<i64>,
}

impl Message {
    /// The value, or nothing for a tombstone.
    pub fn body(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    /// The last header of that name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(key, _)| key == name)?;
        std::str::from_utf8(value.as_deref()?).ok()
    }

    pub fn batch_id(&self) -> Option<&str> {
        self.header("sdp-batch-id")
    }
}
