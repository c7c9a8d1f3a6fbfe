//! The harness's faults are real: a client other than the forwarder meets them too.

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use sdp_harness::{Broker, Kafka, Mode, SmallDisk};

type Switch<'a> = &'a dyn Fn(&mut Kafka, bool);

fn is_acked(kafka: &Kafka, topic: &str, timeout_ms: u32) -> bool {
    let mut config = ClientConfig::new();
    config.set("message.timeout.ms", timeout_ms.to_string());
    for line in kafka.publisher_yaml(topic).lines() {
        if let Some((name, value)) = line.strip_prefix("  ").and_then(|it| it.split_once(": ")) {
            config.set(name, value);
        }
    }
    let producer: FutureProducer = config.create().unwrap();
    let record = FutureRecord::<(), _>::to(topic).payload(&[0; 2000]);
    let receipt = producer.send_result(record).unwrap();
    futures::executor::block_on(receipt).unwrap().is_ok()
}

#[test]
fn each_kafka_fault_stops_a_plain_client_until_it_is_undone() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let faults: [Switch; 5] = [
        &|kafka, on| if on { kafka.stop() } else { kafka.start() },
        &Kafka::set_silent,
        &Kafka::set_refusing_credentials,
        &|kafka, on| {
            kafka.proxy().set(if on {
                Mode::SwallowAnswers
            } else {
                Mode::Forward
            })
        },
        &|kafka, on| kafka.limit_message_bytes(&topic, if on { 1000 } else { 10_000 }),
    ];
    for (index, fault) in faults.iter().enumerate() {
        fault(&mut kafka, true);
        assert!(!is_acked(&kafka, &topic, 1000), "fault {index}");
        fault(&mut kafka, false);
        assert!(is_acked(&kafka, &topic, 60_000), "fault {index}");
    }
    assert_eq!(kafka.read(&topic).len(), faults.len());
}

#[test]
fn a_small_disk_really_fills() {
    let disk = SmallDisk::new(2);
    disk.fill();
    assert_eq!(disk.free_bytes(), 0);
    disk.free();
    assert_eq!(disk.free_bytes(), 2 << 20);
}
