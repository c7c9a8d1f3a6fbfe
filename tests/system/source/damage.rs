//! Bytes that change on the source's broker.

use std::fs;
use std::os::unix::fs::FileExt;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Broker, Config, Forwarder, Kafka, PATIENCE, wait_until};

use super::{reading, status};

pub fn numbered(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|it| format!("{{\"n\":{it}}}")).collect()
}

/// Writes these to partition 0 as one record batch.
pub fn produce_batch(kafka: &Kafka, topic: &str, bodies: &[String]) {
    let producer: BaseProducer = rdkafka::ClientConfig::new()
        .set("bootstrap.servers", kafka.address().to_string())
        .set("linger.ms", "100000")
        .set("batch.num.messages", bodies.len().to_string())
        .create()
        .unwrap();
    for body in bodies {
        let record = BaseRecord::<(), _>::to(topic).partition(0).payload(body);
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// Writes `count` record batches of ten points to partition 0, from the number 1000 on.
pub fn produce_batches(kafka: &Kafka, topic: &str, count: u32) {
    for first in (1000..).step_by(10).take(count as usize) {
        produce_batch(kafka, topic, &numbered(first..first + 10));
    }
}

/// Makes the first digit of that point's number a 9.
pub fn change_number(kafka: &Kafka, topic: &str, number: u32) {
    let (path, text) = (kafka.first_segment(topic, 0), format!(":{number}}}"));
    let bytes = fs::read(&path).unwrap();
    let at = bytes
        .windows(text.len())
        .position(|it| it == text.as_bytes());
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"9", at.unwrap() as u64 + 1).unwrap();
}

#[test]
fn damaged_batches_are_reported_and_passed_and_all_around_them_is_read_once() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    produce_batches(&kafka, &topic, 6);
    kafka.produce(&topic, 2, &numbered(2000..2020));
    for number in [1000, 1025, 1039] {
        change_number(&kafka, &topic, number);
    }
    let mut forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    let expected = [1010..1020, 1040..1060, 2000..2020].map(numbered).concat();
    let read = |forwarder: &Forwarder, last: u32| {
        wait_until("both partitions' ends", || {
            let written = forwarder.written("out");
            numbered(last - 1..last + 1)
                .iter()
                .all(|it| written.contains(it))
        });
        let mut written = forwarder.written("out");
        written.sort();
        written
    };
    assert_eq!(read(&forwarder, 2019), expected);
    let found = status(&forwarder);
    assert_eq!(found["damaged_offsets"], 30, "{found}");
    let loss = format!("offsets 30 to 39 of {topic}, partition 0, are skipped: they are damaged");
    assert!(found["last_loss"].to_string().contains(&loss), "{found}");

    forwarder.restart();
    kafka.produce(&topic, 2, &numbered(2020..2022));
    assert_eq!(
        read(&forwarder, 2021),
        [expected, numbered(2020..2022)].concat()
    );
    assert_eq!(status(&forwarder)["damaged_offsets"], 0);
}

#[test]
fn a_partition_that_the_broker_cannot_serve_is_shown_as_stuck_until_it_is_mended() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    produce_batches(&kafka, &topic, 2);
    // No checksum covers a batch's length, which follows its first offset.
    let path = kafka.first_segment(&topic, 0);
    let second_batch = fs::metadata(&path).unwrap().len() / 2;
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[1], second_batch + 9).unwrap();
    let forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    wait_until("the stall", || {
        status(&forwarder)["error"]
            .to_string()
            .contains("partition 0, is stuck at offset 10")
    });
    assert_eq!(forwarder.admin(&["health"]).code, Some(1));
    file.write_all_at(&[0], second_batch + 9).unwrap();
    wait_until("the rest", || {
        forwarder.written("out") == numbered(1000..1020)
    });
    wait_until("no error", || status(&forwarder)["error"].is_null());
}

#[test]
fn parity_does_not_take_a_changed_byte_for_a_point() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    produce_batches(&kafka, &topic, 2);
    change_number(&kafka, &topic, 1000);
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let url = format!("kafka://{}/{topic}", kafka.address());
    let compared = forwarder.admin(&["parity", &url, &url]);
    assert_eq!(compared.code, Some(1), "{compared:?}");
    assert!(
        compared.stderr.contains("damaged record batch"),
        "{compared:?}"
    );
}
