//! The go-live checklist, followed as it is written.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, free_port, points};

use crate::listener::clients::Client;

const PAGE: &str = include_str!("../../../docs/guide/3-go-live.md");
const THIS_PEER: &str = "192.0.2.11";
const POINTS_IN_A_POLL: u64 = 16;

/// The language and the text of each block of code.
fn blocks(step: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = step.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

/// One poll's points of a peer, from a quarter of an hour ago.
fn poll(number: u64, peer: &str) -> Vec<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let as_polled = |point: String| {
        let mut point: serde_json::Value = serde_json::from_str(&point).unwrap();
        (point["time"], point["peerIp"]) = ((now.as_secs() - 900).into(), peer.into());
        point.to_string()
    };
    let serials = number * POINTS_IN_A_POLL..(number + 1) * POINTS_IN_A_POLL;
    points(serials).into_iter().map(as_polled).collect()
}

#[test]
fn every_command_of_the_checklist_succeeds_from_the_trial_to_its_removal() {
    let mut kafka = Kafka::shared();
    let (real, trial) = (kafka.create_topic(3), kafka.create_topic(3));
    let mut forwarder = Forwarder::prepare(&Config::new().publish_to_file("unused"));
    let own_section = format!(
        "forwarder:\n  queue: {{dir: {}, min-free: 1MiB}}\n  http: {{listen: off}}\n  \
         kafka: {{listen: '127.0.0.1:{}'}}\n",
        forwarder.queue_dir().display(),
        free_port()
    );
    let (during_the_trial, afterwards) = (poll(0, THIS_PEER), poll(1, THIS_PEER));
    let mut commands = 0;
    for (step, text) in PAGE.split("\n## ").enumerate() {
        match step {
            2 => {
                Client::Sarama.send(kafka.address(), &real, &poll(2, "192.0.2.12"), "");
                Client::Sarama.send(kafka.address(), &real, &during_the_trial, "");
                Client::Sarama.send(forwarder.kafka_address(), &trial, &during_the_trial, "");
                forwarder.wait_drained("trial");
            }
            5 => Client::Sarama.send(forwarder.kafka_address(), &real, &afterwards, ""),
            _ => {}
        }
        for (language, block) in blocks(text) {
            if language == "yaml" {
                let file = (block.replace("broker-1:9092", &kafka.address().to_string()))
                    .replace("topic: sdp-trial\n", &format!("topic: {trial}\n"))
                    .replace("topic: sdp\n", &format!("topic: {real}\n"));
                fs::write(forwarder.config_file(), file + &own_section).unwrap();
                continue;
            }
            for line in block.lines() {
                match Vec::from_iter(line.split(' ')).as_slice() {
                    ["sudo", "systemctl", "enable", "--now", "sdp-forwarder"] => forwarder.start(),
                    ["sudo", "sdp-forwarder", arguments @ ..] => {
                        let finished = forwarder.execute(arguments);
                        assert_eq!(finished.code, Some(0), "{line}: {finished:?}");
                        commands += 1;
                    }
                    _ => panic!("the test cannot run {line}"),
                }
            }
        }
    }
    assert!(commands >= 15, "only {commands} commands were found");

    forwarder.wait_drained("default");
    let queues = Vec::from_iter(forwarder.statuses().into_iter().map(|it| it.name));
    assert_eq!(queues, ["default"]);
    let mut forwarded = kafka.read(&real);
    forwarded.retain(|it| it.batch_id().is_some());
    let report = Checker::of(&afterwards).check(&forwarded);
    report.assert_exactly_once();
}
