//! One partition's records: which go in the next flight, and what the reports on a flight mean.
//!
//! Only one flight is with librdkafka at a time. So when Kafka refuses a request for one record's
//! sake, the others go again from here, and nothing has overtaken them.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_engine::connection::Refusal;
use sdp_formats::message::BatchId;

use super::health::answer;
use super::limits::Limits;
use super::record::{Parcel, Record};
use super::stamps::Refused;

/// Requests that had to shrink try a larger size after this many flights.
const FLIGHTS_BEFORE_GROWTH: u32 = 100;
/// Kafka forgets an idle producer, and then takes its requests out of sequence.
const RECENT: Duration = Duration::from_secs(10);
/// Delivery takes a moment to replace a large flight, and a small one would waste a round trip.
const LONGEST_REFILL: Duration = Duration::from_millis(30);
const LARGE_FLIGHT_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Report {
    Acked,
    /// Kafka has named this record among several whose timestamps it refuses.
    Mistimed,
    Failed(Code),
}

pub(super) struct Partition {
    limits: Limits,
    /// The flight is at the front.
    records: VecDeque<Record>,
    /// One for each record of the flight.
    reports: Vec<Option<Report>>,
    unreported: usize,
    has_failure: bool,
    /// Lowered by refusals that name no record.
    request_bytes: usize,
    request_messages: usize,
    clean_flights: u32,
    /// When the last flight left or landed.
    moved_at: Instant,
    /// The next flight waits for this many records, but no later than this.
    refill: Option<(usize, Instant)>,
    /// A refused batch. Delivery will send it again in parts, and nothing may overtake those.
    awaited: Option<BatchId>,
    /// The answer to everything, until delivery resumes.
    failure: Option<String>,
}

