//! How current a topic is after an outage, on a link that is little wider than the input.
//!
//! Three forwarders run at the same time, each with a link and a topic of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use sdp_harness::{Broker, Config, Forwarder, Http, Kafka, Link, points, wait_until};

use crate::bench::Bench;
use crate::measure::{MIB, rounded, table};
use crate::sink::TOPIC;
use crate::workload::numbers_after;

const POINTS_PER_SECOND: u64 = 1000;
const REQUEST_POINTS: u64 = 100;
/// The link's width, as a multiple of what live delivery puts on the wire.
const HEADROOM: f64 = 1.5;
const ROUND_TRIP: Duration = Duration::from_millis(20);
/// How long live delivery is watched to learn what it puts on the wire.
const CALIBRATION_SECONDS: u64 = 10;
/// The outage's points are loaded in bulk, and then wait this long, so that they count as a backlog.
const AGEING: Duration = Duration::from_secs(15);
/// Delays count from this long after the link returns.
const SETTLING: Duration = Duration::from_secs(15);
/// The backlog has drained once no point is missing that was due longer ago than this.
const CURRENT: Duration = Duration::from_secs(3);
const SECONDS_BETWEEN_KILLS: Range<u64> = 5..40;

pub fn run(bench: &Bench) {
    let outage = bench.outage_seconds;
    let runs = [
        ("in-order", false),
        ("fresh-first", false),
        ("fresh-first", true),
    ];
    let outcomes = thread::scope(|scope| {
        let runs =
            runs.map(|(backlog, kills)| scope.spawn(move || recover(backlog, kills, outage)));
        runs.map(|run| run.join().unwrap())
    });
    table(
        &format!(
            "After an outage of {outage} s, at {POINTS_PER_SECOND} points/s on a link of {HEADROOM} times that"
        ),
        "`backlog` | SIGKILLs | Link, kB/s | Delay of new points, median and p99, s | Drained in, s \
         | Beside in-order | Peak MiB on disk | Points | Lost | Duplicates",
    );
    for ((backlog, _), it) in runs.iter().zip(&outcomes) {
        println!(
            "| `{backlog}` | {} | {} | {:.2}, {:.2} | {:.0} | {:.2} | {:.0} | {} | {} | {} |",
            it.kills,
            it.link_bytes_per_second / 1000,
            it.delay(0.5).as_secs_f64(),
            it.delay(0.99).as_secs_f64(),
            it.drained_in.as_secs_f64(),
            it.drained_in.div_duration_f64(outcomes[0].drained_in),
            it.peak_disk_bytes as f64 / MIB,
            rounded(it.points as f64),
            it.lost,
            it.duplicates,
        );
    }
    assert!(outcomes.iter().all(|it| it.lost == 0), "points were lost");
}

#[derive(Default)]
struct Outcome {
    link_bytes_per_second: u64,
    kills: u64,
    /// From when a new point was due to be sent until a consumer had it, in ascending order.
    delays: Vec<Duration>,
    drained_in: Duration,
    peak_disk_bytes: u64,
    points: u64,
    lost: usize,
    duplicates: u64,
}

impl Outcome {
    fn delay(&self, quantile: f64) -> Duration {
        let at = (self.delays.len() as f64 * quantile) as usize;
        *(self.delays.get(at)).expect("the outage is too short to measure a delay after it")
    }
}

/// When each of the live points is due to be sent.
#[derive(Clone, Copy)]
struct Schedule {
    first_serial: u64,
    began: Instant,
}

impl Schedule {
    fn from_now(first_serial: u64) -> Self {
        let began = Instant::now();
        Self {
            first_serial,
            began,
        }
    }

    /// The points of a request are due together, and those before the first were due at the start.
    fn due_at(self, serial: u64) -> Instant {
        let earlier = serial.saturating_sub(self.first_serial) / REQUEST_POINTS * REQUEST_POINTS;
        self.began + Duration::from_millis(earlier * 1000 / POINTS_PER_SECOND)
    }

    /// Sends each request until it is accepted, and goes on while `wants` its first serial number.
    /// Returns the serial number after the last.
    fn send(self, http: Http, wants: impl Fn(u64) -> bool) -> u64 {
        let mut next = self.first_serial;
        while wants(next) {
            thread::sleep(self.due_at(next).saturating_duration_since(Instant::now()));
            let body = points(next..next + REQUEST_POINTS).join("\n");
            wait_until("a request to be accepted", || {
                (http.try_post("", body.clone())).is_ok_and(|answer| answer.status == 200)
            });
            next += REQUEST_POINTS;
        }
        next
    }
}

/// What a consumer of the topic has seen.
#[derive(Default)]
struct Arrivals {
    /// When each point first came, by its serial number.
    times: Mutex<Vec<Option<Instant>>>,
    duplicates: AtomicU64,
}

impl Arrivals {
    fn consume(&self, consumer: &BaseConsumer, is_wanted: impl Fn() -> bool) {
        while is_wanted() {
            let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) else {
                continue;
            };
            let (now, mut times) = (Instant::now(), self.times.lock());
            for serial in numbers_after(b"\"indicatorId\":", message.payload().unwrap()) {
                let length = times.len().max(serial as usize + 1);
                times.resize(length, None);
                match &mut times[serial as usize] {
                    Some(_) => _ = self.duplicates.fetch_add(1, SeqCst),
                    first => *first = Some(now),
                }
            }
        }
    }

    /// The lowest serial number that has not come. All before `from` are known to have.
    fn first_missing(&self, from: u64) -> u64 {
        let times = self.times.lock();
        let later = times.iter().skip(from as usize);
        from + later.take_while(|time| time.is_some()).count() as u64
    }
}

