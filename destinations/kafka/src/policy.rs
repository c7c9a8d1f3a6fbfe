//! Whether a topic is compacted. The crate's admin client would log in a second time to ask.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_kafka_client::login::Native;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Policy {
    Delete,
    Compact,
    /// The broker will not say.
    Hidden(Code),
    #[default]
    Unanswered,
}

impl Policy {
    /// What is known after another read. That a topic is not compacted holds only while the broker
    /// keeps saying so, as the topic may have been changed or made anew meanwhile.
    pub fn updated(self, read: Self) -> Self {
        match (self, read) {
            (Self::Compact, Self::Hidden(_) | Self::Unanswered)
            | (Self::Hidden(_), Self::Unanswered) => self,
            _ => read,
        }
    }

    /// `has_senders_keys` is true where single points go out under the keys that they came with.
    pub fn warning(self, has_senders_keys: bool) -> Option<String> {
        let cause = match self {
            _ if !has_senders_keys => return None,
            Self::Delete => return None,
            Self::Compact => {
                let warning = "the topic is compacted, so Kafka keeps only each key's last point; \
                               turn batching on, or set its cleanup.policy to delete";
                return Some(warning.into());
            }
            Self::Hidden(code) => code,
            Self::Unanswered => Code::OperationTimedOut,
        };
        Some(format!(
            "cannot read the topic's cleanup.policy: {cause}; if it is compacted, Kafka keeps only \
             each key's last point, so turn batching on, or give this user DescribeConfigs on it"
        ))
    }
}

/// Blocks for up to `patience`.
pub(super) fn read(client: &impl Native, topic: &str, broker: i32, patience: Duration) -> Policy {
    let topic = CString::new(topic).unwrap_or_default();
    let (client, patience_ms) = (client.native(), patience.as_millis() as i32);
    // SAFETY: each object is destroyed once, after its last use. The request copies its arguments.
    unsafe {
        let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        let mut resource = c::rd_kafka_ConfigResource_new(kind, topic.as_ptr());
        if resource.is_null() {
            return Policy::Hidden(Code::InvalidTopic);
        }
        let operation = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
        let options = c::rd_kafka_AdminOptions_new(client, operation);
        c::rd_kafka_AdminOptions_set_request_timeout(options, patience_ms, null_mut(), 0);
        if broker >= 0 {
            c::rd_kafka_AdminOptions_set_broker(options, broker, null_mut(), 0);
        }
        let queue = c::rd_kafka_queue_new(client);
        c::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_ConfigResource_destroy(resource);

        // The request's own timeout ends the wait.
        let event = c::rd_kafka_queue_poll(queue, 2 * patience_ms);
        let mut policy = Policy::Unanswered;
        if !event.is_null() {
            policy = policy_in(event);
            c::rd_kafka_event_destroy(event);
        }
        c::rd_kafka_queue_destroy(queue);
        policy
    }
}

/// # Safety
/// The event must be the live result of a DescribeConfigs request.
unsafe fn policy_in(event: *mut c::rd_kafka_event_t) -> Policy {
    // SAFETY: the event owns all that is read, and each array is read within its count.
    unsafe {
        match c::rd_kafka_event_error(event).into() {
            Code::NoError => {}
            Code::OperationTimedOut | Code::TimedOutQueue | Code::BrokerTransportFailure => {
                return Policy::Unanswered;
            }
            code => return Policy::Hidden(code),
        }
        let (result, mut count) = (c::rd_kafka_event_DescribeConfigs_result(event), 0);
        let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        if count == 0 {
            return Policy::Hidden(Code::NoEnt);
        }
        match c::rd_kafka_ConfigResource_error(*resources).into() {
            Code::NoError => {}
            // This broker has yet to hear of a new topic.
            Code::UnknownTopicOrPartition => return Policy::Unanswered,
            code => return Policy::Hidden(code),
        }
        let entries = c::rd_kafka_ConfigResource_configs(*resources, &mut count);
        for entry in (0..count).map(|at| *entries.add(at)) {
            let name = CStr::from_ptr(c::rd_kafka_ConfigEntry_name(entry));
            let value = c::rd_kafka_ConfigEntry_value(entry);
            if name == c"cleanup.policy" && !value.is_null() {
                return match CStr::from_ptr(value).to_string_lossy().contains("compact") {
                    true => Policy::Compact,
                    false => Policy::Delete,
                };
            }
        }
        Policy::Hidden(Code::NoEnt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_known_not_to_be_compacted_only_by_the_latest_answer() {
        let denied = Policy::Hidden(Code::TopicAuthorizationFailed);
        let all = [Policy::Delete, Policy::Compact, denied, Policy::Unanswered];
        for (known, read) in all
            .into_iter()
            .flat_map(|known| all.map(|read| (known, read)))
        {
            let is_known = known.updated(read) == Policy::Delete;
            assert_eq!(is_known, read == Policy::Delete, "{known:?}, then {read:?}");
        }
        assert_eq!(Policy::Compact.updated(denied), Policy::Compact);
    }
}
