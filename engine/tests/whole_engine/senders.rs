//! Those who send points: plainly, as over HTTP; as an idempotent Kafka producer; and as a source.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use sdp_engine::producers::{NumberedBatch, Producers, Session, Taken};
use sdp_engine::{Attempt, Engine, Pending, Refused, Route, Submit};
use sdp_formats::point::{Points, Sequence};
use sdp_formats::provenance::{Provenance, Read, SourceId};
use sdp_storage::wire;

use crate::disk::Fault;
use crate::host::SimulatedHost;
use crate::ledger::{Ledger, Mishaps, Point, SERIAL_HEADER};
use crate::plan::{Plan, SOURCE_TOPIC, ms, one_in, queue_of};
use crate::schema::{FORWARDERS_RULES, SOURCES_RULES};

pub const SOURCE: usize = 8;
pub const IDEMPOTENT: usize = 9;
const MAX_IN_FLIGHT: usize = 5;
/// More than any history writes.
const AMPLE_BYTES: usize = 1 << 30;

/// What one sender does. It outlives the engine's restarts.
#[derive(Clone, Default)]
pub struct Habits {
    pub id: usize,
    pub requests: u32,
    pub points_per_request: Range<usize>,
    pub keys: Range<u64>,
    /// Every other point has no key, unless it is in Avro, whose schema has the field.
    pub omits_keys: bool,
    pub pause_ms: Range<u64>,
    pub padding: usize,
    pub patience: Duration,
    pub sends_records: bool,
    /// One point in so many is unreadable, and one is rejected by the broker.
    pub bad_share: Option<u32>,
    pub awaits_broker: bool,
    /// It names one publisher, or else sends to all.
    pub queue: Option<usize>,
    /// The batches that a source or an idempotent producer will send again: their sequences and
    /// serial numbers.
    pub unanswered: VecDeque<(i32, Range<usize>)>,
    pub next_sequence: i32,
}

/// A sender during one run of the engine.
pub struct Sender {
    pub habits: Rc<RefCell<Habits>>,
    pub plan: Rc<RefCell<Plan>>,
    pub engine: Arc<Engine>,
    pub producers: Arc<Producers>,
    pub host: Arc<SimulatedHost>,
    pub ledger: Arc<Mutex<Ledger>>,
    pub rng: Rng,
}

impl Sender {
    pub async fn run(mut self) {
        let mut session = Session::default();
        loop {
            let habits = self.habits.borrow().clone();
            if habits.requests == 0 && habits.unanswered.is_empty() {
                return;
            }
            self.host
                .clock
                .sleep(ms(self.rng.u64(habits.pause_ms.clone())))
                .await;
            match habits.id {
                IDEMPOTENT => {
                    if one_in(&mut self.rng, 8) {
                        session = Session::default();
                    }
                    self.produce(&habits, &mut session).await;
                }
                SOURCE => self.pass_on(&habits).await,
                _ => {
                    if let Some(serials) = self.make(&habits) {
                        self.request(&habits, serials).await;
                    }
                }
            }
        }
    }

