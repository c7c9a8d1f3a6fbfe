//! A librdkafka producer, with all calls to it kept on two threads of their own.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message as _};
use sdp_destination::keys::Contents;
use sdp_engine::connection::HasPoints;
use sdp_kafka_client::KafkaSettings;
use sdp_kafka_client::errors::{advice, creation_failure};
use sdp_kafka_client::login::LoggedIn;
use sdp_oauth::Grant;
use tokio::sync::oneshot;

use super::creation::Creator;
use super::health::Health;
use super::limits::{self, Limits};
use super::partition::{Lent, Report};
use super::pump::{Command, Pump};
use super::transactions::Caller;
use super::watch::Watch;

const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// A dropped client keeps its threads while a call or a name lookup hangs. With this many such
/// clients of one cluster, the next waits.
const MAX_CLOSING: usize = 3;

static CLIENTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) type Producer = LoggedIn<BaseProducer<Context>>;

/// Lives until the producer is destroyed.
pub(super) struct Shared {
    pub health: Mutex<Health>,
    servers: String,
    closed: (Mutex<bool>, Condvar),
}

impl Shared {
    pub fn is_closed(&self) -> bool {
        *self.closed.0.lock()
    }

    pub fn wait_closed(&self, patience: Duration) -> bool {
        let (mut is_closed, change) = (self.closed.0.lock(), &self.closed.1);
        change.wait_while_for(&mut is_closed, |is_closed| !*is_closed, patience);
        *is_closed
    }
}

pub(super) struct Context {
    pub shared: Arc<Shared>,
    /// Each with its partition, and its record's index in the flight.
    pub reports: Mutex<Vec<(u32, usize, Report)>>,
    pub lent: Lent,
    grant: Option<Grant>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        if facility == "MSGSET" {
            self.shared.health.lock().note_log_line(line);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        if let (Code::Authentication, Some(grant)) = (code, &self.grant) {
            grant.report_refusal();
        }
        self.shared.health.lock().note_error(code, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let (Ok(message) | Err((_, message))) = result;
        let partition = message.partition().cast_unsigned();
        let report = match result.as_ref().map_err(|(it, _)| it.rdkafka_error_code()) {
            Ok(_) => Report::Acked,
            // librdkafka hides the request's error when Kafka names several records.
            Err(Some(Code::InvalidRecord))
                if self.shared.health.lock().is_time_refused(partition) =>
            {
                Report::Mistimed
            }
            Err(code) => Report::Failed(code.unwrap_or(Code::Unknown)),
        };
        self.reports.lock().push((partition, index, report));
    }
}

pub(super) struct Client {
    shared: Arc<Shared>,
    commands: Sender<Command>,
    pump: Thread,
}

pub(super) struct Plan {
    pub settings: KafkaSettings,
    pub config: ClientConfig,
    pub limits: Limits,
    pub topic: String,
    pub contents: Contents,
    /// Whether a broker that calls the topic not compacted is believed.
    pub is_policy_trusted: bool,
    pub has_points: HasPoints,
    pub caller: Option<Caller>,
}

impl Client {
    /// Succeeds only once a broker has taken the credentials and knows the topic.
    pub async fn connect(plan: Plan, patience: Duration) -> Result<Self, String> {
        let deadline = Instant::now() + patience;
        let servers = plan.settings.get("bootstrap.servers").unwrap_or_default();
        let shared = loop {
            match admit(servers) {
                Some(shared) => break shared,
                None if Instant::now() >= deadline => return Err(silence()),
                None => tokio::time::sleep(LOOK_PERIOD).await,
            }
        };
        let grant = plan.settings.grant();
        let (client, mut connected) = Self::start(plan, shared)?;
        loop {
            if let Ok(outcome) = tokio::time::timeout(LOOK_PERIOD, &mut connected).await {
                let failure = || client.health().failure.clone();
                outcome.unwrap_or_else(|_| Err(failure().unwrap_or_else(silence)))?;
                return Ok(client);
            }
            let (trouble, give_up_at) = {
                let health = client.health();
                let hopeless_at = health.hopeless_at.filter(|_| health.view.is_none());
                (health.trouble.clone(), hopeless_at.unwrap_or(deadline))
            };
            if Instant::now() >= give_up_at.min(deadline) {
                return Err(trouble.unwrap_or_else(|| match grant {
                    Some(_) => format!("{}, and the identity server", silence()),
                    None => silence(),
                }));
            }
        }
    }

    fn start(mut plan: Plan, shared: Arc<Shared>) -> Result<(Self, Connected), String> {
        let ((commands, incoming), (answer, connected)) = (mpsc::channel(), oneshot::channel());
        let context = Context {
            shared: shared.clone(),
            reports: Mutex::default(),
            lent: Lent::default(),
            grant: plan.settings.grant(),
        };
        let pump = spawn("kafka-send", move || {
            let producer = (plan.config.create_with_context(context))
                .map_err(creation_failure)
                .and_then(|producer| LoggedIn::new(producer, &plan.settings));
            let producer: Arc<Producer> = match producer {
                Ok(producer) => Arc::new(producer),
                Err(cause) => return drop(answer.send(Err(cause))),
            };
            limits::allow_whole_flights(&**producer, &plan.settings);
            if let Some(caller) = plan.caller.take() {
                let (producer, topic) = (producer.clone(), plan.topic.clone());
                let settings = plan.settings.clone();
                // Without the thread, each of its orders fails.
                let _ = spawn("kafka-commit", move || {
                    caller.run(&producer, &settings, &topic)
                });
            }
            let watch = Watch {
                producer: producer.clone(),
                topic: plan.topic.clone(),
                pump: thread::current(),
            };
            let creator = Creator::new(&plan.settings, plan.has_points.clone());
            if spawn("kafka-watch", move || watch.run(creator, answer)).is_ok() {
                Pump::new(&producer, &plan).run(&incoming);
            }
        })?;
        let client = Self {
            shared,
            commands,
            pump,
        };
        Ok((client, connected))
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.shared.health.lock()
    }

    pub fn command(&self, command: Command) {
        // Messages that nobody takes answer "try again" as they are dropped.
        if self.commands.send(command).is_err() {
            self.health()
                .failure
                .get_or_insert("the Kafka client has stopped".into());
        }
        self.pump.unpark();
    }
}

type Connected = oneshot::Receiver<Result<(), String>>;

impl Drop for Client {
    fn drop(&mut self) {
        *self.shared.closed.0.lock() = true;
        self.shared.closed.1.notify_all();
        self.pump.unpark();
    }
}

fn admit(servers: &str) -> Option<Arc<Shared>> {
    let mut clients = CLIENTS.lock();
    clients.retain(|client| client.strong_count() > 0);
    let closing = (clients.iter().filter_map(Weak::upgrade))
        .filter(|client| client.servers == servers && client.is_closed());
    (closing.count() < MAX_CLOSING).then(|| {
        let shared = Arc::new(Shared {
            health: Mutex::default(),
            servers: servers.into(),
            closed: Default::default(),
        });
        clients.push(Arc::downgrade(&shared));
        shared
    })
}

fn silence() -> String {
    format!("no Kafka broker answers{}", advice(Code::OperationTimedOut))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread, String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned
        .map(|handle| handle.thread().clone())
        .map_err(|error| format!("cannot start a thread: {error}"))
}
