//! A librdkafka producer, with its blocking calls kept on threads of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext, PurgeConfig};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::oneshot;

use super::reports::Ticket;
use crate::kafka_client::KafkaSettings;
use crate::kafka_client::errors::{advice, creation_failure, trouble_from};
use crate::kafka_client::login::LoggedIn;

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// Time for a name's other addresses to be tried, or for a topic to be created on first use.
const SECOND_CHANCE: Duration = Duration::from_secs(1);
const LOOK_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Context {
    /// The latest error since the last ack.
    trouble: Mutex<Option<String>>,
    /// When connecting is to be given up.
    hopeless_at: Mutex<Option<Instant>>,
    closed: AtomicBool,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let mut trouble = self.trouble.lock();
        // "All brokers are down" follows the error that says why.
        if code != Code::AllBrokersDown || trouble.is_none() {
            *trouble = Some(trouble_from(code, reason));
        }
        if matches!(
            code,
            Code::AllBrokersDown | Code::Authentication | Code::Fatal
        ) {
            self.hopeless_at
                .lock()
                .get_or_insert(Instant::now() + SECOND_CHANCE);
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        match result {
            Ok(_) => {
                *self.trouble.lock() = None;
                ticket.ack();
            }
            Err((error, _)) => drop(ticket.fail(error, self.trouble.lock().clone())),
        }
    }
}

pub(super) struct Client {
    pub producer: Arc<LoggedIn<BaseProducer<Context>>>,
    /// Tells the polling thread that its handle is the one to destroy the producer with.
    _in_use: std::sync::mpsc::Sender<()>,
}

impl Client {
    pub fn new(config: &ClientConfig, settings: &KafkaSettings) -> Result<Self, String> {
        let producer: BaseProducer<Context> = config
            .create_with_context(Context::default())
            .map_err(creation_failure)?;
        let producer = LoggedIn::new(producer, settings)?;
        let (producer, (in_use, unused)) = (Arc::new(producer), std::sync::mpsc::channel::<()>());
        let polled = producer.clone();
        spawn("kafka-poll", move || {
            while !polled.context().closed.load(Relaxed) {
                polled.poll(POLL_PERIOD);
            }
            // Destroying waits for name lookups and sockets, so delivery must not be the one.
            let _ = unused.recv();
        })?;
        Ok(Self {
            producer,
            _in_use: in_use,
        })
    }

    pub fn trouble(&self) -> Option<String> {
        self.producer.context().trouble.lock().clone()
    }

    /// Succeeds only once a broker has taken the credentials and knows the topic.
    pub async fn partitions(&self, topic: &str, patience: Duration) -> Result<u32, String> {
        let (answer, mut answered) = oneshot::channel();
        let (producer, name) = (self.producer.clone(), topic.to_owned());
        spawn("kafka-metadata", move || {
            if let Some(partitions) = look_up(&producer, &name) {
                let _ = answer.send(partitions);
            }
        })?;
        let deadline = Instant::now() + patience;
        loop {
            if let Ok(Ok(partitions)) = tokio::time::timeout(LOOK_PERIOD, &mut answered).await {
                return partitions
                    .map_err(|code| format!("Kafka topic {topic}: {code}{}", advice(code)));
            }
            let hopeless_at = *self.producer.context().hopeless_at.lock();
            if answered.is_terminated()
                || Instant::now() >= hopeless_at.unwrap_or(deadline).min(deadline)
            {
                let silent =
                    || format!("no Kafka broker answers{}", advice(Code::OperationTimedOut));
                return Err(self.trouble().unwrap_or_else(silent));
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.producer
            .purge(PurgeConfig::default().queue().inflight().non_blocking());
        self.producer.context().closed.store(true, Relaxed);
    }
}

/// The call cannot be cancelled, so its timeout starts short. `None` once the client is dropped.
fn look_up(producer: &BaseProducer<Context>, topic: &str) -> Option<Result<u32, Code>> {
    let (mut patience, mut first_answer) = (Duration::from_secs(1), None);
    while !producer.context().closed.load(Relaxed) {
        match producer.client().fetch_metadata(Some(topic), patience) {
            Ok(metadata) => {
                *producer.context().hopeless_at.lock() = None;
                let found = metadata.topics().first();
                let error = found.and_then(|topic| topic.error());
                let partitions = found.map_or(0, |topic| topic.partitions().len() as u32);
                if error.is_none() && partitions > 0 {
                    // librdkafka asks for its producer id when a broker other than the bootstrap
                    // one answers, or else after half a second in which nothing can be sent.
                    let _ = producer.client().fetch_metadata(Some(topic), SECOND_CHANCE);
                    return Some(Ok(partitions));
                }
                if first_answer.get_or_insert_with(Instant::now).elapsed() > 2 * SECOND_CHANCE {
                    return Some(Err(error.map_or(Code::UnknownTopic, Code::from)));
                }
            }
            Err(_) => patience = (patience * 2).min(Duration::from_secs(16)),
        }
        thread::sleep(2 * LOOK_PERIOD);
    }
    None
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned
        .map(drop)
        .map_err(|error| format!("cannot start a thread: {error}"))
}