/// Stops the threads that watch it when it is dropped, as it also is by a failure.
struct Running<'a>(&'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

fn consumer_of(kafka: &Kafka, topic: &str) -> BaseConsumer {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", kafka.address().to_string())
        .set("group.id", "never-joined")
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    let mut start = TopicPartitionList::new();
    (start.add_partition_offset(topic, 0, Offset::Beginning)).unwrap();
    consumer.assign(&start).unwrap();
    consumer
}

/// Narrows the link to fit live delivery. Returns its width, and how many points that took.
fn calibrate(kafka: &mut Kafka, forwarder: &Forwarder) -> (u64, u64) {
    // The first request also pays for the login.
    forwarder.send(&points(0..REQUEST_POINTS));
    forwarder.wait_drained(TOPIC);
    let before = kafka.proxy().bytes_from_clients();
    let end = REQUEST_POINTS + CALIBRATION_SECONDS * POINTS_PER_SECOND;
    Schedule::from_now(REQUEST_POINTS).send(forwarder.http(), |next| next < end);
    forwarder.wait_drained(TOPIC);
    let live = (kafka.proxy().bytes_from_clients() - before) / CALIBRATION_SECONDS;
    let bytes_per_second = (live as f64 * HEADROOM) as u64;
    kafka.proxy().set_link(Link {
        round_trip: ROUND_TRIP,
        bytes_per_second: Some(bytes_per_second),
    });
    (bytes_per_second, end)
}

/// Takes one forwarder through the outage and the drain after it.
fn recover(backlog: &str, has_kills: bool, outage_seconds: u64) -> Outcome {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = (Config::new().sdp("enable-batching: true"))
        .publish_to(TOPIC, &kafka, &topic)
        .publisher(TOPIC, &format!("backlog: {backlog}"));
    let mut forwarder = Forwarder::run(&config);
    let (link_bytes_per_second, first_queued) = calibrate(&mut kafka, &forwarder);

    kafka.stop();
    let first_new = first_queued + outage_seconds * POINTS_PER_SECOND;
    for first in (first_queued..first_new).step_by(POINTS_PER_SECOND as usize) {
        forwarder.send(&points(first..first + POINTS_PER_SECOND));
    }
    thread::sleep(AGEING);
    let (consumer, arrivals) = (consumer_of(&kafka, &topic), Arrivals::default());
    kafka.start();

    let (schedule, http) = (Schedule::from_now(first_new), forwarder.http());
    let (is_sending, is_consuming) = (AtomicBool::new(true), AtomicBool::new(true));
    let mut outcome = thread::scope(|scope| {
        let (sending, _consuming) = (Running(&is_sending), Running(&is_consuming));
        scope.spawn(|| arrivals.consume(&consumer, || is_consuming.load(SeqCst)));
        let sender = scope.spawn(|| schedule.send(http, |_| is_sending.load(SeqCst)));
        let patience = Duration::from_secs(5 * outage_seconds + 120);
        let outcome = watch_drain(&mut forwarder, has_kills, &arrivals, schedule, patience);
        drop(sending);
        let points = sender.join().unwrap();
        forwarder.wait_drained(TOPIC);
        // The consumer is moments behind the last ack.
        thread::sleep(CURRENT);
        Outcome { points, ..outcome }
    });

    let times = arrivals.times.into_inner();
    outcome.link_bytes_per_second = link_bytes_per_second;
    outcome.lost = outcome.points as usize - times.iter().flatten().count();
    outcome.duplicates = arrivals.duplicates.into_inner();
    let delay = |(serial, arrived_at): (u64, Option<Instant>)| {
        let due_at = schedule.due_at(serial);
        (due_at >= schedule.began + SETTLING).then_some(arrived_at? - due_at)
    };
    outcome.delays = (0..).zip(times).filter_map(delay).collect();
    outcome.delays.sort_unstable();
    outcome
}

/// Returns once the topic is current and lacks no older point.
fn watch_drain(
    forwarder: &mut Forwarder,
    has_kills: bool,
    arrivals: &Arrivals,
    schedule: Schedule,
    patience: Duration,
) -> Outcome {
    let (mut outcome, mut missing) = (Outcome::default(), 0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut next_kill = || Instant::now() + Duration::from_secs(rng.u64(SECONDS_BETWEEN_KILLS));
    let mut kill_at = next_kill();
    while missing <= schedule.first_serial || schedule.due_at(missing).elapsed() > CURRENT {
        assert!(
            schedule.began.elapsed() < patience,
            "point {missing} has not arrived: {:?}",
            forwarder.status(TOPIC)
        );
        if has_kills && Instant::now() >= kill_at {
            forwarder.kill();
            forwarder.start();
            (outcome.kills, kill_at) = (outcome.kills + 1, next_kill());
        }
        thread::sleep(Duration::from_millis(250));
        outcome.peak_disk_bytes = outcome.peak_disk_bytes.max(forwarder.disk_usage_bytes());
        missing = arrivals.first_missing(missing);
    }
    outcome.drained_in = schedule.began.elapsed();
    outcome
}
