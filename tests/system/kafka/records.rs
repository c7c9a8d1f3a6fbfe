//! Records that Kafka refuses, for their time, their size or the lack of a key.

use sdp_harness::{Broker, Checker, Forwarder, Link, Message, bulky_point, points};

use super::compaction::compacted;
use super::{now_ms, send_records};
use crate::topic::{NEVER, OUT, Topic};

const HOUR_MS: i64 = 3_600_000;

fn own_time(message: &Message) -> Option<i64> {
    Some(message.header("sdp-timestamp")?.parse().unwrap())
}

/// Sends a backlog, so that requests are full, and returns it as it arrived.
fn deliver_stamped(topic: &Topic, count: u64, time_ms: impl Fn(usize) -> i64) -> Vec<Message> {
    let (forwarder, sent) = (Forwarder::run(&topic.config()), points(0..count));
    forwarder.admin(&["pause", OUT]);
    send_records(&forwarder, &sent, |at| (Some("k".into()), time_ms(at)));
    forwarder.admin(&["resume", OUT]);
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
    topic.read()
}

#[test]
fn records_that_are_all_ahead_arrive_restamped_and_few_are_sent_twice() {
    let mut topic = Topic::new();
    let start_ms = now_ms();
    deliver_stamped(&topic, 30_000, |_| start_ms);
    let usual_bytes = topic.kafka.proxy().bytes_from_clients();

    topic.name = topic.kafka.create_topic(1);
    let time_ms = |index| start_ms + 2 * HOUR_MS + index as i64;
    for (index, message) in deliver_stamped(&topic, 30_000, time_ms).iter().enumerate() {
        assert_eq!(own_time(message), Some(time_ms(index)));
        assert!(message.timestamp_ms >= Some(start_ms));
        assert!(message.timestamp_ms < Some(start_ms + HOUR_MS));
    }
    let bytes = topic.kafka.proxy().bytes_from_clients() - usual_bytes;
    assert!(bytes < usual_bytes * 3 / 2, "{bytes} for {usual_bytes}");
}

#[test]
fn only_the_records_whose_time_is_refused_are_restamped() {
    let topic = Topic::new();
    let limit = HOUR_MS.to_string();
    (topic.kafka).configure_topic(&topic.name, "message.timestamp.before.max.ms", &limit);
    let start_ms = now_ms();
    let offset_ms = |index: usize| match index % 100 {
        7 => 2 * HOUR_MS,
        50 => -3 * HOUR_MS,
        60 => HOUR_MS / 2,
        _ => -(index as i64),
    };
    let messages = deliver_stamped(&topic, 2000, |index| start_ms + offset_ms(index));
    for (index, message) in messages.iter().enumerate() {
        let time_ms = Some(start_ms + offset_ms(index));
        match offset_ms(index).abs() > HOUR_MS {
            true => assert_eq!(own_time(message), time_ms),
            false => assert_eq!((message.timestamp_ms, own_time(message)), (time_ms, None)),
        }
    }
}

#[test]
fn when_the_present_time_is_refused_too_records_and_batches_go_without_one() {
    let mut topic = Topic::new();
    // To Kafka our clock is now wrong by however long a message is under way.
    for side in ["before", "after"] {
        let setting = format!("message.timestamp.{side}.max.ms");
        topic.kafka.configure_topic(&topic.name, &setting, "0");
    }
    topic.kafka.proxy().set_link(Link::long(20));
    let time_ms = now_ms() + 2 * HOUR_MS;
    for message in deliver_stamped(&topic, 100, |_| time_ms) {
        assert_eq!(message.timestamp_ms, None);
        assert_eq!(own_time(&message), Some(time_ms));
    }

    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    let sent = points(100..200);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    let batches = &topic.read()[100..];
    Checker::of(&sent).check(batches).assert_exactly_once();
    assert!(batches.iter().all(|it| it.timestamp_ms.is_none()));
}

/// Over a long link several requests are under way at once, and none may overtake the refused one.
#[test]
fn the_neighbours_of_a_refused_record_arrive_once_and_in_order() {
    let mut topic = compacted();
    topic.kafka.proxy().set_link(Link::long(100));
    let setting = "producer:\n  batch.size: 50000";
    let forwarder = Forwarder::run(&topic.config().publisher(OUT, setting));
    let mut sent = points(0..6000);
    let is_refused = |index: &usize| index % 1000 == 500 || *index == 3501;
    forwarder.admin(&["pause", OUT]);
    send_records(&forwarder, &sent, |index| {
        ((!is_refused(&index)).then(|| index.to_string()), now_ms())
    });
    forwarder.admin(&["resume", OUT]);

    let mut indexes = 0..;
    sent.retain(|_| !is_refused(&indexes.next().unwrap()));
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
    assert_eq!(forwarder.status(OUT).dead_points, 7);
}

#[test]
fn requests_shrink_to_a_topics_limit_and_only_an_oversized_point_is_refused() {
    let mut topic = Topic::new();
    topic.kafka.limit_message_bytes(&topic.name, 50_000);
    let forwarder = Forwarder::run(&topic.config());
    let mut sent: Vec<_> = (0..1000).map(|serial| bulky_point(serial, 2000)).collect();
    sent[300] = bulky_point(300, 100_000);
    forwarder.send(&sent);
    sent.remove(300);
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
    assert_eq!(forwarder.status(OUT).dead_points, 1);
}
