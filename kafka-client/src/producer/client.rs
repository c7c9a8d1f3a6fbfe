//! Making a producer, and steering its partitions.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, Producer as _, PurgeConfig};
use rdkafka::types::RDKafka;
use rdkafka::{ClientConfig, TopicPartitionList, bindings as c};

use super::context::{Context, Observer};
use crate::KafkaSettings;
use crate::dialling;
use crate::login::{LoggedIn, Native};

/// The limits that [`Producer::create`] lifts.
const REQUEST_LIMITS: [&CStr; 2] = [
    c"queue.buffering.backpressure.threshold",
    c"max.in.flight.requests.per.connection",
];

pub struct Producer<O: Observer> {
    pub(super) client: LoggedIn<BaseProducer<Context<O>>>,
}

impl<O: Observer> Producer<O> {
    /// `config` is that of `settings`, with the caller's additions.
    ///
    /// Unless `settings` limit them, the producer sends at once all the requests that it can form.
    /// Kafka's limit is five requests a partition, which the caller must keep. librdkafka counts
    /// messages, so forming one request at a time it stops after the first, and it applies the five
    /// to a whole connection too. Either leaves a long link nearly empty. It takes no other values
    /// for an idempotent producer as that is created, so they are changed afterwards.
    pub fn create(
        settings: &KafkaSettings,
        mut config: ClientConfig,
        observer: O,
    ) -> Result<Self, String> {
        // Only its debug log tells of the errors that it retries.
        config.set("debug", "msg");
        config.set_log_level(RDKafkaLogLevel::Debug);
        let client = dialling::create(
            config,
            Context {
                observer,
                grant: settings.grant(),
                loans: Mutex::default(),
                silent_broker: Default::default(),
            },
        );
        let client = LoggedIn::new(client?, settings)?;
        let producer = Self { client };
        for name in REQUEST_LIMITS {
            // Without idempotence, the settings always have the second.
            if settings.get(&name.to_string_lossy()).is_none() {
                producer.lift(name);
            }
        }
        Ok(producer)
    }

    fn lift(&self, limit: &CStr) {
        let mut cause = [0 as c_char; 256];
        // SAFETY: the configuration lives in the producer, and the call stores one integer there.
        // Its threads read that only to serve a partition or once they are connected.
        unsafe {
            let config = c::rd_kafka_conf(self.native()).cast_mut();
            let (text, room) = (cause.as_mut_ptr(), cause.len());
            c::rd_kafka_conf_set(config, limit.as_ptr(), c"1000000".as_ptr(), text, room);
        }
    }

    pub fn observer(&self) -> &O {
        &self.client.context().observer
    }

    /// Blocks for up to `patience`.
    pub fn metadata(&self, topic: &str, patience: Duration) -> KafkaResult<Metadata> {
        self.client.client().fetch_metadata(Some(topic), patience)
    }

    /// Each record that it takes back gets a report.
    pub fn purge(&self, which: PurgeConfig) {
        self.client.purge(which);
    }

    /// A paused partition takes records and sends none. One that the client does not know is skipped.
    pub fn set_paused(&self, topic: &str, partition: u32, is_paused: bool) {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(topic, partition.cast_signed());
        // SAFETY: the producer and the list are alive until the call returns.
        unsafe {
            match is_paused {
                true => c::rd_kafka_pause_partitions(self.native(), list.ptr()),
                false => c::rd_kafka_resume_partitions(self.native(), list.ptr()),
            }
        };
    }

    /// Has the records of resumed partitions sent now. Resuming wakes no broker's thread, and a
    /// flush does, even one that does not wait.
    pub fn wake_brokers(&self) {
        // SAFETY: the producer is alive.
        unsafe { c::rd_kafka_flush(self.native(), 0) };
    }

    /// Valid until the producer is dropped.
    pub(super) fn native(&self) -> *mut RDKafka {
        self.client.native()
    }
}
