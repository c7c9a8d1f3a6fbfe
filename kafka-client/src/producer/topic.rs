//! Handing records to librdkafka. The crate's own call looks the topic up and copies the body for
//! each, which is a large part of what a single point costs.

use std::ffi::{CString, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use bytes::Bytes;
use rdkafka::bindings::{self as c, rd_kafka_vtype_t as Part};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::client::Producer;
use super::context::{Loan, Observer};

pub struct Topic<'a, O: Observer> {
    producer: &'a Producer<O>,
    handle: NonNull<c::rd_kafka_topic_t>,
}

pub struct Record<'a> {
    pub partition: u32,
    pub key: Option<&'a [u8]>,
    /// It is not copied. The producer holds it until the record's report.
    pub body: Option<Bytes>,
    pub headers: Headers,
    pub timestamp_ms: i64,
    /// It comes back in the record's report.
    pub index: usize,
}

/// A record's headers, in librdkafka's memory.
pub struct Headers(*mut c::rd_kafka_headers_t);

impl<'a, O: Observer> Topic<'a, O> {
    pub fn open(producer: &'a Producer<O>, name: &str) -> Result<Self, Code> {
        let name = CString::new(name).map_err(|_| Code::InvalidTopic)?;
        // SAFETY: the producer is alive, and outlives the handle.
        let handle =
            unsafe { c::rd_kafka_topic_new(producer.native(), name.as_ptr(), ptr::null_mut()) };
        let handle = NonNull::new(handle).ok_or(Code::InvalidTopic)?;
        Ok(Self { producer, handle })
    }

    /// A record that it takes gets one report, and one that it refuses gets none.
    pub fn send(&self, record: Record<'_>) -> Result<(), Code> {
        let (body, body_bytes) = raw(record.body.as_deref());
        let (key, key_bytes) = raw(record.key);
        let loans = &self.producer.client.context().loans;
        let slot = loans.lock().start(Loan {
            index: record.index,
            _body: record.body,
        });
        // librdkafka owns them once it has taken the record.
        let headers = ManuallyDrop::new(record.headers);
        // SAFETY: each part has the type that its tag calls for, and the key is copied. The loan
        // keeps the body in place until the record's report, or until the client is destroyed.
        #[rustfmt::skip]
        let code = unsafe {
            c::rd_kafka_producev(
                self.producer.native(),
                Part::RD_KAFKA_VTYPE_RKT, self.handle.as_ptr(),
                Part::RD_KAFKA_VTYPE_PARTITION, record.partition.cast_signed(),
                Part::RD_KAFKA_VTYPE_VALUE, body, body_bytes,
                Part::RD_KAFKA_VTYPE_KEY, key, key_bytes,
                Part::RD_KAFKA_VTYPE_TIMESTAMP, record.timestamp_ms,
                Part::RD_KAFKA_VTYPE_HEADERS, headers.0,
                Part::RD_KAFKA_VTYPE_OPAQUE, slot as *mut c_void,
                Part::RD_KAFKA_VTYPE_END,
            )
        };
        match Code::from(code) {
            Code::NoError => Ok(()),
            code => {
                drop(ManuallyDrop::into_inner(headers));
                loans.lock().end(slot);
                Err(code)
            }
        }
    }
}

impl<O: Observer> Drop for Topic<'_, O> {
    fn drop(&mut self) {
        // SAFETY: this gives up only our own reference.
        unsafe { c::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

impl Headers {
    pub fn with_capacity(count: usize) -> Self {
        // SAFETY: it only allocates, and aborts if it cannot.
        Self(unsafe { c::rd_kafka_headers_new(count) })
    }

    pub fn add(&mut self, name: &str, value: Option<&[u8]>) {
        let (value, value_bytes) = raw(value);
        let (name, name_bytes) = (name.as_ptr().cast(), name.len().cast_signed());
        // SAFETY: the list is ours, and it copies the name and the value, within their lengths.
        unsafe {
            c::rd_kafka_header_add(self.0, name, name_bytes, value, value_bytes.cast_signed());
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        // SAFETY: the list is ours, since one that librdkafka has taken is not dropped.
        unsafe { c::rd_kafka_headers_destroy(self.0) }
    }
}

fn raw(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |it| (it.as_ptr().cast(), it.len()))
}
