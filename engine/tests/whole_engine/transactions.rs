//! A connection to the model broker for `exactly-once`. It stores a transaction whole or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use sdp_engine::connection::{Answers, Committing, Partitions, Receipt, Refusal, Trouble};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use crate::broker::{Broker, Client, Health, Reach};
use crate::ledger::{Channel, Parcel};

const MAX_BYTES: usize = 1500;

/// The messages of one transaction. Unless they are acked, they may be sent again: the ledger sees
/// to it that they are not committed again.
struct Sent {
    session: Arc<Session>,
    parcels: Vec<Parcel>,
}

impl Drop for Sent {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut ledger = self.session.broker.ledger.lock();
            for parcel in &self.parcels {
                ledger.unacked(self.session.channel, parcel, "its commit had no answer");
            }
        }
    }
}

struct Session {
    broker: Arc<Broker>,
    channel: Channel,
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
    pub fn new(client: Client) -> Self {
        let Client {
            broker, channel, ..
        } = client;
        let outages = broker.behaviour.lock().outages;
        Self::of(Arc::new(Session {
            broker,
            channel,
            outages,
            has_failed: false.into(),
            is_blamed: false.into(),
        }))
    }

    fn of(session: Arc<Session>) -> Self {
        let ((close, closed), own) = (oneshot::channel(), session.clone());
        let answers = async move {
            match closed.await {
                Ok((sent, mark)) => own.end(sent, mark).await,
                Err(_) => std::future::pending().await,
            }
        };
        let committed = session.broker.behaviour.lock().mark.clone();
        Self {
            sent: Sent {
                session: session.clone(),
                parcels: Vec::new(),
            },
            session,
            committed,
            close,
            answers: answers.boxed().shared(),
        }
    }
}

impl Committing for Transactions {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        let (broker, first) = (&self.session.broker, self.sent.parcels.len());
        if broker.host.is_down() {
            return Box::pin(std::future::pending());
        }
        for message in messages {
            let parcel = broker.ledger.lock().sent(self.session.channel, message);
            self.sent.parcels.push(parcel);
        }
        let own = first..self.sent.parcels.len();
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
        let sizes = self.sent.parcels.iter().map(|it| it.message.size());
        sizes.sum::<usize>() >= MAX_BYTES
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
    async fn end(&self, mut sent: Sent, mark: Vec<u8>) -> Answers {
        let (broker, clock) = (&self.broker, &self.broker.host.clock);
        let one_way = broker.behaviour.lock().round_trip / 2;
        clock.sleep(one_way).await;
        let (answers, delay) = loop {
            let changed = broker.changed.notified();
            if let Some(outcome) = self.meet(&sent.parcels, &mark) {
                break outcome;
            }
            changed.await;
        };
        clock.sleep(one_way + delay).await;
        if answers.iter().all(Result::is_ok) {
            for parcel in sent.parcels.drain(..) {
                broker.ledger.lock().acked(self.channel, &parcel);
            }
        }
        answers
    }

    /// `None` while it waits.
    fn meet(&self, sent: &[Parcel], mark: &[u8]) -> Option<(Answers, Duration)> {
        let (mut behaviour, mut ledger) = (self.broker.behaviour.lock(), self.broker.ledger.lock());
        let partitions = Partitions {
            count: behaviour.partitions,
            hash: behaviour.hash,
        };
        let mut healths = sent
            .iter()
            .map(|it| behaviour.health[partitions.of(&it.message) as usize]);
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
        let mut verdict = |parcel: &Parcel| {
            let refusal = match &parcel.serials[..] {
                serials if serials.iter().any(|&it| ledger.points[it].is_poison) => {
                    Refusal::Rejected("invalid".into())
                }
                _ if parcel.message.size() <= behaviour.max_bytes => return Refusal::Resend,
                serials => {
                    ledger.points[serials[0]].was_too_large |= serials.len() == 1;
                    Refusal::TooLarge("too large".into())
                }
            };
            if parcel.serials.len() == 1 {
                ledger.refused_alone(self.channel, parcel);
            }
            refusal
        };
        let verdicts: Answers = sent.iter().map(|it| Err(verdict(it))).collect();
        if verdicts.iter().any(|it| *it != Err(Refusal::Resend)) {
            ledger.count("aborted transactions");
            return Some((verdicts, Duration::ZERO));
        }
        behaviour.mark = Some(mark.to_vec());
        for parcel in sent {
            ledger.committed(self.channel, parcel, partitions.of(&parcel.message));
        }
        ledger.count("committed transactions");
        match health {
            Health::LosingAcks => (ledger.count("commits whose answer is lost"), fail()).1,
            Health::Slow(delay) => Some((vec![Ok(()); sent.len()], delay)),
            _ => Some((vec![Ok(()); sent.len()], Duration::ZERO)),
        }
    }
}
