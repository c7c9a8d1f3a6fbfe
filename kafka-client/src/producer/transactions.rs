//! The calls for transactions. The crate's own commit serves the producer's events, which belong
//! to another thread, and it takes the group of an offset only from a consumer.
//!
//! A call that takes `patience` blocks for up to that long. One that has run out of time may yet
//! succeed, and only the same call again tells.

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as c};

use super::client::Producer;
use super::context::Observer;

#[derive(Debug)]
pub struct TransactionError {
    pub code: Code,
    pub text: String,
    pub is_retriable: bool,
}

/// What a group has committed for partition 0 of a topic.
pub struct GroupOffset<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub offset: i64,
    pub metadata: &'a str,
}

impl<O: Observer> Producer<O> {
    /// Fences the earlier producers of its transactional id.
    pub fn init_transactions(&self, patience: Duration) -> Result<(), TransactionError> {
        // SAFETY: the producer is alive, and the error is ours.
        unsafe { outcome(c::rd_kafka_init_transactions(self.native(), ms(patience))) }
    }

    /// The broker hears of it only with its first message.
    pub fn begin_transaction(&self) -> Result<(), TransactionError> {
        // SAFETY: the producer is alive, and the error is ours.
        unsafe { outcome(c::rd_kafka_begin_transaction(self.native())) }
    }

    pub fn commit_transaction(&self, patience: Duration) -> Result<(), TransactionError> {
        // SAFETY: the producer is alive, and the error is ours.
        unsafe { outcome(c::rd_kafka_commit_transaction(self.native(), ms(patience))) }
    }

    pub fn abort_transaction(&self, patience: Duration) -> Result<(), TransactionError> {
        // SAFETY: the producer is alive, and the error is ours.
        unsafe { outcome(c::rd_kafka_abort_transaction(self.native(), ms(patience))) }
    }

    /// Makes the offset part of the open transaction.
    pub fn send_offset(
        &self,
        offset: &GroupOffset<'_>,
        patience: Duration,
    ) -> Result<(), TransactionError> {
        let group = CString::new(offset.group).unwrap_or_default();
        let mut list = TopicPartitionList::new();
        let mut place = list.add_partition(offset.topic, 0);
        place.set_metadata(offset.metadata);
        // It refuses only a negative one.
        let _ = place.set_offset(Offset::Offset(offset.offset.max(0)));
        // SAFETY: all outlive the call, which copies them. The group and the error are ours.
        unsafe {
            let group = c::rd_kafka_consumer_group_metadata_new(group.as_ptr());
            let (client, list) = (self.native(), list.ptr());
            let error = c::rd_kafka_send_offsets_to_transaction(client, list, group, ms(patience));
            c::rd_kafka_consumer_group_metadata_destroy(group);
            outcome(error)
        }
    }
}

fn ms(patience: Duration) -> i32 {
    patience.as_millis().try_into().unwrap_or(i32::MAX)
}

/// # Safety
///
/// `error` must be null, or alive and the caller's to destroy.
unsafe fn outcome(error: *mut c::rd_kafka_error_t) -> Result<(), TransactionError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is destroyed once, after its text is copied.
    unsafe {
        let text = CStr::from_ptr(c::rd_kafka_error_string(error));
        let failure = TransactionError {
            code: c::rd_kafka_error_code(error).into(),
            text: text.to_string_lossy().into_owned(),
            is_retriable: c::rd_kafka_error_is_retriable(error) != 0,
        };
        c::rd_kafka_error_destroy(error);
        Err(failure)
    }
}
