//! One partition of three lacks replicas. It holds up no other, and causes no duplicates there.

use std::collections::HashSet;

use sdp_harness::{Checker, Forwarder, Kafka, points, wait_until};

use super::{RETAIN, start_replay};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};
use crate::topic::{OUT, Topic};

const SICK: u32 = 1;
/// Letters without a key take the partitions in turn, so every round has some for each.
const ROUND_LETTERS: usize = 30;

/// The body of each message in the other partitions.
fn in_healthy_partitions(topic: &Topic) -> Vec<Vec<u8>> {
    let messages = topic.read().into_iter();
    let healthy = messages.filter(|message| message.partition != SICK as i32);
    healthy.filter_map(|message| message.value).collect()
}

fn set_sick(topic: &Topic, is_sick: bool) {
    topic.kafka.set_lacking_replica(&topic.name, SICK, is_sick);
}

#[test]
fn letters_without_a_key_go_round_the_sick_partition_and_arrive_once() {
    let (topic, letters) = (Topic::new(), Topic::on(Kafka::shared(), 3));
    let settings = format!("dead-letter-topic: {}\nsend-timeout-ms: 3000", letters.name);
    let forwarder = Forwarder::run(&topic.config().batching(10, 50).publisher(OUT, &settings));
    let no_json: Vec<_> = (0..3 * ROUND_LETTERS).map(|it| format!("{{{it}")).collect();
    let rounds: Vec<_> = no_json.chunks(ROUND_LETTERS).collect();
    let send = |round| {
        assert_eq!(
            Connection::to(&forwarder).produce(NO_PRODUCER, round),
            ACKED
        )
    };
    send(rounds[0]);
    letters.wait_messages(rounds[0].len());
    let on_sick = ROUND_LETTERS - in_healthy_partitions(&letters).len();
    assert!((1..ROUND_LETTERS).contains(&on_sick), "{on_sick}");
    let wait_for_rounds = |rounds: usize| {
        wait_until("the letters to reach the healthy partitions", || {
            let copies = in_healthy_partitions(&letters);
            let different = copies.iter().collect::<HashSet<_>>().len();
            assert_eq!(copies.len(), different, "letters are copied again");
            different == rounds * ROUND_LETTERS - on_sick
        });
    };

    set_sick(&letters, true);
    send(rounds[1]);
    wait_for_rounds(2);
    forwarder.wait_log(&format!("dead letters to {}", letters.name));
    send(rounds[2]);
    wait_for_rounds(3);

    set_sick(&letters, false);
    let report = Checker::of(&no_json).check(&letters.read());
    assert_eq!((report.lost, report.duplicates), (0, 0));
}

#[test]
fn a_replay_gives_the_other_partitions_all_their_points_once() {
    let topic = Topic::on(Kafka::shared(), 3);
    let forwarder = Forwarder::run(&topic.config().queue(RETAIN));
    let sent = points(0..24_000);
    sent.chunks(8000).for_each(|part| forwarder.send(part));
    forwarder.wait_drained(OUT);
    let live = in_healthy_partitions(&topic).len();
    assert!((1..sent.len()).contains(&live), "{live}");

    set_sick(&topic, true);
    let mut replay = start_replay(&forwarder, OUT);
    wait_until("the replay to fill the healthy partitions", || {
        in_healthy_partitions(&topic).len() >= 2 * live
    });
    assert_eq!(replay.exit_status(), None);

    set_sick(&topic, false);
    assert!(replay.wait().success());
    assert_eq!(in_healthy_partitions(&topic).len(), 2 * live);
    let report = Checker::of(&sent).check(&topic.read());
    report.assert_at_least_once();
    assert!(report.duplicates >= sent.len(), "{report:?}");
}
