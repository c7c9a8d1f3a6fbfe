//! Runs Kafka clients that were not written here.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use sdp_harness::{Finished, Process, java_producer_classpath, sarama_producer};
use tempfile::TempDir;

pub const FIRST_TIMESTAMP_MS: i64 = 1_790_000_000_000;
pub const SDP_SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/src/avro/sdp.avsc");

#[derive(Clone, Copy, Debug)]
pub enum Client {
    Java,
    Sarama,
    Kcat,
}

impl Client {
    /// Sends one point a record; all must be acked. `options` are the client's own words.
    #[track_caller]
    pub fn send(self, address: SocketAddr, topic: &str, points: &[String], options: &str) {
        self.start(address, topic, points, options).succeed();
    }

    /// Returns what the client said when it gave up.
    #[track_caller]
    pub fn fail(
        self,
        address: SocketAddr,
        topic: &str,
        points: &[String],
        options: &str,
    ) -> String {
        let finished = self.start(address, topic, points, options).finish();
        assert_eq!(finished.code, Some(1), "{self:?} {options}: {finished:?}");
        finished.stderr
    }

    pub fn start(
        self,
        address: SocketAddr,
        topic: &str,
        points: &[String],
        options: &str,
    ) -> Sending {
        let folder = TempDir::with_prefix("sdp-client-").unwrap();
        fs::write(folder.path().join("points"), points.join("\n") + "\n").unwrap();
        let (mut command, words) = match self {
            Self::Java => {
                let mut java = Command::new("java");
                java.args([
                    "-XX:TieredStopAtLevel=1",
                    "-XX:+UseSerialGC",
                    "-cp",
                    java_producer_classpath(),
                ]);
                (java, format!("Produce points {address} {topic} {options}"))
            }
            Self::Sarama => {
                // A link, because options are split at spaces and the project's path may have some.
                std::os::unix::fs::symlink(SDP_SCHEMA, folder.path().join("sdp.avsc")).unwrap();
                let words = format!("-file points -address {address} -topic {topic} {options}");
                (Command::new(sarama_producer()), words)
            }
            Self::Kcat => {
                let words = format!("-P -b {address} -t {topic} {options} -l points");
                (Command::new("kcat"), words)
            }
        };
        let output = |name| fs::File::create(folder.path().join(name)).unwrap();
        command
            .args(words.split(' ').filter(|word| !word.is_empty()))
            .current_dir(folder.path());
        command.stdout(output("stdout")).stderr(output("stderr"));
        Sending {
            process: Process::spawn(command),
            description: format!("{self:?} {options}"),
            folder,
        }
    }
}

pub struct Sending {
    process: Process,
    description: String,
    folder: TempDir,
}

impl Sending {
    pub fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    #[track_caller]
    pub fn succeed(mut self) {
        let finished = self.finish();
        assert_eq!(finished.code, Some(0), "{}: {finished:?}", self.description);
    }

    #[track_caller]
    fn finish(&mut self) -> Finished {
        let code = self.process.wait().code();
        let text = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        Finished {
            code,
            stdout: text("stdout"),
            stderr: text("stderr"),
        }
    }
}
