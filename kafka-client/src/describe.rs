//! What a broker says of a topic.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::slice;
use std::time::{Duration, Instant};

use rdkafka::bindings::*;

use super::consumer::Consumer;
use super::login::Native;

pub struct Description {
    /// New each time that a topic of this name is made. `None` if the broker has none.
    pub id: Option<[i64; 2]>,
    pub leaderless: Vec<i32>,
    /// Those with a replica that is not in sync.
    pub short_of_replicas: Vec<i32>,
    /// `None` if the broker does not say.
    pub may_write: Option<bool>,
}

/// By their topics' names.
pub type Descriptions = BTreeMap<String, Description>;

/// The rdkafka crate has no call for DescribeTopics, which alone gives the topic's id and the
/// user's rights. `client` must be in no group, as it is polled.
pub fn describe(client: &Consumer, topic: &str, patience: Duration) -> Option<Description> {
    ask(client, &[topic], true, patience)?.remove(topic)
}

/// As [`describe`], in one request and without the rights. A topic that is not there is left out.
/// None may be named twice.
pub fn describe_all(
    client: &Consumer,
    topics: &[&str],
    patience: Duration,
) -> Option<Descriptions> {
    match topics {
        [] => Some(Descriptions::new()),
        _ => ask(client, topics, false, patience),
    }
}

fn ask(
    client: &Consumer,
    topics: &[&str],
    wants_rights: bool,
    patience: Duration,
) -> Option<Descriptions> {
    let (native, deadline) = (client.native(), Instant::now() + patience);
    let names = topics.iter().map(|topic| CString::new(*topic).ok());
    let names: Vec<_> = names.collect::<Option<_>>()?;
    let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    // SAFETY: the client outlives all that is made here, each of which is destroyed once.
    // librdkafka copies the names and the options.
    unsafe {
        let queue = rd_kafka_queue_new(native);
        let operation = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = rd_kafka_AdminOptions_new(native, operation);
        rd_kafka_AdminOptions_set_include_authorized_operations(options, wants_rights.into());
        let topics = rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        rd_kafka_DescribeTopics(native, topics, options, queue);
        let mut event = rd_kafka_queue_poll(queue, 0);
        while event.is_null() && Instant::now() < deadline {
            // A login by Kerberos needs its client polled.
            let _ = client.poll(Duration::ZERO);
            event = rd_kafka_queue_poll(queue, 50);
        }
        let description = (!event.is_null()).then(|| {
            let description = read(event);
            rd_kafka_event_destroy(event);
            description
        });
        rd_kafka_TopicCollection_destroy(topics);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_queue_destroy(queue);
        description.flatten()
    }
}

/// # Safety
///
/// `event` must be alive.
unsafe fn read(event: *mut rd_kafka_event_t) -> Option<Descriptions> {
    // SAFETY: all these point into the event.
    unsafe {
        let result = rd_kafka_event_DescribeTopics_result(event);
        if result.is_null() || rd_kafka_event_error(event) as i32 != 0 {
            return None;
        }
        let topics = list(|count| rd_kafka_DescribeTopics_result_topics(result, count))?;
        let named = topics.into_iter().filter_map(|topic| {
            let description = read_topic(topic)?;
            let name = CStr::from_ptr(rd_kafka_TopicDescription_name(topic));
            Some((name.to_string_lossy().into_owned(), description))
        });
        Some(named.collect())
    }
}

/// # Safety
///
/// `topic` must be alive.
unsafe fn read_topic(topic: *const rd_kafka_TopicDescription_t) -> Option<Description> {
    // SAFETY: all these point into the topic's description.
    unsafe {
        if !rd_kafka_TopicDescription_error(topic).is_null() {
            return None;
        }
        let partitions = list(|count| rd_kafka_TopicDescription_partitions(topic, count))?;
        let those = |test: &dyn Fn(*const rd_kafka_TopicPartitionInfo_t) -> bool| {
            let found = partitions.iter().filter(|&&partition| test(partition));
            (found.map(|&partition| rd_kafka_TopicPartitionInfo_partition(partition))).collect()
        };
        let rights =
            list(|count| rd_kafka_TopicDescription_authorized_operations(topic, count).cast_mut());
        let write = rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE;
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let id = (!id.is_null()).then(|| {
            [
                rd_kafka_Uuid_most_significant_bits(id),
                rd_kafka_Uuid_least_significant_bits(id),
            ]
        });
        Some(Description {
            id: id.filter(|id| *id != [0, 0]),
            leaderless: those(&|partition| {
                let leader = rd_kafka_TopicPartitionInfo_leader(partition);
                leader.is_null() || rd_kafka_Node_id(leader) < 0
            }),
            short_of_replicas: those(&|partition| {
                let (mut in_sync, mut all) = (0, 0);
                rd_kafka_TopicPartitionInfo_isr(partition, &raw mut in_sync);
                rd_kafka_TopicPartitionInfo_replicas(partition, &raw mut all);
                in_sync < all
            }),
            // Whoever may see the topic has some right, so an empty list tells nothing.
            may_write: rights
                .filter(|it| !it.is_empty())
                .map(|it| it.contains(&write)),
        })
    }
}

/// # Safety
///
/// `get` must return null, or as many items as it says.
unsafe fn list<T: Copy>(get: impl FnOnce(*mut usize) -> *mut T) -> Option<Vec<T>> {
    let mut count = 0;
    let items = get(&raw mut count);
    // SAFETY: as the caller promises.
    (!items.is_null()).then(|| unsafe { slice::from_raw_parts(items, count) }.to_vec())
}
