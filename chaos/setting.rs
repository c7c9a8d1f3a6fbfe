//! The settings that are off by default, one to a run.

use std::time::Duration;

use clap::ValueEnum;
use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, Message, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Setting {
    #[default]
    None,
    /// For Kafka. A duplicate fails the run.
    ExactlyOnce,
    /// Replays are under way throughout, and must all end.
    Replay,
    /// To a second, healthy Kafka. Between them the two must hold every point.
    Fallback,
}

/// A setting, and the second Kafka with its topics if it needs one.
pub struct Scene {
    pub setting: Setting,
    spare: Option<(Kafka, [String; 2])>,
}

impl Scene {
    pub fn new(setting: Setting) -> Self {
        let spare = (setting == Setting::Fallback).then(|| {
            let mut kafka = Kafka::private();
            let topics = PUBLISHERS.map(|_| kafka.create_topic(4));
            (kafka, topics)
        });
        Self { setting, spare }
    }

    fn spare_yaml(&self, at: usize) -> String {
        self.spare
            .as_ref()
            .map_or(String::new(), |(kafka, topics)| {
                kafka.publisher_yaml(&topics[at])
            })
    }

    pub fn configure(&self, config: Config) -> Config {
        PUBLISHERS
            .iter()
            .enumerate()
            .fold(config, |config, (at, name)| match self.setting {
                Setting::None => config,
                Setting::ExactlyOnce => config.publisher(name, "delivery: exactly-once"),
                Setting::Replay => config.publisher(name, "retain-ms: 86400000"),
                Setting::Fallback => config.publisher(
                    name,
                    &format!(
                        "fallback:\n  after-ms: 500\n  {}",
                        self.spare_yaml(at).replace('\n', "\n  ")
                    ),
                ),
            })
    }

    /// Comes before each round.
    pub fn stir(&self, forwarder: &Forwarder) {
        if self.setting != Setting::Replay {
            return;
        }
        for name in PUBLISHERS {
            // The replay goes on when its command is gone.
            let mut command = forwarder.command(&["admin", "replay", name, "--since", "1h"]);
            command
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::null());
            let _command = sdp_harness::Process::spawn(command);
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// `messages` are what the first destination holds of the publisher `at`.
    pub fn check(
        &self,
        sent: &Checker,
        at: usize,
        mut messages: Vec<Message>,
        destroyed: &[String],
    ) -> Report {
        let own = sent.check_excusing(&messages, destroyed);
        let Some((kafka, topics)) = &self.spare else {
            return own;
        };
        let others = kafka.read(&topics[at]);
        assert!(!others.is_empty(), "the fallback was never used");
        let out_of_order = own.out_of_order + sent.check(&others).out_of_order;
        messages.extend(others);
        Report {
            out_of_order,
            ..sent.check_excusing(&messages, destroyed)
        }
    }
}

/// Every point goes to both, so one run covers batching on and off.
pub const PUBLISHERS: [&str; 2] = ["batched", "single"];
