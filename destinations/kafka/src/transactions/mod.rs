//! `delivery: exactly-once`: a connection whose every flush is one transaction.
//!
//! The queue's mark is committed in that transaction too, as the metadata of a group's offset. To
//! delivery it is one partition, since a transaction must hold all the points up to its mark.

mod calls;
mod identity;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_destination::Request;
use sdp_engine::connection::{Answers, Committing, Receipt, Refusal, Streaming, Trouble, Written};
use sdp_formats::message::{BatchId, Message};
use sdp_kafka_client::KafkaSettings;
use tokio::sync::oneshot;

pub(super) use self::calls::Caller;
use self::calls::{Call, Failure, Order, Outcome};
use self::identity::{Identity, id_for_a_check};
use super::{Kafka, health};

/// A transaction starts this small, so that it ends in time on any link.
const LEAST_BYTES: usize = 256 << 10;
/// A full one that commits sooner doubles the size, and one that takes four times as long halves it.
const QUICK: Duration = Duration::from_secs(1);
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that a broker allows unless it is told otherwise.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(900);

pub(super) struct Transactions {
    session: Arc<Session>,
    committed: Option<Vec<u8>>,
    open: Open,
}

struct Session {
    kafka: Mutex<Kafka>,
    orders: mpsc::Sender<Order>,
    /// `None` for a check, which must never fence the service.
    identity: Mutex<Option<Identity>>,
    timeout: Duration,
    max_bytes: Mutex<usize>,
    failure: Mutex<Option<String>>,
}

/// What a transaction holds so far.
#[derive(Default)]
struct Sent {
    /// For each partition's share of a send: the send, its messages' places in that, and its receipt.
    shares: Vec<(usize, Vec<usize>, Receipt)>,
    /// How many messages each send had.
    sizes: Vec<usize>,
    bytes: usize,
    last: Option<BatchId>,
    began: Option<Instant>,
}

struct Open {
    sent: Sent,
    close: oneshot::Sender<(Sent, Vec<u8>)>,
    /// For each send.
    answers: Shared<BoxFuture<'static, Arc<Vec<Answers>>>>,
}

impl Transactions {
    pub async fn connect(settings: &KafkaSettings, request: &Request<'_>) -> Result<Self, String> {
        let identity = Identity::load(&request.own_dir)?;
        let session =
            Session::connect(settings, request, identity.id.clone(), Some(identity)).await?;
        let metadata = session.start(request.publisher.send_timeout).await?;
        let mark =
            metadata.and_then(|text| openssl::base64::decode_block(text.rsplit(' ').next()?).ok());
        Ok(Self {
            open: Open::new(&session),
            session,
            committed: mark,
        })
    }

    /// Whether the broker and the account allow transactions. It sends no message.
    pub async fn check(settings: &KafkaSettings, request: &Request<'_>) -> Result<(), String> {
        let session = Session::connect(settings, request, id_for_a_check()?, None).await?;
        let patience = request.publisher.send_timeout;
        session.start(patience).await?;
        let rehearsed = tokio::time::timeout(patience, session.call(Call::Rehearse)).await;
        rehearsed
            .map_err(|_| no_coordinator())?
            .map(drop)
            .map_err(|it| it.text)
    }
}

fn no_coordinator() -> String {
    "no transaction coordinator answers; check that the brokers support transactions, and that at \
     least transaction.state.log.replication.factor brokers are running"
        .into()
}

impl Session {
    async fn connect(
        settings: &KafkaSettings,
        request: &Request<'_>,
        id: String,
        identity: Option<Identity>,
    ) -> Result<Arc<Self>, String> {
        let given = settings
            .get("transaction.timeout.ms")
            .and_then(|it| it.parse().ok());
        let timeout = given.map_or(
            (2 * request.publisher.send_timeout).clamp(USUAL_TIMEOUT, LONGEST_TIMEOUT),
            Duration::from_millis,
        );
        let (orders, incoming) = mpsc::channel();
        let kafka = Kafka::connect_with(
            settings,
            request,
            Some((
                Caller {
                    id,
                    orders: incoming,
                },
                timeout,
            )),
        )
        .await?;
        Ok(Arc::new(Self {
            kafka: Mutex::new(kafka),
            orders,
            identity: Mutex::new(identity),
            timeout,
            max_bytes: Mutex::new(LEAST_BYTES),
            failure: Mutex::default(),
        }))
    }

    async fn start(&self, patience: Duration) -> Result<Option<String>, String> {
        // Delivery's own limit on connecting is a little over all of it.
        let started = tokio::time::timeout(patience * 3 / 4, self.call(Call::Start)).await;
        started
            .map_err(|_| no_coordinator())?
            .map_err(|failure| self.fail(failure, Duration::ZERO))
    }

    async fn call(&self, call: Call) -> Outcome {
        let (answer, answered) = oneshot::channel();
        let _ = self.orders.send((call, answer));
        answered.await.unwrap_or_else(|_| {
            Err(Failure {
                code: Code::Fail,
                text: "the Kafka client has stopped".into(),
            })
        })
    }

    /// `age` is the transaction's. One that the broker timed out looks as if it had been fenced.
    fn fail(&self, failure: Failure, age: Duration) -> String {
        let is_fence = matches!(
            failure.code,
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch
        );
        if is_fence
            && age < self.timeout
            && let Some(mut identity) = self.identity.lock().take()
        {
            identity.note_fence();
        }
        self.failure.lock().insert(failure.text).clone()
    }

