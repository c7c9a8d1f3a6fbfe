//! What was sent, acknowledged and delivered, kept outside the engine to check it against.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use sdp_engine::connection::Topic;
use sdp_formats::message::Message;
use sdp_storage::Stream;

use crate::executor::Clock;

pub const SERIAL_HEADER: &[u8] = b"n";

/// One point. Its serial number is its place in the ledger.
#[derive(Default)]
pub struct Point {
    pub sender: usize,
    pub key: u64,
    /// As it stands in a batch, and as it was sent.
    pub json: Vec<u8>,
    pub raw: Vec<u8>,
    /// It is not what its format says, or is Avro, which only batching on decodes.
    pub may_be_unreadable: bool,
    /// Every broker rejects it.
    pub is_poison: bool,
    pub was_too_large: bool,
    /// For each queue.
    pub is_acknowledged: [bool; 2],
    pub first_arrival: [Option<Arrival>; 2],
    pub ids: [u32; 2],
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub partition: u32,
    /// Counts all first arrivals.
    pub rank: u64,
    pub at: Duration,
}

/// What has happened that the guarantees make an exception for.
#[derive(Default)]
pub struct Excuses {
    /// A crash or a failed write, after which a request may be stored and yet unanswered.
    pub unclean: bool,
    /// A refused message may be overtaken.
    pub overtaking: bool,
    /// How often each queue's lanes have changed.
    pub relanings: [u32; 2],
    pub moved: bool,
    pub retried: bool,
    /// A purge or the end of the process is under way, and may abandon any send.
    pub abandoning: bool,
    /// For each queue: it has a fallback, the turn to which waits for no more answers.
    pub failing_over: [bool; 2],
    /// Any fault or command at all.
    pub disturbed: bool,
}

pub struct Ledger {
    pub points: Vec<Point>,
    pub excuses: Excuses,
    pub counts: BTreeMap<&'static str, u64>,
    /// Each id's point, and whether the engine has had its ack since the last crash.
    pub ids: BTreeMap<(Stream, u64), (usize, bool)>,
    /// The ids that a transaction has stored.
    committed: BTreeSet<(Stream, u64)>,
    pub replayed: BTreeSet<usize>,
    pub dropped: [u64; 2],
    pub digest: DefaultHasher,
    pub is_verbose: bool,
    clock: Arc<Clock>,
    arrivals: u64,
}

impl Ledger {
    pub fn new(clock: Arc<Clock>, is_verbose: bool) -> Self {
        Self {
            points: Vec::new(),
            excuses: Excuses::default(),
            counts: BTreeMap::new(),
            ids: BTreeMap::new(),
            committed: BTreeSet::new(),
            replayed: BTreeSet::new(),
            dropped: [0; 2],
            digest: DefaultHasher::new(),
            is_verbose,
            clock,
            arrivals: 0,
        }
    }

    pub fn tell(&self, what: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("{:>10.3}  {}", self.clock.elapsed().as_secs_f64(), what());
        }
    }

    pub fn count(&mut self, what: &'static str) {
        self.tell(|| what.into());
        *self.counts.entry(what).or_default() += 1;
        (what, self.clock.elapsed()).hash(&mut self.digest);
    }

    /// The serial numbers of a message's points, once their bytes and ids are seen to be right.
    pub fn read(&mut self, queue: usize, message: &Message, topic: Topic) -> Vec<usize> {
        let (body, id) = (message.body(), message.id);
        let serials: Vec<usize> = if message.is_batch {
            let points = body[1..body.len() - 1].split_inclusive(|&byte| byte == b'}');
            let read = |json: &[u8]| {
                let json = json.strip_prefix(b",").unwrap_or(json);
                let serial = serial_in(json);
                let is_same = self
                    .points
                    .get(serial)
                    .is_some_and(|point| point.json == json);
                assert!(is_same, "{} is not what was sent", json.escape_ascii());
                serial
            };
            points.map(read).collect()
        } else {
            let header = message
                .headers
                .iter()
                .find(|(name, _)| name == SERIAL_HEADER);
            let serial = serial_in(header.map_or(body, |(_, value)| value.as_ref().unwrap()));
            assert_eq!(body, self.points[serial].raw);
            assert!(
                message.headers.len() <= 1,
                "{message:?} has a header of ours"
            );
            vec![serial]
        };
        assert_eq!(serials.len(), id.count);
        for (number, &serial) in (id.first..).zip(&serials) {
            let (known, is_acked) = *self.ids.entry((id.stream, number)).or_insert_with(|| {
                self.points[serial].ids[queue] += 1;
                (serial, false)
            });
            assert_eq!(known, serial, "the id {id} names two points");
            assert!(
                !is_acked || topic != Topic::Own,
                "point {serial} is sent again after its ack, in {id}"
            );
        }
        serials
    }

    pub fn stored(&mut self, queue: usize, partition: u32, serials: &[usize]) {
        self.tell(|| format!("broker {queue} stores {serials:?} in partition {partition}"));
        (serials, partition, self.clock.elapsed()).hash(&mut self.digest);
        for &serial in serials {
            self.arrivals += 1;
            self.points[serial].first_arrival[queue].get_or_insert(Arrival {
                partition,
                rank: self.arrivals,
                at: self.clock.elapsed(),
            });
        }
    }

    pub fn committed(&mut self, message: &Message) {
        let id = message.id;
        for number in id.first..id.first + id.count as u64 {
            assert!(
                self.committed.insert((id.stream, number)),
                "number {number} is committed twice, in {id}"
            );
        }
    }

    pub fn replayed(&mut self, serials: &[usize]) {
        self.tell(|| format!("{serials:?} are replayed"));
        for &serial in serials {
            // A failing disk may lose the note that a point was not delivered.
            let was_delivered = self.points[serial]
                .first_arrival
                .iter()
                .any(Option::is_some);
            assert!(
                was_delivered || self.excuses.unclean,
                "point {serial} is replayed, and was never delivered"
            );
            self.replayed.insert(serial);
        }
    }

    pub fn acked(&mut self, message: &Message) {
        let id = message.id;
        (id.stream, id.first, id.count).hash(&mut self.digest);
        let numbers = (id.stream, id.first)..(id.stream, id.first + id.count as u64);
        self.ids
            .range_mut(numbers)
            .for_each(|(_, (_, is_acked))| *is_acked = true);
    }

    /// What was acked since the cursors were last saved may go again.
    pub fn forget_acks(&mut self) {
        self.ids
            .values_mut()
            .for_each(|(_, is_acked)| *is_acked = false);
    }
}

/// The number after `"n":`.
pub fn serial_in(text: &[u8]) -> usize {
    let start = text
        .windows(4)
        .position(|it| it == b"\"n\":")
        .expect("a point without a number");
    let digits = text[start + 4..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |serial, digit| serial * 10 + usize::from(digit - b'0'))
}
