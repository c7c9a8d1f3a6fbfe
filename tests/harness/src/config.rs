//! Builds a forwarder's configuration file from pieces of YAML.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::small_disk::in_own_mount_namespace;
use crate::{Broker, binary, free_port};

/// Later settings replace earlier ones of the same name, and nested mappings merge.
///
/// The queue is in the forwarder's own folder, and both listeners keep their ports across restarts
/// and across changes of the configuration.
#[derive(Clone)]
pub struct Config {
    settings: Mapping,
    publishers: Vec<(String, Mapping)>,
    pub(crate) env: Vec<(String, OsString)>,
    pub(crate) wrapper: Vec<String>,
    pub(crate) program: PathBuf,
    /// For the HTTP and the Kafka listener, unless a setting gives them others.
    pub(crate) ports: [u16; 2],
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl Config {
    pub fn new() -> Self {
        let empty = Self {
            settings: Mapping::default(),
            publishers: Vec::new(),
            env: Vec::new(),
            wrapper: Vec::new(),
            program: binary(),
            ports: [free_port(), free_port()],
        };
        // The default, a share of the disk, would make tests depend on how full the machine is.
        empty.queue("min-free: 1MiB")
    }

    /// Top-level YAML, other than `output.publishers`.
    pub fn with(self, yaml: &str) -> Self {
        self.under(&[], yaml)
    }

    pub fn sdp(self, yaml: &str) -> Self {
        self.under(&["sdp"], yaml)
    }

    pub fn batching(self, size: usize, max_wait_ms: u64) -> Self {
        self.sdp(&format!(
            "enable-batching: true\nbatch-size: {size}\nbatch-max-wait-ms: {max_wait_ms}"
        ))
    }

    pub fn forwarder(self, yaml: &str) -> Self {
        self.under(&["forwarder"], yaml)
    }

    pub fn queue(self, yaml: &str) -> Self {
        self.under(&["forwarder", "queue"], yaml)
    }

    pub fn http(self, yaml: &str) -> Self {
        self.under(&["forwarder", "http"], yaml)
    }

    pub fn kafka_listener(self, yaml: &str) -> Self {
        self.under(&["forwarder", "kafka"], yaml)
    }

    /// Adds a publisher, or adds to the one of that name.
    pub fn publisher(mut self, name: &str, yaml: &str) -> Self {
        entry(&mut self.publishers, name).merge(yaml);
        self
    }

    pub fn without_publisher(mut self, name: &str) -> Self {
        self.publishers.retain(|(other, _)| other != name);
        self
    }

    pub fn publish_to(self, name: &str, broker: &dyn Broker, topic: &str) -> Self {
        let config = self.publisher(name, &broker.publisher_yaml(topic));
        broker
            .env()
            .iter()
            .fold(config, |config, (key, value)| config.env(key, value))
    }

    /// A `file` publisher, whose lines [`crate::Forwarder::written`] returns.
    pub fn publish_to_file(self, name: &str) -> Self {
        self.publisher(name, &format!("type: file\npath: {name}.ndjson"))
    }

    /// A Kafka publisher whose port is closed.
    pub fn publish_to_nobody(self, name: &str) -> Self {
        let producer = format!("producer:\n  bootstrap.servers: 127.0.0.1:{}", free_port());
        self.publisher(name, &format!("type: kafka\ntopic: {name}\n{producer}"))
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Runs the binary through a command that execs it, such as `prlimit --nofile=256`.
    pub fn wrapped_in(mut self, command: &[&str]) -> Self {
        self.wrapper
            .extend(command.iter().map(|word| word.to_string()));
        self
    }

    /// Shows the binary an empty, read-only folder in place of `folder`. That stops root too.
    pub fn with_read_only(self, folder: &Path) -> Self {
        let mut sandbox = in_own_mount_namespace();
        let script = r#"mount -t tmpfs -o ro tmpfs "$0" && exec "$@""#;
        sandbox.extend(["sh", "-c", script, folder.to_str().unwrap()]);
        self.wrapped_in(&sandbox)
    }

    /// Runs another build, such as an earlier release.
    pub fn run_by(mut self, program: &Path) -> Self {
        self.program = std::path::absolute(program).unwrap();
        self
    }

    fn under(mut self, path: &[&str], yaml: &str) -> Self {
        let mapping = path.iter().fold(&mut self.settings, |parent, key| {
            entry(&mut parent.children, key)
        });
        mapping.merge(yaml);
        self
    }

    pub(crate) fn render(&self, queue_dir: &Path) -> String {
        let mut config = self.clone().queue(&format!("dir: {}", queue_dir.display()));
        let own = entry(&mut config.settings.children, "forwarder");
        for (name, port) in ["http", "kafka"].into_iter().zip(self.ports) {
            let listen = entry(&mut entry(&mut own.children, name).children, "listen");
            if listen.value.is_empty() {
                listen.value = format!(" 127.0.0.1:{port}");
            }
        }
        let output = entry(&mut config.settings.children, "output");
        let list = entry(&mut output.children, "publishers");
        for (name, publisher) in &self.publishers {
            let item = Mapping {
                value: format!(" {name}"),
                children: publisher.children.clone(),
            };
            list.children.push(("- name".into(), item));
        }
        let mut text = String::new();
        config.settings.render(0, &mut text);
        text
    }
}

/// Block mappings with one `key: value` a line. Lists must be written inline.
#[derive(Clone, Default)]
struct Mapping {
    value: String,
    children: Vec<(String, Mapping)>,
}

impl Mapping {
    fn merge(&mut self, yaml: &str) {
        let mut path: Vec<(usize, &str)> = Vec::new();
        for line in yaml.lines().filter(|line| !line.trim().is_empty()) {
            let text = line.trim_start();
            let depth = line.len() - text.len();
            let (key, value) = text
                .split_once(':')
                .unwrap_or_else(|| panic!("no key in {line:?}"));
            path.retain(|(outer, _)| *outer < depth);
            path.push((depth, key));
            let node = path.iter().fold(&mut *self, |parent, (_, key)| {
                entry(&mut parent.children, key)
            });
            node.value = value.to_owned();
        }
    }

    fn render(&self, indent: usize, text: &mut String) {
        for (key, child) in &self.children {
            text.push_str(&format!("{:indent$}{key}:{}\n", "", child.value));
            child.render(indent + 2, text);
        }
    }
}

fn entry<'a>(entries: &'a mut Vec<(String, Mapping)>, key: &str) -> &'a mut Mapping {
    let index = entries
        .iter()
        .position(|(other, _)| other == key)
        .unwrap_or_else(|| {
            entries.push((key.to_owned(), Mapping::default()));
            entries.len() - 1
        });
    &mut entries[index].1
}
