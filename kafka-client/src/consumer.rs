//! librdkafka's consumer, for the sources and for `admin parity`.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{ClientContext, TopicPartitionList, bindings};
use sdp_formats::message::{BATCH_ID_HEADER, BatchId};
use sdp_oauth::Grant;

use super::KafkaSettings;
use super::dialling;
use super::errors::{advice, is_missing_topic, topic_failure, trouble_from};
use super::login::LoggedIn;
use super::partition::{Offsets, Partition};
use super::wording::{OffsetReset, SilentBroker, is_damage};

pub type Consumer = LoggedIn<BaseConsumer<Context>>;
/// Each topic's partitions, or why the broker does not list them.
pub type Topics = BTreeMap<String, Result<Vec<i32>, Code>>;

/// What a rebalance has done to this client's partitions.
pub enum Change {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
}

pub struct Context {
    grant: Option<Grant>,
    trouble: Mutex<Option<String>>,
    silent_broker: SilentBroker,
    damage: Mutex<Option<String>>,
    resets: Mutex<Offsets>,
    changes: Mutex<Vec<Change>>,
}

impl Context {
    /// The latest error since the last call.
    pub fn take_trouble(&self) -> Option<String> {
        self.trouble.lock().take()
    }

    /// The first damaged record batch since the last call, in words that are the same each time
    /// that it is fetched. They do not name its partition.
    ///
    /// The client then reads on from the wrong byte, and may take what it finds there for an offset.
    /// So trust nothing that it returns afterwards.
    pub fn take_damage(&self) -> Option<String> {
        self.damage.lock().take()
    }

    /// Since the last call: each partition that no longer had the offset asked for, and that offset.
    pub fn take_resets(&self) -> Offsets {
        std::mem::take(&mut self.resets.lock())
    }

    /// Since the last call, in their order. A poll that makes one returns no message.
    pub fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut self.changes.lock())
    }
}

impl ClientContext for Context {
    /// Only the log tells of a reset, or of a silent broker.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        self.silent_broker.note_log(facility, line);
        if let Some(reset) = OffsetReset::in_log(facility, line) {
            let mut resets = self.resets.lock();
            resets
                .entry(reset.partition)
                .or_insert(reset.missing_offset);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        if let (Code::Authentication, Some(grant)) = (code, &self.grant) {
            grant.report_refusal();
        }
        if is_damage(reason) {
            self.damage.lock().get_or_insert_with(|| reason.to_owned());
        }
        let reason = self.silent_broker.explain(code, reason);
        let mut trouble = self.trouble.lock();
        if code != Code::AllBrokersDown || trouble.is_none() {
            *trouble = Some(trouble_from(code, &reason));
        }
    }
}

impl ConsumerContext for Context {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let all = |list: &TopicPartitionList| list.elements().iter().map(Partition::of).collect();
        self.changes.lock().extend(match rebalance {
            Rebalance::Assign(list) => Some(Change::Assigned(all(list))),
            Rebalance::Revoke(list) => Some(Change::Revoked(all(list))),
            Rebalance::Error(_) => None,
        });
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        // A topic that is deleted will not be read again.
        let is_harmless = |code| code == Code::NoOffset || is_missing_topic(code);
        if let Err(error) = result
            && !error.rdkafka_error_code().is_some_and(is_harmless)
        {
            *self.trouble.lock() = Some(format!(
                "{error}; the offsets were not committed, so some points may be read twice"
            ));
        }
    }
}

/// `overrides` take precedence over `settings`. Checksums are verified unless those say otherwise.
pub fn create(settings: &KafkaSettings, overrides: &[(&str, &str)]) -> Result<Consumer, String> {
    let mut config = settings.client_config();
    config.set("check.crcs", settings.get("check.crcs").unwrap_or("true"));
    for (name, value) in overrides {
        config.set(*name, *value);
    }
    config.set_log_level(RDKafkaLogLevel::Warning);
    let consumer = dialling::create(
        config,
        Context {
            grant: settings.grant(),
            trouble: Mutex::default(),
            silent_broker: SilentBroker::default(),
            damage: Mutex::default(),
            resets: Mutex::default(),
            changes: Mutex::default(),
        },
    );
    LoggedIn::new(consumer?, settings)
}

pub fn partitions(
    consumer: &Consumer,
    topic: &str,
    patience: Duration,
) -> Result<Vec<i32>, String> {
    let found = topics(consumer, Some(topic), patience)?.remove(topic);
    (found.unwrap_or(Err(Code::UnknownTopic))).map_err(|code| topic_failure(topic, code))
}

/// The topic of that name, or else all that this user may see.
pub fn topics(
    consumer: &Consumer,
    name: Option<&str>,
    patience: Duration,
) -> Result<Topics, String> {
    let metadata = consumer.fetch_metadata(name, patience).map_err(|_| {
        // Only a poll brings the cause, and it must not swallow a message.
        if consumer
            .subscription()
            .is_ok_and(|topics| topics.count() == 0)
        {
            while consumer.poll(Duration::from_millis(10)).is_some() {}
        }
        let silent = || format!("no Kafka broker answers{}", advice(Code::OperationTimedOut));
        let trouble = consumer.context().take_trouble();
        (trouble.or_else(|| consumer.lack_of_token())).unwrap_or_else(silent)
    })?;
    let topics = metadata.topics().iter().map(|topic| {
        let partitions = match topic.error() {
            None => Ok(topic.partitions().iter().map(|it| it.id()).collect()),
            Some(error) => Err(error.into()),
        };
        (topic.name().to_owned(), partitions)
    });
    Ok(topics.collect())
}

/// The one that the last forwarder on its way gave it.
pub fn batch_id(message: &BorrowedMessage<'_>) -> Option<BatchId> {
    let ids = headers(message).filter(|(name, _)| *name == BATCH_ID_HEADER.as_bytes());
    BatchId::parse(ids.last()?.1?)
}

/// The crate's own accessor panics on a name that is not UTF-8.
pub fn headers<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive, and keeps ownership of its headers.
    let has_any =
        unsafe { bindings::rd_kafka_message_headers(message.ptr(), &mut headers) } == NO_ERROR;
    (0..).map_while(move |at| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success the name is a C string, and the value is null or `size` bytes.
        // Both live as long as the message.
        unsafe {
            let found = has_any
                && bindings::rd_kafka_header_get_all(headers, at, &mut name, &mut value, &mut size)
                    == NO_ERROR;
            found.then(|| {
                let value =
                    (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    })
}
