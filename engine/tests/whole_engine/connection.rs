//! A connection to the model broker. It keeps to a destination's contract, and checks that
//! the engine does too.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_engine::connection::{
    Answers, Flushing, Partitions, Receipt, Refusal, Streaming, Topic, Trouble,
};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use crate::broker::{Behaviour, Broker, Health, MAX_PARTITIONS, Reach};

#[derive(Default)]
struct Lane {
    /// All that it is given is refused, until it is resumed.
    has_failed: bool,
    /// Sends without an answer, and whether one of them has met a fault.
    unanswered: usize,
    is_troubled: bool,
    is_blamed: bool,
    /// Closed once the latest send is stored or refused.
    last: Option<oneshot::Receiver<()>>,
}

#[derive(Default)]
struct State {
    lanes: [Lane; MAX_PARTITIONS],
    is_cut: bool,
    sends: u64,
    flushed_sends: u64,
}

struct Shared {
    broker: Arc<Broker>,
    outages: u64,
    gathers: bool,
    topic: Topic,
    state: Mutex<State>,
}

pub struct Link(Arc<Shared>);

impl Link {
    pub fn new(broker: Arc<Broker>, gathers: bool, topic: Topic) -> Self {
        let outages = broker.behaviour.lock().outages;
        Self(Arc::new(Shared {
            broker,
            outages,
            gathers,
            topic,
            state: Mutex::default(),
        }))
    }
}

