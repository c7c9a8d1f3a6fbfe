//! What a queue has taken in since the start, by which its disk and its destination are sized.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::avro::Decoders;
use sdp_formats::batching::append_json;
use sdp_storage::{Record, Records};
use serde::{Deserialize, Serialize};

/// A longer silence counts as this long. It spans SDP's pause between two polls, and keeps a
/// standby's idle weeks from watering down the rate that it has once it takes over.
const LONGEST_COUNTED_SILENCE: Duration = Duration::from_secs(15 * 60);
/// The sums are halved whenever they span this long, so that they follow a site that grows.
const LONGEST_SPAN: Duration = Duration::from_secs(48 * 3600);
/// Later points may compress less well, and a cover that is too long does more harm than one too short.
const GROWTH_IN_AN_OUTAGE: f64 = 1.1;
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
const SAMPLE_BYTES: usize = 8 << 10;

/// Averages over the traffic since the first point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intake {
    pub measured_seconds: f64,
    pub points_per_second: f64,
    /// In the log, so after compression.
    pub stored_bytes_per_point: f64,
    /// The points of one sync are compressed together.
    pub points_per_sync: f64,
    /// As it came, with its key and headers. That is what it leaves as with batching off.
    pub record_bytes_per_point: f64,
    /// As it stands in a batch. `None` if no record could be read as a point.
    pub json_bytes_per_point: Option<f64>,
    /// In a compressed batch. `None` until one has been delivered.
    pub gzip_bytes_per_point: Option<f64>,
}

impl Intake {
    /// How fast the queue is expected to grow while nothing is delivered.
    pub fn outage_bytes_per_second(&self) -> f64 {
        self.points_per_second * self.stored_bytes_per_point * GROWTH_IN_AN_OUTAGE
    }
}

#[derive(Default)]
pub(crate) struct IntakeMeter(Mutex<Sums>);

#[derive(Default)]
struct Sums {
    /// From the first sync to the last.
    span: Duration,
    last_sync_at: Option<Instant>,
    last_sample_at: Option<Instant>,
    syncs: f64,
    stored: Sizes,
    /// They became dead letters as they came, and would be queued but for a fault that gets fixed.
    dead_points: f64,
    as_records: Sizes,
    as_json: Sizes,
    as_gzip: Sizes,
}

#[derive(Clone, Copy, Default)]
struct Sizes {
    points: f64,
    bytes: f64,
}

impl Sizes {
    fn add(&mut self, points: f64, bytes: f64) {
        self.points += points;
        self.bytes += bytes;
    }

    fn halve(&mut self) {
        self.add(-self.points / 2.0, -self.bytes / 2.0);
    }

    fn mean(self) -> Option<f64> {
        (self.points > 0.0).then(|| self.bytes / self.points)
    }
}

impl Sums {
    fn span_until(&self, now: Instant) -> Duration {
        let silence = (self.last_sync_at).map_or(Duration::ZERO, |at| now.duration_since(at));
        self.span + silence.min(LONGEST_COUNTED_SILENCE)
    }

    fn extend_to(&mut self, now: Instant) {
        (self.span, self.last_sync_at) = (self.span_until(now), Some(now));
    }
}

impl IntakeMeter {
    pub fn count_dead_letters(&self, points: usize, now: Instant) {
        let sums = &mut *self.0.lock();
        sums.extend_to(now);
        sums.dead_points += points as f64;
    }

    pub fn count_sync(&self, points: u64, stored_bytes: u64, now: Instant) {
        if points == 0 {
            return;
        }
        let sums = &mut *self.0.lock();
        sums.extend_to(now);
        sums.syncs += 1.0;
        sums.stored.add(points as f64, stored_bytes as f64);
        if sums.span >= LONGEST_SPAN {
            (sums.span, sums.syncs) = (sums.span / 2, sums.syncs / 2.0);
            sums.dead_points /= 2.0;
            for sizes in [
                &mut sums.stored,
                &mut sums.as_records,
                &mut sums.as_json,
                &mut sums.as_gzip,
            ] {
                sizes.halve();
            }
        }
    }

    /// How many bytes of the next request's records [`Self::count_sample`] wants.
    pub fn wanted_bytes(&self, now: Instant) -> usize {
        match self.0.lock().last_sample_at {
            Some(at) if now < at + SAMPLE_PERIOD => 0,
            _ => SAMPLE_BYTES,
        }
    }

