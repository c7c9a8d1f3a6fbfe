//! A driver for tests. It carries out every action at once, but leaves the answers to the test.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_formats::avro::Decoders;
use sdp_formats::batching::Encoder;
use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;
use sdp_storage::{Batch, Cursor, Position, Record, Records, Stream};

use crate::connection::{Connecting, Connector, Partitions, Refusal, Topic};
use crate::delivery::machine::{
    Action, Disposal, Found, Machine, Notice, ScanId, ScanStep, SendId, Terms,
};
use crate::memory::{Demand, Memory};
use crate::progress::{Part, Progress};
use crate::screen::{Schemas, Screen};
use crate::settings::{Publisher, PublisherSettings, Role};

pub const SECOND: Duration = Duration::from_secs(1);

struct NoConnector;

impl Connector for NoConnector {
    fn connect(&self, _: Topic, _: usize) -> Connecting {
        unreachable!("the rig plays the connection")
    }
}

/// One of `publishers` that share 64 MiB, with a lane for each of two partitions.
pub fn publisher(publishers: usize, change: impl FnOnce(&mut PublisherSettings)) -> Arc<Publisher> {
    let mut settings = PublisherSettings::for_test("test", "topic");
    (settings.batching.enabled, settings.batching.lanes) = (true, 2);
    settings.batching.max_bytes = 1 << 20;
    settings.send_timeout = 30 * SECOND;
    change(&mut settings);
    let shares = Memory::within(64 << 20).shares(Demand {
        publishers,
        gathering: 0,
        retains: false,
    });
    Arc::new(Publisher {
        encoder: Encoder {
            avro_times: Default::default(),
            batching: settings.batching.clone(),
            key_fields: settings.key.clone(),
            lane_key: "host/test".into(),
        },
        settings,
        connector: Arc::new(NoConnector),
        screen: Arc::new(Screen::for_test(Schemas::default())),
        memory: shares.streaming,
        replay_memory: shares.streaming_replay,
        fallback: None,
        role: Role::Live,
    })
}

/// One send. Each point is a JSON string that starts with its name.
pub struct Sent {
    id: SendId,
    messages: Vec<Message>,
}

impl Sent {
    pub fn partition(&self) -> u32 {
        self.id.partition
    }

    pub fn names(&self) -> Vec<String> {
        let bodies = self
            .messages
            .iter()
            .map(|it| str::from_utf8(it.body()).unwrap());
        let strings = bodies.flat_map(|body| body.split('"').skip(1).step_by(2));
        strings.map(|it| it.trim_end().to_owned()).collect()
    }
}

struct Reader {
    from: Cursor,
    end: Option<Position>,
    next_batch: usize,
}

pub struct Rig {
    pub machine: Machine,
    pub now: Instant,
    pub terms: Terms,
    pub unanswered: VecDeque<Sent>,
    /// The names of the points that were acked, in the order of their acks.
    pub acked: Vec<String>,
    pub sent_points: usize,
    pub refused: Vec<String>,
    /// What is sent in place of a refused point, if anything.
    pub replacement: Option<&'static str>,
    pub released: Progress,
    pub failing: Option<String>,
    pub bottleneck: Option<String>,
    /// What the connection says holds it back.
    pub quota: Option<String>,
    /// How many were put to use.
    pub connections: usize,
    pub can_connect_again: bool,
    pub flushes: usize,
    pub has_turn: bool,
    /// Another machine has the turn, so asking for it gets no answer.
    pub is_turn_taken: bool,
    pub has_room_to_park: bool,
    pub is_backlog_readable: bool,
    is_connected: bool,
    publisher: Arc<Publisher>,
    /// Each with when it arrived.
    batches: Vec<(Batch, Instant)>,
    points: u64,
    readers: BTreeMap<ScanId, Reader>,
}

