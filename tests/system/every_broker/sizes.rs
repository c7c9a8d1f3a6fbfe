//! Messages that the broker finds too large.

use sdp_harness::{Broker, Checker, Config, Forwarder, bulky_point, point};

use super::scene::{OUT, drained, run};

const LIMIT_BYTES: usize = 100_000;

pub fn a_backlog_is_split_to_fit_a_lowered_limit(broker: &mut dyn Broker) {
    let topics = [broker.create_topic(1), broker.create_topic(1)];
    let config = Config::new()
        .batching(100, 200)
        .publish_to("pipelined", broker, &topics[0])
        .publish_to("in-order", broker, &topics[1])
        .publisher("in-order", "max-in-flight: 1");
    let names = ["pipelined", "in-order"];
    let forwarder = Forwarder::run(&config);
    let sent: Vec<_> = (0..430).map(|serial| bulky_point(serial, 4000)).collect();
    forwarder.send(&sent[..100]);
    names.iter().for_each(|name| forwarder.wait_drained(name));

    broker.stop();
    forwarder.send(&sent[100..]);
    topics
        .iter()
        .for_each(|topic| broker.limit_message_bytes(topic, LIMIT_BYTES));
    broker.start();

    for (name, topic) in names.iter().zip(&topics) {
        forwarder.wait_drained(name);
        assert_eq!(forwarder.status(name).dead_points, 0);
        let messages = broker.read(topic);
        assert!(messages[0].body().len() > 3 * LIMIT_BYTES);
        // Kafka measures after compression, which saves a quarter of these points.
        let largest = messages[1..]
            .iter()
            .map(|message| message.body().len())
            .max();
        assert!(largest < Some(LIMIT_BYTES * 3 / 2), "{name}: {largest:?}");

        let mut report = Checker::of(&sent).check(&messages);
        if *name == "pipelined" {
            // A refused batch may be overtaken by those in flight.
            report.out_of_order = 0;
        }
        report.assert_at_least_once();
    }
}

pub fn an_oversized_point_in_a_batch_is_the_only_dead_letter(broker: &mut dyn Broker) {
    small_oversized_small(Config::new().batching(3, 200), broker);
}

pub fn an_oversized_point_with_batching_off_is_the_only_dead_letter(broker: &mut dyn Broker) {
    small_oversized_small(Config::new().sdp("enable-batching: false"), broker);
}

fn small_oversized_small(config: Config, broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    broker.limit_message_bytes(&topic, LIMIT_BYTES);
    let forwarder = run(config, broker, &topic);
    forwarder.send(&[point(0), bulky_point(16, 3 * LIMIT_BYTES), point(32)]);
    forwarder.wait_drained(OUT);
    forwarder.send(&[point(48)]);

    let messages = drained(&forwarder, broker, &topic);
    Checker::of(&[0, 32, 48].map(point))
        .check(&messages)
        .assert_at_least_once();
    let status = forwarder.status(OUT);
    assert_eq!((status.delivered_points, status.dead_points), (3, 1));
}