    /// Enters a new request's points in the ledger, if it has any left to send.
    fn make(&mut self, habits: &Habits) -> Option<Range<usize>> {
        let left = self.habits.borrow().requests.checked_sub(1)?;
        self.habits.borrow_mut().requests = left;
        let (plan, rng, mut ledger) = (self.plan.borrow(), &mut self.rng, self.ledger.lock());
        let (first, offered_at) = (ledger.points.len(), ledger.now());
        let is_from_source = habits.id == SOURCE;
        let rules = match plan.source {
            Some(source) if is_from_source && source.has_schema => Some(SOURCES_RULES),
            _ => plan.has_schema.then_some(FORWARDERS_RULES),
        };
        for serial in first..first + rng.usize(habits.points_per_request.clone()) {
            let (key, is_avro) = (
                rng.u64(habits.keys.clone()),
                plan.is_avro && habits.sends_records,
            );
            let mut is_bad = || habits.bad_share.is_some_and(|share| one_in(rng, share));
            let (is_poison, is_unreadable) = (is_bad(), is_bad() && habits.sends_records);
            let padding: String = (0..rng.usize(..=habits.padding))
                .map(|_| rng.alphanumeric())
                .collect();
            let has_key = is_avro || !habits.omits_keys || serial % 2 == 0;
            let json = match (is_avro, plan.is_swapped) {
                (true, true) => format!(r#"{{"n":{serial},"k":{key}}}"#),
                (true, false) => format!(r#"{{"k":{key},"n":{serial}}}"#),
                (false, _) if !has_key => format!(r#"{{"o":{key},"n":{serial},"p":"{padding}"}}"#),
                (false, _) => format!(r#"{{"k":{key},"n":{serial},"p":"{padding}"}}"#),
            };
            let mut raw = Vec::new();
            match is_avro {
                _ if is_unreadable => raw.extend(b"\xff\xff\xff"),
                true if plan.is_swapped => [serial as u64, key]
                    .iter()
                    .for_each(|it| wire::put_varint(&mut raw, it * 2)),
                true => [key, serial as u64]
                    .iter()
                    .for_each(|it| wire::put_varint(&mut raw, it * 2)),
                false => raw.extend(json.as_bytes()),
            }
            ledger.points.push(Point {
                sender: habits.id,
                key: has_key.then_some(key),
                json: json.into_bytes(),
                raw,
                is_from_source,
                is_pipelined: habits.id == IDEMPOTENT,
                is_unreadable,
                breaks_schema: rules.is_some_and(|it| is_unreadable || it.refuses(serial)),
                offered_at,
                is_poison,
                ..Point::default()
            });
        }
        Some(first..ledger.points.len())
    }

    fn points(&self, habits: &Habits, serials: Range<usize>) -> Points {
        let (mut points, ledger) = (Points::default(), self.ledger.lock());
        for (serial, point) in serials.clone().zip(&ledger.points[serials]) {
            let read = Read {
                source: SourceId::of(SOURCE_TOPIC),
                topic: SOURCE_TOPIC,
                offset: serial as u64,
                ..Read::default()
            };
            let provenance = Provenance {
                read: Some(read),
                ..Provenance::default()
            };
            points.set_provenance(point.is_from_source.then_some(&provenance));
            if habits.sends_records {
                let (key, serial) = (
                    point.key.map(|it| it.to_string()),
                    format!("\"n\":{serial}"),
                );
                let header = (SERIAL_HEADER, Some(serial.as_bytes()));
                points.push_record(
                    key.as_deref().map(str::as_bytes),
                    Some(&point.raw),
                    None,
                    [header].into_iter(),
                );
            } else {
                points.push_json(&point.raw);
            }
        }
        points
    }

    fn route(&self, habits: &Habits) -> Route {
        let plan = self.plan.borrow();
        let publisher = habits.queue.and_then(|queue| plan.publishers.get(queue));
        let named = self.engine.route(publisher.map(|it| it.name.as_str()));
        named.unwrap_or_else(|_| self.engine.route(None).unwrap())
    }

    fn acknowledge(&self, route: &Route, serials: Range<usize>) {
        if self.host.is_down() {
            return;
        }
        let mut ledger = self.ledger.lock();
        ledger.tell(|| {
            format!(
                "points {serials:?} are acknowledged for {:?}",
                Vec::from_iter(route.names())
            )
        });
        for queue in queues_of(route) {
            ledger.acknowledged(serials.clone(), queue);
        }
    }

    fn refused(&self, refused: &Refused) {
        let mut ledger = self.ledger.lock();
        ledger.tell(|| format!("refused: {refused}"));
        if matches!(refused, Refused::Full(_)) {
            ledger.count("requests refused for want of room");
            assert!(!ledger.is_calm, "refused with nothing wrong: {refused}");
        }
    }

    fn mishaps(&self) -> Mishaps {
        let (disk, mut mishaps) = (&self.host.disk, self.ledger.lock().mishaps);
        let is_failure = |it: &&Fault| matches!(it, Fault::Io | Fault::NoSpace);
        mishaps.disk_faults += disk.state().struck.iter().filter(is_failure).count() as u32;
        mishaps.is_disk_full = disk.free_bytes() < AMPLE_BYTES;
        mishaps
    }

    async fn submit(
        &self,
        habits: &Habits,
        route: &Route,
        serials: Range<usize>,
        attempt: Option<&Attempt>,
    ) -> Result<Pending, Refused> {
        let mishaps = self.mishaps();
        for queue in queues_of(route) {
            self.ledger.lock().offered(serials.clone(), queue, mishaps);
        }
        let points = self.points(habits, serials.clone());
        let options = Submit {
            patience: habits.patience,
            await_broker: habits.awaits_broker,
            can_wait: habits.id == SOURCE,
            shares_sync: !serials.start.is_multiple_of(4),
            origin: "simulation",
            attempt,
        };
        let pending = self.engine.submit(route, points, options).await;
        if matches!(pending, Err(Refused::Full(_) | Refused::Stopping)) {
            queues_of(route).for_each(|queue| self.ledger.lock().withdrawn(serials.clone(), queue));
        }
        pending
    }

    /// Returns whether the points were acknowledged.
    async fn request(&self, habits: &Habits, serials: Range<usize>) -> bool {
        let route = self.route(habits);
        let synced = async {
            self.submit(habits, &route, serials.clone(), None)
                .await?
                .synced()
                .await
        };
        let synced = match synced.await {
            Ok(synced) => synced,
            Err(refused) => return (self.refused(&refused), false).1,
        };
        self.acknowledge(&route, serials.clone());
        let host: &dyn sdp_engine::Host = &*self.host;
        if habits.awaits_broker && host.timeout(ms(3000), synced.acked()).await == Some(Ok(())) {
            let ledger = self.ledger.lock();
            let has_arrived =
                |it: &Point| queues_of(&route).all(|at| it.passages[at].first_arrival.is_some());
            assert!(
                ledger.points[serials].iter().all(has_arrived),
                "a false ack from the broker"
            );
        }
        !self.host.is_down()
    }

    /// A source reads the same offsets again until the queues have them.
    async fn pass_on(&mut self, habits: &Habits) {
        let again = habits
            .unanswered
            .front()
            .map(|(_, serials)| serials.clone());
        let Some(serials) = again.or_else(|| self.make(habits)) else {
            return;
        };
        self.habits.borrow_mut().unanswered = [(0, serials.clone())].into();
        match self.request(habits, serials).await {
            true => self.habits.borrow_mut().unanswered.clear(),
            false => self.host.clock.sleep(ms(500)).await,
        }
    }

    /// Sends all its unanswered batches in a row, and takes any ack for one of all before it.
    async fn produce(&mut self, habits: &Habits, session: &mut Session) {
        if one_in(&mut self.rng, 3) {
            self.regroup();
        }
        while self.habits.borrow().unanswered.len() < 3
            && let Some(serials) = self.make(habits)
        {
            let Habits {
                unanswered,
                next_sequence,
                ..
            } = &mut *self.habits.borrow_mut();
            unanswered.push_back((*next_sequence, serials.clone()));
            *next_sequence += serials.len() as i32;
        }
        let route = self.route(habits);
        let (batches, mut outcomes) = (self.habits.borrow().unanswered.clone(), Vec::new());
        for (first, serials) in &batches {
            let (sender, route) = (&*self, &route);
            let store = |attempt| async move {
                let pending = sender.submit(habits, route, serials.clone(), Some(&attempt));
                let pending = pending.await?;
                Ok(async {
                    pending
                        .synced()
                        .await
                        .map(|_| 0)
                        .map_err(|it| it.to_string())
                })
            };
            let points = self.points(habits, serials.clone());
            let batch = NumberedBatch::new("a", sequence(-1, *first, points.len()), Some(&points));
            outcomes.push(match session.take(&self.producers, batch, store).await {
                Ok(Taken::Stored(outcome, _) | Taken::Duplicate(outcome)) => Some(outcome),
                Ok(Taken::AwaitsRetry | Taken::Gap) => None,
                Err(refused) => (self.refused(&refused), None).1,
            });
            self.let_strangers_in().await;
            // The next batch then comes after this one's sync, and before anyone has read its outcome.
            if one_in(&mut self.rng, 2) {
                self.host.clock.sleep(ms(1)).await;
            }
        }
        let mut acked = 0;
        for (at, outcome) in outcomes.into_iter().enumerate() {
            if let Some(outcome) = outcome
                && outcome.await.is_ok()
                && !self.host.is_down()
            {
                acked = at + 1;
            }
        }
        let answered: Vec<_> = self.habits.borrow_mut().unanswered.drain(..acked).collect();
        answered
            .into_iter()
            .for_each(|(_, serials)| self.acknowledge(&route, serials));
        if acked == 0 {
            self.host.clock.sleep(ms(500)).await;
        }
    }

    /// Splits its first unanswered batch, or merges it with the next, as Sarama may before a retry.
    fn regroup(&mut self) {
        let unanswered = &mut self.habits.borrow_mut().unanswered;
        let Some((first, mut serials)) = unanswered.pop_front() else {
            return;
        };
        if serials.len() > 1 && unanswered.len() + 1 < MAX_IN_FLIGHT && self.rng.bool() {
            let kept = self.rng.usize(1..serials.len());
            unanswered.push_front((first + kept as i32, serials.start + kept..serials.end));
            serials.end = serials.start + kept;
        } else if let Some((_, next)) = unanswered.front().filter(|it| it.1.start == serials.end) {
            serials.end = next.end;
            unanswered.pop_front();
        }
        unanswered.push_front((first, serials));
    }

    /// New producers, each on a connection of its own, which crowd the others out of memory.
    async fn let_strangers_in(&mut self) {
        for _ in 0..self.rng.usize(..4) {
            let (id, store) = (self.producers.new_id(), |_| {
                ready(Ok::<_, ()>(ready(Ok(0))))
            });
            let batch = NumberedBatch::new("a", sequence(id, 0, 1), None);
            let _ = Session::default().take(&self.producers, batch, store).await;
        }
    }
}

fn sequence(producer_id: i64, first: i32, count: usize) -> Sequence {
    Sequence {
        producer_id,
        epoch: 0,
        first,
        count: count as i32,
    }
}

fn queues_of(route: &Route) -> impl Iterator<Item = usize> {
    route.names().map(queue_of)
}
