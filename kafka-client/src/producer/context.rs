//! What librdkafka calls back, and the bodies that it is still reading.

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message as _};
use sdp_oauth::Grant;

use crate::wording::{RefusedRequest, SilentBroker};

/// Hears what happens to a producer, on the thread that serves its events.
pub trait Observer: Send + Sync + 'static {
    /// Comes before the reports on the records of that request.
    fn refused(&self, request: RefusedRequest);

    fn error(&self, code: Code, reason: &str);

    /// librdkafka's JSON, every `statistics.interval.ms` if that is set.
    fn statistics(&self, _json: &[u8]) {}

    /// The final outcome for the record that was sent with this `index`.
    fn report(&self, partition: u32, index: usize, outcome: Result<(), Code>);
}

/// The rdkafka crate drops this only after it has destroyed the client.
pub(super) struct Context<O> {
    pub observer: O,
    pub grant: Option<Grant>,
    pub loans: Mutex<Loans>,
    pub silent_broker: SilentBroker,
}

/// The records that librdkafka has taken and not reported on. It does not copy their bodies.
#[derive(Default)]
pub(super) struct Loans {
    slots: Vec<Option<Loan>>,
    free_slots: Vec<usize>,
}

pub(super) struct Loan {
    pub index: usize,
    pub _body: Option<Bytes>,
}

impl Loans {
    /// Returns the slot, which librdkafka gives back with its report.
    pub fn start(&mut self, loan: Loan) -> usize {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(loan);
        slot
    }

    pub fn end(&mut self, slot: usize) -> Option<Loan> {
        let loan = self.slots.get_mut(slot)?.take()?;
        self.free_slots.push(slot);
        Some(loan)
    }
}

impl<O: Observer> ClientContext for Context<O> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        self.silent_broker.note_log(facility, line);
        if let Some(request) = RefusedRequest::in_log(facility, line) {
            self.observer.refused(request);
        }
    }

    fn stats_raw(&self, json: &[u8]) {
        self.observer.statistics(json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = code_of(&error);
        if let (Code::Authentication, Some(grant)) = (code, &self.grant) {
            grant.report_refusal();
        }
        let reason = self.silent_broker.explain(code, reason);
        self.observer.error(code, &reason);
    }
}

impl<O: Observer> ProducerContext for Context<O> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: usize) {
        let (message, outcome) = match result {
            Ok(message) => (message, Ok(())),
            Err((error, message)) => (message, Err(code_of(error))),
        };
        let loan = self.loans.lock().end(slot);
        if let Some(loan) = loan {
            let partition = message.partition().cast_unsigned();
            self.observer.report(partition, loan.index, outcome);
        }
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