    /// `records` are as the log has them.
    pub fn count_sample(&self, records: &Records, avro: &Decoders, now: Instant) {
        let mut json = Vec::new();
        let sizes_of = |record: Record<'_>| {
            json.clear();
            let is_a_point = append_json(record, avro, &mut json).is_ok();
            (record.size(), is_a_point.then_some(json.len()))
        };
        let sizes = Vec::from_iter(records.iter().map(sizes_of));
        let sums = &mut *self.0.lock();
        for (record_bytes, json_bytes) in sizes {
            sums.last_sample_at = Some(now);
            sums.as_records.add(1.0, record_bytes as f64);
            if let Some(bytes) = json_bytes {
                sums.as_json.add(1.0, bytes as f64);
            }
        }
    }

    /// Each acked message's points and bytes.
    pub fn count_compressed(&self, messages: &[(usize, usize)]) {
        let sums = &mut *self.0.lock();
        for &(points, bytes) in messages {
            sums.as_gzip.add(points as f64, bytes as f64);
        }
    }

    /// For new settings that let other points in.
    pub fn begin_again(&self) {
        *self.0.lock() = Sums::default();
    }

    /// `None` until a point has been stored.
    pub fn averages(&self, now: Instant) -> Option<Intake> {
        let sums = self.0.lock();
        let seconds = sums.span_until(now).as_secs_f64();
        Some(Intake {
            stored_bytes_per_point: sums.stored.mean()?,
            measured_seconds: seconds,
            points_per_second: (sums.stored.points + sums.dead_points) / seconds.max(1.0),
            points_per_sync: sums.stored.points / sums.syncs,
            record_bytes_per_point: sums.as_records.mean()?,
            json_bytes_per_point: sums.as_json.mean(),
            gzip_bytes_per_point: sums.as_gzip.mean(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sdp_formats::point::Points;

    const MINUTE: u64 = 60;
    const DAY: u64 = 86_400;

    struct Site {
        meter: IntakeMeter,
        began: Instant,
    }

    impl Site {
        fn new() -> Self {
            let (meter, began) = (IntakeMeter::default(), Instant::now());
            let (mut points, mut records) = (Points::default(), Records::default());
            points.push_json(br#"{"value":1}"#);
            points.records().for_each(|it| records.push(it));
            meter.count_sample(&records, &Decoders::default(), began);
            Self { meter, began }
        }

        /// One sync of `points` at each of these seconds, at 50 bytes a point.
        fn send(&self, seconds: impl Iterator<Item = u64>, points: u64) {
            for second in seconds {
                let now = self.began + Duration::from_secs(second);
                self.meter.count_sync(points, 50 * points, now);
            }
        }

        fn at(&self, second: u64) -> Option<Intake> {
            (self.meter).averages(self.began + Duration::from_secs(second))
        }

        fn rate_at(&self, second: u64) -> f64 {
            self.at(second).unwrap().points_per_second
        }
    }

    #[test]
    fn the_pauses_between_polls_count() {
        let site = Site::new();
        let polls = (0..3600).filter(|second| second % (5 * MINUTE) < 30);
        site.send(polls, 10_000);
        let intake = site.at(3600).unwrap();
        assert_eq!(intake.points_per_second, 1000.0);
        assert_eq!(intake.stored_bytes_per_point, 50.0);
        assert_eq!(intake.points_per_sync, 10_000.0);
        assert_eq!(intake.json_bytes_per_point, Some(11.0));
    }

    #[test]
    fn the_weeks_that_a_standby_waits_do_not_count() {
        let site = Site::new();
        assert_eq!(site.at(30 * DAY), None);
        site.send(30 * DAY..31 * DAY, 1000);
        assert_eq!(site.rate_at(31 * DAY), 1000.0);

        let as_a_standby_again = site.rate_at(60 * DAY);
        assert!((985.0..1000.0).contains(&as_a_standby_again));
        site.send(60 * DAY..60 * DAY + MINUTE, 1000);
        assert!((985.0..1000.0).contains(&site.rate_at(60 * DAY + MINUTE)));
    }

    #[test]
    fn the_rate_follows_a_site_that_grows_after_months() {
        let site = Site::new();
        site.send((0..200 * DAY).step_by(60), 60_000);
        site.send((200 * DAY..204 * DAY).step_by(60), 120_000);
        assert!((1900.0..2001.0).contains(&site.rate_at(204 * DAY)));
    }
}