impl Rig {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        let now = Instant::now();
        let mut rig = Self {
            machine: Machine::new(Progress::default(), now),
            now,
            terms: Terms {
                partitions: Partitions {
                    count: 2,
                    hash: KeyHash::Spread,
                },
                max_message_bytes: None,
                wants_slots: true,
                is_full: false,
                may_be_compacted: false,
                is_renewable: true,
            },
            unanswered: VecDeque::new(),
            acked: Vec::new(),
            sent_points: 0,
            refused: Vec::new(),
            replacement: None,
            released: Progress::default(),
            failing: None,
            bottleneck: None,
            quota: None,
            connections: 0,
            can_connect_again: true,
            is_connected: false,
            flushes: 0,
            has_turn: false,
            is_turn_taken: false,
            has_room_to_park: true,
            is_backlog_readable: true,
            publisher,
            batches: Vec::new(),
            points: 0,
            readers: BTreeMap::new(),
        };
        rig.restart();
        rig
    }

    /// Makes a new machine, which knows only what the last one has released.
    pub fn restart(&mut self) {
        self.machine = Machine::new(self.released.clone(), self.now);
        self.machine.configure(Some(self.publisher.clone()));
        (self.unanswered, self.readers, self.is_connected) = Default::default();
    }

    /// Seals a batch of these points, each padded to `bytes`.
    pub fn add(&mut self, lane: u8, names: &[&str], bytes: usize) {
        let mut records = Records::default();
        for name in names {
            let value = format!("\"{name:bytes$}\"");
            let (meta, value) = (&[][..], value.as_bytes());
            records.push(Record { meta, value });
        }
        let first = self.points;
        self.points += names.len() as u64;
        let batch = Batch {
            stream: Stream { run: 1, lane },
            first,
            arrived_ms: 0,
            singles: false,
            records,
            positions: (first..self.points).map(position).collect(),
        };
        self.batches.push((batch, self.now));
        self.machine.more_is_sealed(self.now);
    }

    /// How many of the first points the feed may let go of.
    pub fn released_points(&self) -> u64 {
        self.released.cursor.floor().index
    }

    pub fn answer(&mut self, sent: Sent, answer: Result<(), Refusal>) {
        if answer.is_ok() {
            self.acked.extend(sent.names());
        }
        let answers = vec![answer; sent.messages.len()];
        self.machine.answered(sent.id, answers, self.now);
        self.run();
    }

    /// Hands over every send, until the machine makes no more.
    pub fn hand_over_all(&mut self) {
        self.run();
        let mut next = 0;
        while let Some(sent) = self.unanswered.get(next) {
            self.machine.handed_over(sent.id, self.now);
            self.run();
            next += 1;
        }
    }

    pub fn answer_next(&mut self, answer: Result<(), Refusal>) {
        let sent = self.unanswered.pop_front().expect("nothing was sent");
        self.answer(sent, answer);
    }

    /// Answers every send by `rule`, until none is left for which it has an answer.
    pub fn answer_all(&mut self, rule: impl Fn(&Sent) -> Option<Result<(), Refusal>>) {
        self.run();
        while let Some(at) = self.unanswered.iter().position(|it| rule(it).is_some()) {
            let sent = self.unanswered.remove(at).unwrap();
            let answer = rule(&sent).unwrap();
            self.answer(sent, answer);
        }
    }

    pub fn ack_all(&mut self) {
        self.answer_all(|_| Some(Ok(())));
    }

    /// Moves the clock, and wakes the machine only when it has asked for that.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run();
        while let Some(at) = self.machine.wake_at(self.now).filter(|at| *at <= end) {
            self.now = at;
            self.run();
        }
        self.now = end;
    }

    pub fn run(&mut self) {
        for _ in 0..100_000 {
            match self.machine.poll(self.now) {
                Some(action) => self.perform(action),
                None => return,
            }
        }
        panic!("the machine never comes to rest");
    }

    fn perform(&mut self, action: Action) {
        let (machine, now) = (&mut self.machine, self.now);
        match action {
            Action::Connect(_) if !self.is_connected => {
                (self.connections, self.is_connected) = (self.connections + 1, true);
                machine.connected(self.terms, now);
            }
            Action::Connect(_) if self.can_connect_again => machine.successor_connected(),
            Action::Connect(_) => machine.successor_failed(now),
            Action::UseSuccessor => {
                self.connections += 1;
                self.unanswered.clear();
            }
            Action::Disconnect => {
                self.is_connected = false;
                self.unanswered.clear();
            }
            Action::OpenScan { scan, from, end } => {
                let next_batch = 0;
                self.readers.insert(
                    scan,
                    Reader {
                        from,
                        end,
                        next_batch,
                    },
                );
            }
            Action::Read(scan) if scan.part == Part::Backlog && !self.is_backlog_readable => {
                machine.read_failed(scan, "a bad sector".into(), now);
            }
            Action::Read(scan) => {
                let step = self.read(scan);
                self.machine.read(scan, step, now);
            }
            Action::CloseScan(scan) => assert!(self.readers.remove(&scan).is_some()),
            Action::Send(id, messages) => {
                self.sent_points += messages.iter().map(|it| it.id.count).sum::<usize>();
                self.unanswered.push_back(Sent { id, messages });
            }
            Action::Watch(silent) => {
                machine.watched(
                    silent.into_iter().map(|at| (at, None)).collect(),
                    self.quota.clone(),
                    now,
                );
            }
            Action::Flush => self.flushes += 1,
            Action::Dispose(refused) => {
                let value = refused.record.iter().next().unwrap().value;
                let name = str::from_utf8(value).unwrap().trim_matches(['"', ' ']);
                self.refused.push(name.to_owned());
                let replace = |value: &str| {
                    let (mut record, meta, value) = (Records::default(), &[][..], value.as_bytes());
                    record.push(Record { meta, value });
                    Disposal::Replace(record)
                };
                machine.disposed(
                    refused.partition,
                    self.replacement.map_or(Disposal::Done, replace),
                );
            }
            Action::Release(progress, _) => self.released = progress,
            Action::AskForSplit => machine.split_at(position(self.points)),
            Action::AskForTurn if self.is_turn_taken => {}
            Action::AskForTurn => {
                self.has_turn = true;
                machine.turn_given(now);
            }
            Action::Park { .. } => {
                self.has_turn = !self.has_room_to_park;
                machine.parked(self.has_room_to_park, now);
            }
            Action::EndTurn => self.has_turn = false,
            Action::Notify(Notice::Failing { cause, .. }) => self.failing = Some(cause),
            Action::Notify(Notice::Recovered) => self.failing = None,
            Action::Notify(Notice::Bottleneck(cause)) => self.bottleneck = cause,
            Action::GiveUp(_)
            | Action::WatchConnecting
            | Action::DropSuccessor
            | Action::Resume(_)
            | Action::Commit(_)
            | Action::Unpark
            | Action::Notify(_) => {}
        }
    }

    fn read(&mut self, scan: ScanId) -> ScanStep {
        let reader = self.readers.get_mut(&scan).unwrap();
        let end = reader.end.unwrap_or(position(self.points));
        while let Some((batch, arrived_at)) = self.batches.get(reader.next_batch)
            && batch.positions[0] < end
        {
            reader.next_batch += 1;
            let last = *batch.positions.last().unwrap();
            if !reader.from.covers_at(batch.stream.lane, last) {
                let found = Found::Batch {
                    batch: batch.clone(),
                    avro: Decoders::default(),
                    age: self.now - *arrived_at,
                };
                return ScanStep::new(
                    found,
                    reader.from.union(&Cursor::at(position(last.index + 1))),
                );
            }
        }
        ScanStep::new(
            Found::End { is_urgent: false },
            reader.from.union(&Cursor::at(end)),
        )
    }
}

fn position(index: u64) -> Position {
    Position {
        index,
        ..Position::default()
    }
}
