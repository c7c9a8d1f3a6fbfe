//! Waiting for a producer's reports and errors, without a timer.

use std::ffi::c_void;
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::bindings as c;

use super::client::Producer;
use super::context::Observer;

/// librdkafka's queue of reports and errors. Whenever it stops being empty, it unparks the thread
/// that made this.
pub struct Events<'a, O: Observer> {
    producer: &'a Producer<O>,
    queue: *mut c::rd_kafka_queue_t,
    /// Leaked from a box, and owned by this.
    thread: *mut Thread,
}

impl<'a, O: Observer> Events<'a, O> {
    pub fn of(producer: &'a Producer<O>) -> Self {
        unsafe extern "C" fn unpark(_: *mut c::rd_kafka_t, thread: *mut c_void) {
            // SAFETY: the thread's handle is freed only once the callback is withdrawn.
            let thread = unsafe { &*thread.cast::<Thread>() };
            thread.unpark();
        }
        let thread = Box::into_raw(Box::new(thread::current()));
        // SAFETY: the producer outlives the queue's handle, and `drop` withdraws the callback.
        let queue = unsafe {
            let queue = c::rd_kafka_queue_get_main(producer.native());
            c::rd_kafka_queue_cb_event_enable(queue, Some(unpark), thread.cast());
            queue
        };
        Self {
            producer,
            queue,
            thread,
        }
    }

    /// Hands the observer all that waits. It does not block.
    pub fn serve(&self) {
        while self.has_any() {
            self.producer.client.poll(Duration::ZERO);
        }
    }

    fn has_any(&self) -> bool {
        // SAFETY: the queue's handle is alive.
        unsafe { c::rd_kafka_queue_length(self.queue) > 0 }
    }
}

impl<O: Observer> Drop for Events<'_, O> {
    fn drop(&mut self) {
        // SAFETY: the callback runs under the queue's lock, so it has ended once it is withdrawn,
        // and nothing else points to the thread's handle.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue, None, std::ptr::null_mut());
            c::rd_kafka_queue_destroy(self.queue);
            drop(Box::from_raw(self.thread));
        }
    }
}