impl Streaming for Link {
    fn partitions(&self) -> Partitions {
        let behaviour = self.0.broker.behaviour.lock();
        Partitions {
            count: if self.0.gathers {
                1
            } else {
                behaviour.partitions
            },
            hash: behaviour.hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let (shared, broker) = (self.0.clone(), &self.0.broker);
        if broker.host.is_down() {
            return Box::pin(std::future::pending());
        }
        let serials = messages
            .iter()
            .map(|it| broker.ledger.lock().read(broker.queue, it, shared.topic))
            .collect();
        let bytes: usize = messages.iter().map(Message::size).sum();
        let (now, mut behaviour) = (broker.host.clock.now(), broker.behaviour.lock());
        behaviour.flying_bytes += if shared.topic == Topic::Own { bytes } else { 0 };
        behaviour.messages += messages.len() as u64;
        let (flying, most) = (behaviour.flying_bytes, behaviour.max_flying_bytes);
        assert!(
            shared.gathers || flying <= most,
            "{flying} bytes are in flight, of {most}"
        );
        let crossing = behaviour
            .bytes_per_second
            .map_or(0.0, |rate| bytes as f64 / rate);
        let sent_at = behaviour.link_free_at.map_or(now, |at| at.max(now))
            + Duration::from_secs_f64(crossing);
        behaviour.link_free_at = Some(sent_at);

        let (turn, next_turn) = oneshot::channel();
        let mut state = self.0.state.lock();
        state.sends += 1;
        let number = state.sends;
        let lane = &mut state.lanes[partition as usize];
        lane.unanswered += 1;
        lane.is_troubled |= sent_at > now || behaviour.health[partition as usize] != Health::Sound;
        let send = Send {
            shared,
            partition,
            number,
            messages,
            serials,
            bytes,
        };
        let (previous, one_way) = (lane.last.replace(next_turn), behaviour.round_trip / 2);
        Box::pin(async move {
            let clock = &send.shared.broker.host.clock;
            clock.sleep_until(sent_at + one_way).await;
            if let Some(previous) = previous {
                let _ = previous.await;
            }
            let (answers, delay) = send.arrive().await;
            drop::<oneshot::Sender<()>>(turn);
            clock.sleep(one_way + delay).await;
            send.answer(answers)
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        let behaviour = self.0.broker.behaviour.lock();
        (behaviour.states_max_bytes && !self.0.gathers).then_some(behaviour.max_bytes)
    }

    fn failure(&mut self) -> Option<String> {
        self.0
            .state
            .lock()
            .is_cut
            .then(|| "the connection was cut".into())
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        self.0.state.lock().lanes[partition as usize]
            .is_blamed
            .then(|| Trouble {
                cause: "not enough replicas".into(),
                is_broker_answering: true,
            })
    }

    fn give_up(&mut self, partition: u32) {
        self.0.state.lock().lanes[partition as usize].has_failed = true;
        self.0.broker.changed.notify_waiters();
    }

    fn resume(&mut self, partition: u32) {
        let lane = &mut self.0.state.lock().lanes[partition as usize];
        assert_eq!(
            lane.unanswered, 0,
            "partition {partition} is resumed too soon"
        );
        lane.has_failed = false;
    }
}

impl Flushing for Link {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        Streaming::send(self, 0, messages)
    }

    fn is_full(&self) -> bool {
        false
    }

    fn failure(&mut self) -> Option<String> {
        let has_failed = self.0.state.lock().lanes[0].has_failed;
        Streaming::failure(self).or(has_failed.then(|| "the flush failed".into()))
    }

    fn flush(&mut self) {
        let mut state = self.0.state.lock();
        state.flushed_sends = state.sends;
        self.0.broker.changed.notify_waiters();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let (shared, broker) = (&self.0, &self.0.broker);
        let (state, ledger) = (shared.state.lock(), broker.ledger.lock());
        ledger.tell(|| format!("the connection to broker {} is dropped", broker.queue));
        let is_excused = std::thread::panicking()
            || shared.gathers
            || shared.topic != Topic::Own
            || ledger.excuses.abandoning
            || ledger.excuses.failing_over[broker.queue] && !broker.is_fallback
            || broker.host.is_down()
            || broker.behaviour.lock().outages != shared.outages;
        let abandoned = state
            .lanes
            .iter()
            .position(|it| it.unanswered > 0 && !it.is_troubled);
        assert!(
            is_excused || abandoned.is_none(),
            "a send to the sound partition {abandoned:?} is abandoned"
        );
    }
}

struct Send {
    shared: Arc<Shared>,
    partition: u32,
    number: u64,
    messages: Vec<Message>,
    serials: Vec<Vec<usize>>,
    bytes: usize,
}

impl Drop for Send {
    fn drop(&mut self) {
        if self.shared.topic == Topic::Own {
            self.shared.broker.behaviour.lock().flying_bytes -= self.bytes;
        }
    }
}

impl Send {
    /// The broker's answers, and how long it takes over them.
    async fn arrive(&self) -> (Answers, Duration) {
        let mut met = None;
        loop {
            let changed = self.shared.broker.changed.notified();
            if let Some(outcome) = self.meet(&mut met) {
                return outcome;
            }
            changed.await;
        }
    }

    /// `None` while it waits. `met` is the fault that it waits for.
    fn meet(&self, met: &mut Option<&'static str>) -> Option<(Answers, Duration)> {
        const SILENT: &str = "sends into a silent partition";
        let (shared, broker) = (&self.shared, &self.shared.broker);
        let (behaviour, mut state) = (broker.behaviour.lock(), shared.state.lock());
        let health = behaviour.health[self.partition as usize];
        if shared.gathers && self.number > state.flushed_sends {
            return None;
        }
        let is_dead = behaviour.outages != shared.outages;
        let is_cut = is_dead && (behaviour.reach == Reach::Down || shared.gathers);
        state.is_cut |= is_cut;
        let lane = &mut state.lanes[self.partition as usize];
        lane.is_troubled |= health != Health::Sound;
        lane.is_blamed = false;
        let mut note = |what| {
            if met.replace(what) != Some(what) {
                broker.ledger.lock().count(what);
            }
        };
        let mut delay = Duration::ZERO;
        match health {
            _ if lane.has_failed => {}
            _ if is_cut => note("sends into a cut connection"),
            _ if is_dead => return (note("sends into a black hole"), None).1,
            Health::Silent | Health::Blamed if shared.gathers => note("refused sends"),
            Health::Silent => return (note(SILENT), None).1,
            _ if *met == Some(SILENT) => return None,
            Health::Blamed => {
                lane.is_blamed = true;
                broker
                    .ledger
                    .lock()
                    .count("sends into a partition that lacks replicas");
                return None;
            }
            Health::Refusing => broker.ledger.lock().count("refused sends"),
            Health::LosingAcks => {
                broker.ledger.lock().count("lost acks");
                self.judge(&behaviour);
            }
            Health::Sound | Health::Slow(_) => {
                if let Health::Slow(time) = health {
                    broker.ledger.lock().count("slow answers");
                    delay = time;
                }
                return Some((self.judge(&behaviour), delay));
            }
        }
        (lane.has_failed, lane.is_troubled) = (true, true);
        Some((
            vec![Err(Refusal::TryAgain("not now".into())); self.messages.len()],
            delay,
        ))
    }

    /// Like Kafka, it stores all of a request or none.
    fn judge(&self, behaviour: &Behaviour) -> Answers {
        let (broker, gathers) = (&self.shared.broker, self.shared.gathers);
        let mut ledger = broker.ledger.lock();
        let is_poison = |serials: &Vec<usize>| {
            !gathers && serials.iter().any(|&it| ledger.points[it].is_poison)
        };
        let poisoned: Vec<bool> = self.serials.iter().map(is_poison).collect();
        let is_too_large = self.bytes > behaviour.max_bytes && !gathers;
        if !is_too_large && !poisoned.contains(&true) {
            let partition = self.partition
                + if broker.is_fallback {
                    MAX_PARTITIONS as u32
                } else {
                    0
                };
            match self.shared.topic {
                Topic::Replay => ledger.replayed(&self.serials.concat()),
                _ => ledger.stored(broker.queue, partition, &self.serials.concat()),
            }
            match self.shared.topic {
                Topic::Probe => ledger.count("probes that are acked"),
                Topic::Own if broker.is_fallback => ledger.count("sends that a fallback acks"),
                _ => {}
            }
            return vec![Ok(()); self.messages.len()];
        }
        ledger.excuses.overtaking = true;
        if is_too_large {
            ledger.count("sends over a lowered limit");
            if let [serial] = self.serials.concat()[..]
                && !broker.is_fallback
            {
                ledger.points[serial].was_too_large = true;
            }
            return vec![Err(Refusal::TooLarge("too large".into())); self.messages.len()];
        }
        ledger.count("sends with a rejected point");
        let verdict = |is_poison| match is_poison || !behaviour.names_culprits {
            true => Err(Refusal::Rejected("invalid".into())),
            false => Err(Refusal::Resend),
        };
        poisoned.into_iter().map(verdict).collect()
    }

    fn answer(&self, answers: Answers) -> Answers {
        let mut state = self.shared.state.lock();
        let lane = &mut state.lanes[self.partition as usize];
        lane.unanswered -= 1;
        // A partition has recovered once all that it was sent is answered, the last with an ack.
        lane.is_troubled &= lane.unanswered > 0 || answers.iter().any(Result::is_err);
        let mut ledger = self.shared.broker.ledger.lock();
        for (message, _) in self
            .messages
            .iter()
            .zip(&answers)
            .filter(|(_, it)| it.is_ok() && self.shared.topic == Topic::Own)
        {
            ledger.acked(message);
        }
        answers
    }
}
