//! Three real nodes. They are slow to start, so one test takes them through every fault.

use std::thread::sleep;
use std::time::Duration;

use sdp_harness::{Forwarder, KafkaCluster, Load, wait_until};

use super::{PUBLISHERS, both, count_points};

#[test]
fn a_cluster_that_fails_in_part_costs_no_loss_disorder_or_delay_to_its_healthy_partitions() {
    let mut cluster = KafkaCluster::start();
    with_three_replicas(&mut cluster);
    with_one_replica(&mut cluster);
}

fn start_load(forwarder: &Forwarder) -> Load {
    Load::start(forwarder.http(), 2, 20, Duration::from_millis(50))
}

fn wait_for_delivery(forwarder: &Forwarder, load: &Load) {
    load.wait_for_more(200);
    let goal = load.acknowledged();
    wait_until("delivery to catch up", || {
        (forwarder.statuses().iter()).all(|status| status.delivered_points >= goal)
    });
}

fn with_three_replicas(cluster: &mut KafkaCluster) {
    let topics = PUBLISHERS.map(|_| cluster.create_topic(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], 2));
    let publishers = topics.each_ref().map(|it| cluster.publisher_yaml(it));
    let forwarder = Forwarder::run(&both(publishers, 3));
    let load = start_load(&forwarder);
    let bring_back = |cluster: &mut KafkaCluster, node| {
        wait_for_delivery(&forwarder, &load);
        cluster.start_node(node);
        wait_until("every replica to be in sync", || {
            let mut partitions = topics.iter().flat_map(|it| cluster.replicas(it));
            partitions.all(|partition| partition.in_sync.len() == 3)
        });
    };

    wait_for_delivery(&forwarder, &load);
    for node in 1..=3 {
        cluster.stop_node(node);
        bring_back(cluster, node);
    }

    let leader = cluster.replicas(&topics[0])[0].leader.unwrap();
    cluster.kill_node(leader);
    bring_back(cluster, leader);

    for topic in &topics {
        let leader = cluster.replicas(topic)[1].leader;
        let others: Vec<_> = (1..=3).filter(|node| Some(*node) != leader).collect();
        cluster.reassign(topic, 1, &others);
    }
    wait_for_delivery(&forwarder, &load);

    let sent = load.finish();
    for (name, topic) in PUBLISHERS.iter().zip(&topics) {
        forwarder.wait_drained(name);
        let report = sent.check(&cluster.read(topic, &[0, 1, 2]));
        println!("three replicas, {name}: {report:?}");
        report.assert_at_least_once();
    }
}

fn with_one_replica(cluster: &mut KafkaCluster) {
    let send_timeout = Duration::from_secs(3);
    let topics = PUBLISHERS.map(|_| cluster.create_topic(&[&[1], &[2], &[3]], 1));
    let publishers = topics.each_ref().map(|topic| {
        let publisher = cluster.publisher_yaml(topic);
        format!("{publisher}send-timeout-ms: {}", send_timeout.as_millis())
    });
    let forwarder = Forwarder::run(&both(publishers, 3));
    let load = start_load(&forwarder);
    wait_for_delivery(&forwarder, &load);

    cluster.kill_node(3);
    sleep(send_timeout * 3);
    for name in PUBLISHERS {
        wait_until("the partition and the cause", || {
            let error = forwarder.wait_error(name);
            error.contains("partition 2") && error.contains("no leader")
        });
    }
    let checked = forwarder.execute(&["check", "--connect"]);
    assert_eq!(checked.code, Some(1), "{checked:?}");
    let said = "no leader for partition 2";
    assert!(checked.stdout.contains(said), "{checked:?}");
    let sent = load.finish();
    // All that the healthy partitions will ever hold must come now. The end checks that it did.
    let mut held = [0; 2];
    wait_until("the healthy partitions to come to rest", || {
        sleep(Duration::from_secs(1));
        let now = (topics.each_ref()).map(|it| count_points(&cluster.read(it, &[0, 1])));
        std::mem::replace(&mut held, now) == now
    });

    cluster.start_node(3);
    for ((name, topic), held) in PUBLISHERS.iter().zip(&topics).zip(held) {
        forwarder.wait_drained(name);
        let healthy = cluster.read(topic, &[0, 1]);
        assert_eq!(count_points(&healthy), held, "{name}");
        assert_eq!(sent.check(&healthy).duplicates, 0, "{name}");
        let report = sent.check(&cluster.read(topic, &[0, 1, 2]));
        println!("one replica, {name}: {held} in the healthy partitions, {report:?}");
        report.assert_at_least_once();
    }
}
