//! What a page's reader has: a host with the package, a broker with topics, and SDP.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use regex::Regex;
use sdp_harness::{Broker, Checker, Kafka, points, python_with, sarama_producer};

use super::host::Host;
use super::pages::{example, read};

pub const BROKER: &str = "broker-1:9092";
pub const LISTENER: &str = "127.0.0.1:19092";
pub const THIS_PEER: &str = "192.0.2.11";

pub struct Site {
    pub host: Host,
    kafka: Kafka,
    /// They have the manual's own names, so only one site may exist at a time.
    topics: BTreeSet<String>,
}

impl Site {
    pub fn new() -> Self {
        let kafka = Kafka::shared();
        let programs = [python(), python().canonicalize().unwrap()];
        let mut tools = Vec::from(programs.map(|it| it.ancestors().nth(2).unwrap().to_owned()));
        tools.push(sarama_producer().parent().unwrap().into());
        Self {
            host: Host::boot(&kafka, &tools),
            kafka,
            topics: BTreeSet::new(),
        }
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) {
        if let Err(error) = self.host.run(script) {
            panic!("{error}");
        }
    }

    /// Writes the service's configuration, and creates the topics that it names.
    pub fn configure(&mut self, yaml: &str) {
        self.host.configure(yaml);
        let setting = Regex::new(r"(?m)\btopic: ([\w.-]+)(?:$| )").unwrap();
        for found in setting.captures_iter(yaml) {
            if self.topics.insert(found[1].into()) {
                self.kafka.create_named_topic(&found[1], 1);
            }
        }
    }

    /// Sends points as SDP does, with Sarama.
    pub fn feed(&mut self, address: &str, topic: &str, points: &[String]) {
        self.host.write("/run/points", points.join("\n") + "\n");
        let sarama = sarama_producer().display();
        self.run(&format!(
            "'{sarama}' -file /run/points -address {address} -topic {topic}"
        ));
    }

    /// Puts on `PATH` a `python3` that has the packages of the example consumer.
    pub fn install_python(&mut self) {
        let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", python().display());
        self.host.write("/run/bin/python3", script);
        self.run("chmod +x /run/bin/python3");
    }

    /// Waits until a forwarder has delivered these points to the topic, once each, and no others.
    #[track_caller]
    pub fn assert_forwarded(&mut self, topic: &str, points: &[String]) {
        self.run("sdp-forwarder admin drain");
        let mut messages = self.kafka.read(topic);
        messages.retain(|it| it.batch_id().is_some());
        Checker::of(points).check(&messages).assert_exactly_once();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // A source that is killed stays in its group, where it would hold up the next page's.
        let _ = self.host.run("systemctl stop sdp-forwarder");
        for topic in &self.topics {
            self.kafka.delete_topic(topic);
        }
    }
}

/// The file with which the guide installs the service.
pub fn first_configuration() -> String {
    example("docs/guide/2-install.md", "yaml", "name: default").text
}

fn python() -> PathBuf {
    python_with("example", &read("examples/requirements.txt"))
}

/// Points that a peer polled a quarter of an hour ago. They are the same at each call.
pub fn polled(serials: Range<u64>, peer: &str) -> Vec<String> {
    static TIME: LazyLock<u64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap().as_secs() - 900);
    let as_polled = |point: String| {
        let mut point: serde_json::Value = serde_json::from_str(&point).unwrap();
        (point["time"], point["peerIp"]) = ((*TIME).into(), peer.into());
        point.to_string()
    };
    points(serials).into_iter().map(as_polled).collect()
}
