//! What librdkafka tells only in the text of its log and of its errors.
//!
//! None of that text is a promise of librdkafka's, so `tests/wording.rs` makes it write each kind.

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::partition::Partition;

/// The error codes for a record batch whose bytes have changed also stand for faults of the
/// connection, so only these words tell.
const SIGNS_OF_DAMAGE: [&str; 2] = ["failed CRC32", "Unsupported Message(Set) MagicByte"];

/// A leader's error in answer to a produce request, which librdkafka may go on to retry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedRequest {
    pub partition: u32,
    pub cause: String,
}

impl RefusedRequest {
    /// Reads `… TOPIC [PARTITION]: MessageSet with … encountered error: Broker: CAUSE (actions …`.
    pub(crate) fn in_log(facility: &str, line: &str) -> Option<Self> {
        if facility != "MSGSET" {
            return None;
        }
        let (before, after) = line.split_once("]: MessageSet with ")?;
        let (_, cause) = after.split_once("encountered error: Broker: ")?;
        Some(Self {
            partition: before.rsplit('[').next()?.parse().ok()?,
            cause: cause.split(" (actions").next()?.to_owned(),
        })
    }

    /// One refusal puts the requests behind it out of sequence, so this one names no cause.
    pub fn is_out_of_sequence(&self) -> bool {
        self.cause.contains("out of order")
    }

    pub fn is_for_a_timestamp(&self) -> bool {
        self.cause == "Invalid timestamp"
    }
}

/// A consumer asked for an offset that the partition does not have, and has gone on elsewhere.
pub(crate) struct OffsetReset {
    pub partition: Partition,
    pub missing_offset: i64,
}

impl OffsetReset {
    /// Reads `… TOPIC [PARTITION]: offset reset (at offset OFFSET …`.
    pub fn in_log(facility: &str, line: &str) -> Option<Self> {
        if facility != "OFFSET" {
            return None;
        }
        let (before, after) = line.split_once("]: offset reset (at offset ")?;
        let (before, number) = before.rsplit_once(" [")?;
        Some(Self {
            partition: Partition::new(before.rsplit(' ').next()?, number.parse().ok()?),
            missing_offset: after.split(' ').next()?.parse().ok()?,
        })
    }
}

/// The broker that last left a connection's setup unanswered. That is a warning in the log and no
/// error, so the error that follows would say that all brokers are down, and not why.
#[derive(Default)]
pub(crate) struct SilentBroker(Mutex<Option<String>>);

impl SilentBroker {
    /// Reads `… HOST:PORT/ID: Connection setup timed out …`.
    pub fn note_log(&self, facility: &str, line: &str) {
        if facility == "FAIL"
            && let Some((before, _)) = line.split_once(": Connection setup timed out")
        {
            *self.0.lock() = before
                .rsplit(' ')
                .next()
                .and_then(address_in)
                .map(Into::into);
        }
    }

    /// An error's reason, with the silence that led to it.
    pub fn explain(&self, code: Code, reason: &str) -> String {
        // librdkafka counts its brokers while it adds them again, and may say that 0 of 2 are down.
        let reason = match code {
            Code::AllBrokersDown => "all brokers are down",
            _ => reason,
        };
        match self.0.lock().take_if(|_| code == Code::AllBrokersDown) {
            Some(address) => format!("{reason}, with no answer from {address} while connecting"),
            None => reason.to_owned(),
        }
    }
}

/// The `HOST:PORT` in an error's reason of the form `ssl://HOST:PORT/ID: what happened`.
pub fn broker_in(reason: &str) -> Option<&str> {
    address_in(reason.split_once(": ")?.0)
}

fn address_in(broker_name: &str) -> Option<&str> {
    let (address, _id) = broker_name.rsplit_once('/')?;
    address.rsplit('/').next()
}

pub(crate) fn is_damage(reason: &str) -> bool {
    SIGNS_OF_DAMAGE.iter().any(|sign| reason.contains(sign))
}

/// The first offset of the damaged record batch that an error's reason tells of.
pub fn damaged_offset_in(reason: &str) -> Option<i64> {
    let (_, after) = reason.split_once("at offset ")?;
    after.split(' ').next()?.parse().ok()
}

/// librdkafka ends a reason with its own timings and state, which tell an operator nothing.
pub(crate) fn without_timings(reason: &str) -> &str {
    (reason.rsplit_once(" (after ")).map_or(reason, |(reason, _)| reason)
}