impl Partition {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            records: VecDeque::new(),
            reports: Vec::new(),
            unreported: 0,
            has_failure: false,
            request_bytes: limits.request_bytes,
            request_messages: limits.request_messages,
            clean_flights: 0,
            moved_at: now,
            refill: None,
            awaited: None,
            failure: None,
        }
    }

    pub fn push(&mut self, parcel: Parcel) {
        let next = parcel.messages.first().map(|message| message.id);
        let start = |id: BatchId| (id.stream, id.first);
        self.awaited
            .take_if(|id| Some(start(*id)) == next.map(start));
        self.records.extend(Record::all_of(parcel));
        self.refuse_all_if_held();
    }

    /// Answers "try again" for all that is not in flight, and for the flight's failures as it
    /// lands. Returns whether there was any record.
    pub fn give_up(&mut self, code: Code) -> bool {
        let has_records = !self.records.is_empty();
        if has_records {
            self.fail(code);
            self.refuse_all_if_held();
        }
        has_records
    }

    pub fn resume(&mut self) {
        (self.failure, self.awaited) = (None, None);
    }

    /// When to ask for the next flight again, whatever else happens.
    pub fn refill_ends_at(&self) -> Option<Instant> {
        self.refill.map(|(_, at)| at)
    }

    /// The records to send now, if any. [`Self::launch`] must follow.
    pub fn next_flight(&mut self, now: Instant) -> &mut [Record] {
        (self.refill).take_if(|(count, until)| self.records.len() >= *count || now >= *until);
        if !self.reports.is_empty() || self.refill.is_some() {
            return &mut [];
        }
        // librdkafka would cut several requests at the full size only.
        let is_trusted = self.clean_flights > 0
            && now < self.moved_at + RECENT
            && self.request_bytes == self.limits.request_bytes
            && self.request_messages == self.limits.request_messages;
        let mut requests_left = if is_trusted { self.limits.requests } else { 1 };
        let (mut bytes, mut messages) = (0, 0);
        let fits = |record: &&Record| {
            let is_full =
                bytes + record.bytes() > self.request_bytes || messages == self.request_messages;
            if is_full && messages > 0 {
                (bytes, messages, requests_left) = (0, 0, requests_left - 1);
            }
            (bytes, messages) = (bytes + record.bytes(), messages + 1);
            requests_left > 0
        };
        let count = self.records.iter().take_while(fits).count();
        &mut self.records.make_contiguous()[..count]
    }

    /// The first `count` records are in flight.
    pub fn launch(&mut self, count: usize, now: Instant) {
        self.moved_at = now;
        self.reports.resize(count, None);
        self.unreported = count;
    }

    pub fn report(&mut self, index: usize, report: Report) {
        if let Some(place @ None) = self.reports.get_mut(index) {
            *place = Some(report);
            self.unreported -= 1;
            self.has_failure |= report != Report::Acked;
        }
    }

    /// Part of the flight has failed, and the rest must be taken back before it is retried.
    pub fn must_recall(&self) -> bool {
        self.has_failure && self.unreported > 0
    }

    /// Ends a flight whose reports are all in. Returns whether there was one.
    pub fn land(
        &mut self,
        refused: &mut Refused,
        is_compacted: bool,
        (now, now_ms): (Instant, i64),
    ) -> bool {
        if self.unreported > 0 || self.reports.is_empty() {
            return false;
        }
        let (count, mut bytes, mut failed) = (self.reports.len(), 0, Vec::new());
        let reports = self.reports.drain(..).flatten();
        for (record, report) in self.records.drain(..count).zip(reports) {
            bytes += record.bytes();
            match report {
                Report::Acked => record.answer(Ok(())),
                _ => failed.push((record, report)),
            }
        }
        let flight_time = now - self.moved_at;
        (self.has_failure, self.moved_at) = (false, now);
        if failed.is_empty() {
            let until = now + LONGEST_REFILL.min(flight_time / 4);
            self.refill = (bytes >= LARGE_FLIGHT_BYTES).then_some((count, until));
            self.grow();
        } else {
            self.clean_flights = 0;
            self.judge(failed, refused, is_compacted, now_ms);
        }
        true
    }

    fn grow(&mut self) {
        self.clean_flights = self.clean_flights.saturating_add(1);
        self.request_messages = (self.request_messages * 2).min(self.limits.request_messages);
        if self.clean_flights.is_multiple_of(FLIGHTS_BEFORE_GROWTH) {
            self.request_bytes = (self.request_bytes * 2).min(self.limits.request_bytes);
        }
    }

    /// Refuses the records that are certainly to blame, and puts the others back.
    fn judge(
        &mut self,
        failed: Vec<(Record, Report)>,
        refused: &mut Refused,
        is_compacted: bool,
        now_ms: i64,
    ) {
        const INNOCENT: Report = Report::Failed(Code::InvalidDifferentRecord);
        const RECALLED: Report = Report::Failed(Code::PurgeQueue);
        let suspects = || (failed.iter()).filter(|(_, it)| ![INNOCENT, RECALLED].contains(it));
        let count = suspects().count();
        let bytes: usize = suspects().map(|(record, _)| record.bytes()).sum();
        let are_named = count == 1 || failed.iter().any(|(_, report)| *report == INNOCENT);

        let mut again = Vec::new();
        for (mut record, report) in failed {
            let lacks_key = is_compacted && record.message.key.is_none();
            let refusal = match report {
                Report::Acked | INNOCENT | RECALLED => None,
                Report::Mistimed | Report::Failed(Code::InvalidRecord) if lacks_key => {
                    Some(Refusal::Rejected(
                        "Kafka rejects a record without a key, as the topic is compacted".into(),
                    ))
                }
                Report::Failed(code @ (Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) => {
                    self.request_bytes = match count {
                        1 => self.limits.request_bytes,
                        _ => (bytes.min(self.limits.request_bytes) / 2).max(1),
                    };
                    (count == 1).then(|| too_large(code))
                }
                Report::Failed(Code::InvalidRecord | Code::InvalidTimestamp) if !are_named => {
                    self.request_messages = (count.min(self.limits.request_messages) / 2).max(1);
                    None
                }
                Report::Failed(code @ Code::InvalidRecord) => Some(Refusal::Rejected(format!(
                    "Kafka rejects the record: {code}"
                ))),
                Report::Mistimed | Report::Failed(Code::InvalidTimestamp) => {
                    if !record.restamp(refused, now_ms) {
                        self.fail(Code::InvalidTimestamp);
                    }
                    None
                }
                Report::Failed(code) => {
                    self.fail(code);
                    None
                }
            };
            match refusal {
                Some(refusal) => {
                    if record.message.id.count > 1 {
                        self.awaited.get_or_insert(record.message.id);
                    }
                    record.answer(Err(refusal));
                }
                None => again.push(record),
            }
        }
        (again.into_iter().rev()).for_each(|record| self.records.push_front(record));
        self.refuse_all_if_held();
    }

    fn fail(&mut self, code: Code) {
        (self.failure).get_or_insert_with(|| answer(code));
    }

    fn refuse_all_if_held(&mut self) {
        let refusal = match (&self.failure, self.awaited) {
            (Some(cause), _) => Refusal::TryAgain(cause.clone()),
            (None, Some(_)) => Refusal::Resend,
            (None, None) => return,
        };
        for record in self.records.drain(self.reports.len()..) {
            record.answer(Err(refusal.clone()));
        }
    }
}

fn too_large(code: Code) -> Refusal {
    Refusal::TooLarge(format!(
        "Kafka finds the message too large; raise the topic's max.message.bytes and the \
         producer's message.max.bytes ({code})"
    ))
}
