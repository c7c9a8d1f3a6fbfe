//! Makes librdkafka write each text that `wording.rs` reads.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{
    BROKER, Cluster, Event, PATIENCE, TOPIC, record, send, until_reports, wait_for,
};
use crate::consumer::{self, Consumer};
use crate::errors::trouble_from;
use crate::partition::{Offsets, Partition};
use crate::producer::Events;
use crate::wording::{RefusedRequest, broker_in};

/// What a producer tells of a record whose first request gets this error: the refusal, and only
/// then the record's outcome.
fn refused_with(error: RDKafkaRespErr) -> (RefusedRequest, Result<(), Code>) {
    let cluster = Cluster::start();
    cluster
        .mock()
        .request_errors(RDKafkaApiKey::Produce, &[error]);
    let producer = cluster.producer(&[]);
    send(&producer, record(1, 0));
    match &until_reports(&producer, 1)[..] {
        [Event::Refused(request), Event::Report { outcome, .. }] => (request.clone(), *outcome),
        events => panic!("{events:?}"),
    }
}

#[test]
fn the_log_names_the_partition_and_the_cause_of_an_error_that_is_retried() {
    let (request, outcome) = refused_with(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS);
    assert_eq!(request.partition, 1);
    assert_eq!(request.cause, "Not enough in-sync replicas");
    assert!(!request.is_out_of_sequence() && !request.is_for_a_timestamp());
    assert_eq!(outcome, Ok(()));
}

#[test]
fn the_log_tells_a_refused_timestamp() {
    let (request, outcome) = refused_with(RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP);
    assert!(request.is_for_a_timestamp(), "{request:?}");
    assert_eq!(outcome, Err(Code::InvalidTimestamp));
}

#[test]
fn the_log_tells_a_request_that_is_out_of_sequence() {
    let (request, _) = refused_with(RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert!(request.is_out_of_sequence(), "{request:?}");
}

#[test]
fn a_connection_error_starts_with_its_broker_and_ends_with_timings() {
    let cluster = Cluster::start();
    cluster.mock().broker_down(BROKER).unwrap();
    let producer = cluster.producer(&[]);
    let events = Events::of(&producer);
    let (code, reason) = wait_for("an error", || {
        events.serve();
        let errors = producer.observer().errors.lock();
        (errors
            .iter()
            .find(|(code, _)| *code == Code::BrokerTransportFailure))
        .cloned()
    });
    let address = cluster.mock().bootstrap_servers();
    assert_eq!(broker_in(&reason), Some(&*address), "{reason}");
    assert!(reason.contains("ms in state"), "{reason}");
    let trouble = trouble_from(code, &reason);
    assert!(
        trouble.contains(&address) && !trouble.contains("in state"),
        "{trouble}"
    );
}

#[test]
fn brokers_that_are_down_for_their_silence_are_named_to_a_producer_and_a_consumer() {
    let (cluster, mute) = (Cluster::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = mute.local_addr().unwrap().to_string();
    let given = [
        ("bootstrap.servers", &*address),
        ("socket.connection.setup.timeout.ms", "1000"),
    ];
    let expected = format!("all brokers are down, with no answer from {address} while connecting");

    let producer = cluster.producer(&given);
    let events = Events::of(&producer);
    let error = wait_for("the producer's error", || {
        events.serve();
        producer.observer().errors.lock().first().cloned()
    });
    assert_eq!(error, (Code::AllBrokersDown, expected.clone()));

    let reader = consumer::create(&cluster.settings(&given), &[("group.id", "reader")]).unwrap();
    let trouble = wait_for("the consumer's error", || {
        reader.poll(Duration::ZERO);
        reader.context().take_trouble()
    });
    assert!(trouble.contains(&expected), "{trouble}");
}

fn reading_from(cluster: &Cluster, offset: i64) -> Consumer {
    let settings = cluster.settings(&[("group.id", "reader"), ("auto.offset.reset", "earliest")]);
    let reader = consumer::create(&settings, &[]).unwrap();
    let mut place = TopicPartitionList::new();
    place
        .add_partition_offset(TOPIC, 1, Offset::Offset(offset))
        .unwrap();
    reader.assign(&place).unwrap();
    reader
}

#[test]
fn the_log_tells_of_an_offset_reset_before_the_first_record_after_it() {
    let cluster = Cluster::start();
    store(&cluster, &batch());
    let reader = reading_from(&cluster, 100);
    wait_for("the record", || reader.poll(Duration::ZERO)).unwrap();
    assert_eq!(
        reader.context().take_resets(),
        Offsets::from([(Partition::new(TOPIC, 1), 100)])
    );
    assert_eq!(reader.context().take_damage(), None);
}

#[test]
fn an_error_tells_of_a_batch_with_a_wrong_checksum_or_format() {
    for (byte, sign) in [(batch().len() - 2, "CRC32"), (MAGIC_AT, "MagicByte")] {
        let (cluster, mut damaged) = (Cluster::start(), batch());
        damaged[byte] ^= 0x10;
        store(&cluster, &damaged);
        let reader = reading_from(&cluster, 0);
        let damage = wait_for(sign, || {
            assert!(!matches!(reader.poll(Duration::ZERO), Some(Ok(_))));
            reader.context().take_damage()
        });
        assert!(damage.contains(sign), "{damage}");
        assert_eq!(crate::wording::damaged_offset_in(&damage), Some(0));
    }
}

const MAGIC_AT: usize = 16;

/// A record batch of format 2, whose one record has the value `{}`.
fn batch() -> Vec<u8> {
    let checked = [
        &[0; 2 + 4 + 8 + 8][..], // The attributes, the last offset's delta and two timestamps.
        &[0xff; 8 + 2 + 4],      // No producer id, epoch or sequence.
        &1_i32.to_be_bytes(),
        &[16, 0, 0, 0, 1, 4, b'{', b'}', 0],
    ]
    .concat();
    let checksum = crc32c::crc32c(&checked).to_be_bytes();
    let after_length = [&[0, 0, 0, 0, 2][..], &checksum, &checked].concat();
    [vec![0; 8], with_length(&after_length)].concat()
}

/// Puts a batch in partition 1 as it is, which no client would do with a damaged one.
fn store(cluster: &Cluster, batch: &[u8]) {
    let request = [
        &[0, 0, 0, 3, 0, 0, 0, 1][..], // Produce, version 3, and a correlation id.
        &[0xff; 2 + 2 + 2],            // No client id, no transactional id, and acks of -1.
        &1000_i32.to_be_bytes(),
        &1_i32.to_be_bytes(),
        &(TOPIC.len() as i16).to_be_bytes(),
        TOPIC.as_bytes(),
        &[0, 0, 0, 1, 0, 0, 0, 1], // One partition, and its number.
        &with_length(batch),
    ]
    .concat();
    let mut socket = TcpStream::connect(cluster.mock().bootstrap_servers()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&with_length(&request)).unwrap();
    socket.read_exact(&mut [0; 4]).unwrap();
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}