    /// Commits if every message was taken, and aborts otherwise.
    async fn end(&self, sent: Sent, mark: Vec<u8>) -> Vec<Answers> {
        let (closed_at, began) = (Instant::now(), sent.began.unwrap_or_else(Instant::now));
        let all = |answer: Result<(), Refusal>| {
            Vec::from_iter(sent.sizes.iter().map(|&size| vec![answer.clone(); size]))
        };
        let (mut answers, mut is_whole, mut trouble) = (all(Err(Refusal::Resend)), true, None);
        for (send, places, receipt) in sent.shares {
            let its_answers = receipt.await;
            is_whole &= its_answers.len() == places.len() && its_answers.iter().all(Result::is_ok);
            for (place, answer) in places.into_iter().zip(its_answers) {
                match answer {
                    Err(Refusal::TooLarge(_) | Refusal::Rejected(_)) => {
                        answers[send][place] = answer
                    }
                    // After one message has failed, the client takes no other until the abort.
                    Err(Refusal::TryAgain(cause)) if cause != health::answer(Code::State) => {
                        trouble = Some(cause)
                    }
                    _ => {}
                }
            }
        }
        let call = match sent.last.filter(|_| is_whole) {
            Some(last) => Call::Commit {
                offset: (last.first + last.count as u64).cast_signed(),
                metadata: format!("{last} {}", sdp_formats::text::base64(&mark)),
            },
            None => Call::Abort,
        };
        let cause = match (self.call(call).await, trouble) {
            (Err(failure), _) => self.fail(failure, began.elapsed()),
            (Ok(_), Some(cause)) => self.failure.lock().insert(cause).clone(),
            (Ok(_), None) if is_whole => {
                self.resize(sent.bytes, closed_at.elapsed());
                return all(Ok(()));
            }
            (Ok(_), None) => {
                let mut kafka = self.kafka.lock();
                (0..kafka.partitions().count).for_each(|partition| kafka.resume(partition));
                return answers;
            }
        };
        all(Err(Refusal::TryAgain(cause)))
    }

    fn resize(&self, bytes: usize, took: Duration) {
        let mut max_bytes = self.max_bytes.lock();
        if took > 4 * QUICK {
            *max_bytes = LEAST_BYTES.max(bytes / 2);
        } else if took < QUICK && bytes >= *max_bytes {
            *max_bytes = 2 * bytes;
        }
    }
}

impl Open {
    fn new(session: &Arc<Session>) -> Self {
        let (session, (close, closed)) = (session.clone(), oneshot::channel());
        let answers = async move {
            match closed.await {
                Ok((sent, mark)) => Arc::new(session.end(sent, mark).await),
                Err(_) => Arc::default(),
            }
        };
        Self {
            sent: Sent::default(),
            close,
            answers: answers.boxed().shared(),
        }
    }
}

impl Committing for Transactions {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        let (mut kafka, sent) = (self.session.kafka.lock(), &mut self.open.sent);
        let (partitions, send) = (kafka.partitions(), sent.sizes.len());
        sent.sizes.push(messages.len());
        sent.began.get_or_insert_with(Instant::now);
        let mut shares = BTreeMap::<u32, (Vec<usize>, Vec<Message>)>::new();
        for (place, message) in messages.into_iter().enumerate() {
            (sent.bytes, sent.last) = (sent.bytes + message.size(), Some(message.id));
            shares
                .entry(partitions.of(&message))
                .or_default()
                .extend([(place, message)]);
        }
        for (partition, (places, messages)) in shares {
            sent.shares
                .push((send, places, kafka.send(partition, messages)));
        }
        self.open
            .answers
            .clone()
            .map(move |all| all.get(send).cloned().unwrap_or_default())
            .boxed()
    }

    fn max_message_bytes(&self) -> Option<usize> {
        self.session.kafka.lock().max_message_bytes()
    }

    fn failure(&mut self) -> Option<String> {
        self.session.failure.lock().clone()
    }

    fn trouble(&mut self) -> Option<Trouble> {
        let mut kafka = self.session.kafka.lock();
        (0..kafka.partitions().count).find_map(|partition| {
            let trouble = kafka.trouble(partition)?;
            let blamed = format!(
                "the transaction waits for partition {partition}: {}",
                trouble.cause
            );
            Some(Trouble {
                cause: if trouble.is_broker_answering {
                    blamed
                } else {
                    trouble.cause
                },
                ..trouble
            })
        })
    }

    fn bottleneck(&mut self) -> Option<String> {
        self.session.kafka.lock().bottleneck()
    }

    fn is_full(&self) -> bool {
        self.open.sent.bytes >= *self.session.max_bytes.lock()
    }

    fn commit(&mut self, mark: Vec<u8>) {
        let open = std::mem::replace(&mut self.open, Open::new(&self.session));
        let _ = open.close.send((open.sent, mark));
    }

    fn committed(&self) -> Option<Vec<u8>> {
        self.committed.clone()
    }

    fn take_written(&mut self) -> Written {
        Written {
            new_identity: self
                .session
                .identity
                .lock()
                .as_mut()
                .and_then(Identity::take_news),
            ..Written::default()
        }
    }
}
