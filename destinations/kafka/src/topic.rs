//! Handing records to librdkafka. The crate's own call looks the topic up and copies the body for
//! each, which is a large part of what a single point costs.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};

use rdkafka::bindings::{self as c, rd_kafka_vtype_t as Part};
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_kafka_client::login::Native;

use super::client::Producer;
use super::record::Record;

pub(super) struct Topic<'a> {
    producer: &'a Producer,
    handle: NonNull<c::rd_kafka_topic_t>,
}

/// What goes with a record.
pub(super) struct Label<'a> {
    pub partition: u32,
    pub id: &'a str,
    pub key: Option<&'a [u8]>,
    pub timestamp_ms: i64,
    /// It comes back in the record's report.
    pub index: usize,
}

impl<'a> Topic<'a> {
    pub fn open(producer: &'a Producer, name: &str) -> Result<Self, Code> {
        let name = CString::new(name).map_err(|_| Code::InvalidTopic)?;
        // SAFETY: the producer is alive, and outlives the handle.
        let handle =
            unsafe { c::rd_kafka_topic_new(producer.native(), name.as_ptr(), ptr::null_mut()) };
        let handle = NonNull::new(handle).ok_or(Code::InvalidTopic)?;
        Ok(Self { producer, handle })
    }

    /// # Safety
    ///
    /// The record's body is only lent. It must last until its report, or as long as the producer.
    pub unsafe fn send(&self, record: &Record, label: &Label<'_>) -> Result<(), Code> {
        let (body, body_bytes) = raw(record.message.body.as_deref());
        let (key, key_bytes) = raw(label.key);
        // SAFETY: each part has the type that its tag calls for. The key and the headers' text are
        // copied, and the list of headers is librdkafka's once it has taken the record.
        unsafe {
            let headers = c::rd_kafka_headers_new(record.message.headers.len() + 1);
            record.for_each_header(label.id, |name, value| {
                let (value, value_bytes) = raw(value);
                let (name, name_bytes) = (name.as_ptr().cast(), name.len().cast_signed());
                c::rd_kafka_header_add(headers, name, name_bytes, value, value_bytes.cast_signed());
            });
            #[rustfmt::skip]
            let code = c::rd_kafka_producev(
                self.producer.native(),
                Part::RD_KAFKA_VTYPE_RKT, self.handle.as_ptr(),
                Part::RD_KAFKA_VTYPE_PARTITION, label.partition.cast_signed(),
                Part::RD_KAFKA_VTYPE_VALUE, body, body_bytes,
                Part::RD_KAFKA_VTYPE_KEY, key, key_bytes,
                Part::RD_KAFKA_VTYPE_TIMESTAMP, label.timestamp_ms,
                Part::RD_KAFKA_VTYPE_HEADERS, headers,
                Part::RD_KAFKA_VTYPE_OPAQUE, label.index as *mut c_void,
                Part::RD_KAFKA_VTYPE_END,
            );
            match Code::from(code) {
                Code::NoError => Ok(()),
                code => {
                    c::rd_kafka_headers_destroy(headers);
                    Err(code)
                }
            }
        }
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        // SAFETY: this gives up only our own reference.
        unsafe { c::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

fn raw(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |it| (it.as_ptr().cast(), it.len()))
}
