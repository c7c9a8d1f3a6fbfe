//! A librdkafka producer, with all calls to it kept on two threads of their own.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_kafka_client::errors::advice;
use sdp_net::Waits;
use tokio::sync::oneshot;

use super::creation::Creator;
use super::health::Health;
use super::plan::Plan;
use super::producer::{Inbox, Producer, Shared};
use super::pump::{Command, Pump};
use super::watch::Watch;

const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// A dropped client keeps its threads while a call or a name lookup hangs. With this many such
/// clients of one cluster, the next waits.
const MAX_CLOSING: usize = 3;

static CLIENTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) struct Client {
    shared: Arc<Shared>,
    commands: Sender<Command>,
    pump: Thread,
}

impl Client {
    /// Succeeds only once a broker has taken the credentials and knows the topic.
    pub async fn connect(plan: Plan, waits: &Waits) -> Result<Self, String> {
        let deadline = Instant::now() + waits.patience();
        let servers = plan.settings.get("bootstrap.servers").unwrap_or_default();
        let _step = waits.begin(format!("the first requests to Kafka at {servers}"));
        let shared = loop {
            match admit(servers) {
                Some(shared) => break shared,
                None if Instant::now() >= deadline => return Err(silence()),
                None => tokio::time::sleep(LOOK_PERIOD).await,
            }
        };
        let grant = plan.settings.grant();
        let (client, mut connected) = Self::start(plan, shared, waits.patience())?;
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

    fn start(
        mut plan: Plan,
        shared: Arc<Shared>,
        send_timeout: Duration,
    ) -> Result<(Self, Connected), String> {
        let ((commands, incoming), (answer, connected)) = (mpsc::channel(), oneshot::channel());
        let inbox = Inbox {
            shared: shared.clone(),
            reports: Mutex::default(),
        };
        let pump = spawn("kafka-send", move || {
            let producer = match Producer::create(&plan.settings, plan.config.clone(), inbox) {
                Ok(producer) => Arc::new(producer),
                Err(cause) => return drop(answer.send(Err(cause))),
            };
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
                send_timeout,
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
        self.shared.close();
        self.pump.unpark();
    }
}

fn admit(servers: &str) -> Option<Arc<Shared>> {
    let mut clients = CLIENTS.lock();
    clients.retain(|client| client.strong_count() > 0);
    let closing = (clients.iter().filter_map(Weak::upgrade))
        .filter(|client| client.servers == servers && client.is_closed());
    (closing.count() < MAX_CLOSING).then(|| {
        let shared = Arc::new(Shared::new(servers));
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
