//! Reading a topic's configuration. The crate's admin client would log in a second time to ask.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Producer;
use super::context::Observer;

impl<O: Observer> Producer<O> {
    /// The topic's `cleanup.policy`, as this broker has it, or any broker if the id is negative.
    /// It blocks for up to `patience`, and fails with [`Code::NoEnt`] if the answer lacks it.
    pub fn cleanup_policy(
        &self,
        topic: &str,
        broker_id: i32,
        patience: Duration,
    ) -> Result<String, Code> {
        let topic = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
        let (client, patience_ms) = (self.native(), patience.as_millis() as i32);
        // SAFETY: each object is destroyed once, after its last use, and the request copies its
        // arguments. The queue is new, so its one event is the result of that request.
        unsafe {
            let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let mut resource = c::rd_kafka_ConfigResource_new(kind, topic.as_ptr());
            if resource.is_null() {
                return Err(Code::InvalidTopic);
            }
            let operation = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
            let options = c::rd_kafka_AdminOptions_new(client, operation);
            c::rd_kafka_AdminOptions_set_request_timeout(options, patience_ms, null_mut(), 0);
            if broker_id >= 0 {
                c::rd_kafka_AdminOptions_set_broker(options, broker_id, null_mut(), 0);
            }
            let queue = c::rd_kafka_queue_new(client);
            c::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
            c::rd_kafka_ConfigResource_destroy(resource);

            // The request's own timeout ends the wait.
            let event = c::rd_kafka_queue_poll(queue, 2 * patience_ms);
            let mut policy = Err(Code::OperationTimedOut);
            if !event.is_null() {
                policy = value_in(event, c"cleanup.policy");
                c::rd_kafka_event_destroy(event);
            }
            c::rd_kafka_queue_destroy(queue);
            policy
        }
    }
}

/// # Safety
///
/// The event must be the live result of a DescribeConfigs request.
unsafe fn value_in(event: *mut c::rd_kafka_event_t, wanted: &CStr) -> Result<String, Code> {
    let check = |code: Code| (code == Code::NoError).then_some(()).ok_or(code);
    // SAFETY: the event owns all that is read, and each array is read within its count.
    unsafe {
        check(c::rd_kafka_event_error(event).into())?;
        let (result, mut count) = (c::rd_kafka_event_DescribeConfigs_result(event), 0);
        let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        if count == 0 {
            return Err(Code::NoEnt);
        }
        check(c::rd_kafka_ConfigResource_error(*resources).into())?;
        let entries = c::rd_kafka_ConfigResource_configs(*resources, &mut count);
        for entry in (0..count).map(|at| *entries.add(at)) {
            let name = CStr::from_ptr(c::rd_kafka_ConfigEntry_name(entry));
            let value = c::rd_kafka_ConfigEntry_value(entry);
            if name == wanted && !value.is_null() {
                return Ok(CStr::from_ptr(value).to_string_lossy().into_owned());
            }
        }
        Err(Code::NoEnt)
    }
}
