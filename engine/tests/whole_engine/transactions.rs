//! A connection to the model broker for `exactly-once`. It stores a transaction whole or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use sdp_engine::connection::{Answers, Committing, Partitions, Receipt, Refusal, Topic, Trouble};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use crate::broker::{Broker, Health, Reach};

const MAX_BYTES: usize = 1500;

/// Each with its points' serial numbers.
type Sent = Vec<(Message, Vec<usize>)>;

struct Session {
    broker: Arc<Broker>,
    outages: u64,
    has_failed: AtomicBool,
    is_blamed: AtomicBool,
}

pub struct Transactions {
    session: Arc<Session>,
    committed: Option<Vec<u8>>,
    sent: Sent,
    close: oneshot::Sender<(Sent, Vec<u8>)>,
    answers: Shared<BoxFuture<'static, Answers>>,
}

impl Transactions {
    pub fn new(broker: Arc<Broker>) -> Self {
        let outages = broker.behaviour.lock().outages;
        Self::of(Arc::new(Session {
            broker,
            outages,
            has_failed: false.into(),
            is_blamed: false.into(),
        }))
    }

    fn of(session: Arc<Session>) -> Self {
        let ((close, closed), own) = (oneshot::channel(), session.clone());
        let answers = async move {
            let (sent, mark) = closed.await.unwrap_or_default();
            own.end(sent, mark).await
        };
        let committed = session.broker.behaviour.lock().mark.clone();
        Self {
            session,
            committed,
            sent: Vec::new(),
            close,
            answers: answers.boxed().shared(),
        }
    }
}

impl Committing for Transactions {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        let (broker, first) = (&self.session.broker, self.sent.len());
        if broker.host.is_down() {
            return Box::pin(std::future::pending());
        }
        for message in messages {
            let serials = broker
                .ledger
                .lock()
                .read(broker.queue, &message, Topic::Own);
            self.sent.push((message, serials));
        }
        let own = first..self.sent.len();
        self.answers
            .clone()
            .map(move |all| all[own].to_vec())
            .boxed()
    }

    fn failure(&mut self) -> Option<String> {
        self.session
            .has_failed
            .load(Relaxed)
            .then(|| "the transaction failed".into())
    }

    fn trouble(&mut self) -> Option<Trouble> {
        self.session.is_blamed.load(Relaxed).then(|| Trouble {
            cause: "not enough replicas".into(),
            is_broker_answering: true,
        })
    }

    fn is_full(&self) -> bool {
        self.sent.iter().map(|it| it.0.size()).sum::<usize>() >= MAX_BYTES
    }

    fn commit(&mut self, mark: Vec<u8>) {
        let ended = std::mem::replace(self, Self::of(self.session.clone()));
        let _ = ended.close.send((ended.sent, mark));
    }

    fn committed(&self) -> Option<Vec<u8>> {
        self.committed.clone()
    }
}

impl Session {
    async fn end(&self, sent: Sent, mark: Vec<u8>) -> Answers {
        let (broker, clock) = (&self.broker, &self.broker.host.clock);
        let one_way = broker.behaviour.lock().round_trip / 2;
        clock.sleep(one_way).await;
        let (answers, delay) = loop {
            let changed = broker.changed.notified();
            if let Some(outcome) = self.meet(&sent, &mark) {
                break outcome;
            }
            changed.await;
        };
        clock.sleep(one_way + delay).await;
        if answers.iter().all(Result::is_ok) {
            sent.iter()
                .for_each(|(message, _)| broker.ledger.lock().acked(message));
        }
        answers
    }

    /// `None` while it waits.
    fn meet(&self, sent: &Sent, mark: &[u8]) -> Option<(Answers, Duration)> {
        let (mut behaviour, mut ledger) = (self.broker.behaviour.lock(), self.broker.ledger.lock());
        let partitions = Partitions {
            count: behaviour.partitions,
            hash: behaviour.hash,
        };
        let mut healths = sent
            .iter()
            .map(|(it, _)| behaviour.health[partitions.of(it) as usize]);
        let health = healths
            .find(|it| *it != Health::Sound)
            .unwrap_or(Health::Sound);
        let is_dead = behaviour.outages != self.outages;
        self.is_blamed
            .store(health == Health::Blamed && !is_dead, Relaxed);
        let fail = || {
            self.has_failed.store(true, Relaxed);
            Some((
                vec![Err(Refusal::TryAgain("not now".into())); sent.len()],
                Duration::ZERO,
            ))
        };
        match health {
            _ if is_dead && behaviour.reach == Reach::Down => return fail(),
            _ if is_dead => return None,
            Health::Silent | Health::Blamed => return None,
            Health::Refusing => return fail(),
            _ => {}
        }
        let mut verdict = |(message, serials): &(Message, Vec<usize>)| match &**serials {
            _ if serials.iter().any(|&it| ledger.points[it].is_poison) => {
                Refusal::Rejected("invalid".into())
            }
            _ if message.size() <= behaviour.max_bytes => Refusal::Resend,
            serials => {
                ledger.points[serials[0]].was_too_large |= serials.len() == 1;
                Refusal::TooLarge("too large".into())
            }
        };
        let verdicts: Answers = sent.iter().map(|it| Err(verdict(it))).collect();
        if verdicts.iter().any(|it| *it != Err(Refusal::Resend)) {
            ledger.count("aborted transactions");
            return Some((verdicts, Duration::ZERO));
        }
        behaviour.mark = Some(mark.to_vec());
        for (message, serials) in sent {
            ledger.committed(message);
            ledger.stored(self.broker.queue, partitions.of(message), serials);
        }
        ledger.count("committed transactions");
        match health {
            Health::LosingAcks => (ledger.count("commits whose answer is lost"), fail()).1,
            Health::Slow(delay) => Some((vec![Ok(()); sent.len()], delay)),
            _ => Some((vec![Ok(()); sent.len()], Duration::ZERO)),
        }
    }
}
