//! When a producer sends, and what it holds meanwhile.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::PurgeConfig;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::cluster::{
    BROKER, Cluster, Event, Heard, PATIENCE, TOPIC, record, send, until_reports, wait_for,
};
use crate::consumer;
use crate::producer::{Headers, Producer, Record, Topic};

/// A producer that has its id and knows both partitions. Ten records fill one of its requests.
fn connected(cluster: &Cluster, given: &[(&str, &str)]) -> Producer<Heard> {
    let usual = [("enable.idempotence", "true"), ("batch.num.messages", "10")];
    let producer = cluster.producer(&[&usual, given].concat());
    (0..2).for_each(|partition| send(&producer, record(partition, 0)));
    until_reports(&producer, 2);
    producer
}

/// Hands over these records at once, as the Kafka destination does.
fn send_flight(producer: &Producer<Heard>, partition: u32, records: usize) {
    producer.set_paused(TOPIC, partition, true);
    (0..records).for_each(|index| send(producer, record(partition, index)));
    producer.set_paused(TOPIC, partition, false);
    producer.wake_brokers();
}

/// Sends five requests' worth to each partition of a broker that has stopped answering.
fn send_unanswered_flights(cluster: &Cluster, given: &[(&str, &str)]) -> Producer<Heard> {
    let producer = connected(cluster, given);
    let for_ever = 10 * PATIENCE;
    cluster
        .mock()
        .broker_round_trip_time(BROKER, for_ever)
        .unwrap();
    cluster.start_counting();
    (0..2).for_each(|partition| send_flight(&producer, partition, 50));
    producer
}

#[test]
fn limits_that_are_lifted_in_a_running_producer_let_whole_flights_go() {
    let cluster = Cluster::start();
    let _producer = send_unanswered_flights(&cluster, &[]);
    wait_for("ten requests", || {
        (cluster.produce_requests() >= 10).then_some(())
    });
    assert_eq!(cluster.produce_requests(), 10);
}

/// If this fails, that limit may no longer need lifting.
#[test]
fn either_limit_as_librdkafka_sets_it_holds_back_part_of_the_flights() {
    for (limit, requests) in [
        (("queue.buffering.backpressure.threshold", "1"), 2),
        (("max.in.flight.requests.per.connection", "5"), 5),
    ] {
        let cluster = Cluster::start();
        let _producer = send_unanswered_flights(&cluster, &[limit]);
        wait_for("the first requests", || {
            (cluster.produce_requests() >= requests).then_some(())
        });
        // Nothing marks the moment at which it has decided to send no more.
        thread::sleep(Duration::from_millis(300));
        assert_eq!(cluster.produce_requests(), requests, "{limit:?}");
    }
}

#[test]
fn a_flush_that_does_not_wait_wakes_the_broker_of_a_resumed_partition() {
    let cluster = Cluster::start();
    let producer = connected(&cluster, &[]);
    // A broker's thread that is not woken sleeps for a second, so these would take a minute.
    let start = Instant::now();
    for _ in 0..60 {
        producer.set_paused(TOPIC, 0, true);
        send(&producer, record(0, 0));
        // The record itself wakes the thread, which must have gone back to sleep.
        thread::sleep(Duration::from_millis(5));
        producer.set_paused(TOPIC, 0, false);
        producer.wake_brokers();
        until_reports(&producer, 1);
        assert!(start.elapsed() < PATIENCE);
    }
}

#[test]
fn a_paused_partition_gives_its_records_back_to_a_purge_of_the_queue() {
    let cluster = Cluster::start();
    let producer = connected(&cluster, &[]);
    producer.set_paused(TOPIC, 1, true);
    send(&producer, record(1, 7));
    // The other partition's answer shows that the broker's thread has passed this one over.
    send(&producer, record(0, 0));
    until_reports(&producer, 1);
    producer.purge(PurgeConfig::default().queue().non_blocking());
    let report = Event::Report {
        partition: 1,
        index: 7,
        outcome: Err(Code::PurgeQueue),
    };
    assert_eq!(until_reports(&producer, 1), [report]);
}

#[test]
fn a_body_is_held_until_its_report_and_arrives_with_its_key_and_headers() {
    let cluster = Cluster::start();
    let producer = connected(&cluster, &[]);
    let (body, mut headers) = (Bytes::from(vec![7; 100_000]), Headers::with_capacity(1));
    let given = [
        ("text", Some(&b"a"[..])),
        ("empty", Some(&[][..])),
        ("null", None),
    ];
    given
        .iter()
        .for_each(|(name, value)| headers.add(name, *value));
    send(
        &producer,
        Record {
            key: Some(b"key"),
            body: Some(body.clone()),
            headers,
            ..record(1, 0)
        },
    );
    assert!(!body.is_unique());
    until_reports(&producer, 1);
    assert!(body.is_unique());

    let reader = consumer::create(&cluster.settings(&[("group.id", "reader")]), &[]).unwrap();
    let mut place = TopicPartitionList::new();
    place
        .add_partition_offset(TOPIC, 1, Offset::Offset(1))
        .unwrap();
    reader.assign(&place).unwrap();
    let message = wait_for("the record", || reader.poll(Duration::ZERO)).unwrap();
    assert_eq!(message.key(), Some(&b"key"[..]));
    assert_eq!(message.payload(), Some(&body[..]));
    assert!(consumer::headers(&message).eq(given.map(|(name, value)| (name.as_bytes(), value))));
}

#[test]
fn a_body_is_let_go_if_its_record_is_refused_or_its_producer_is_dropped() {
    let cluster = Cluster::start();
    let producer = connected(&cluster, &[("message.max.bytes", "1000")]);
    let with = |body: &Bytes| Record {
        body: Some(body.clone()),
        ..record(0, 0)
    };
    let [large, small] = [2000, 10].map(|bytes| Bytes::from(vec![7; bytes]));
    let refusal = Topic::open(&producer, TOPIC).unwrap().send(with(&large));
    assert_eq!(refusal, Err(Code::MessageSizeTooLarge));
    assert!(large.is_unique());

    producer.set_paused(TOPIC, 0, true);
    send(&producer, with(&small));
    drop(producer);
    assert!(small.is_unique());
}
