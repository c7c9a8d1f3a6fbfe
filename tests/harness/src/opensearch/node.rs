//! One OpenSearch node, run by `opensearch/SingleNode.java`. It has no security plugin.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::{PATIENCE, Search, cached, free_port, maven_jars, run_ok, wait_for};

const POM: &str = include_str!("../../opensearch/pom.xml");
const LAUNCHER: &str = include_str!("../../opensearch/SingleNode.java");
const JVM: [&str; 3] = ["-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData"];
pub const QUICK_START: &[&str] = &["-XX:TieredStopAtLevel=1"];

pub struct Node {
    pub address: SocketAddr,
    options: &'static [&'static str],
    /// Not a [`crate::Process`]: it ends by itself when its input closes, and tidies up first.
    jvm: Option<Child>,
    folder: TempDir,
}

impl Node {
    pub fn new(options: &'static [&'static str]) -> Self {
        let mut node = Self {
            address: SocketAddr::from(([127, 0, 0, 1], free_port())),
            options,
            jvm: None,
            folder: TempDir::with_prefix("sdp-opensearch-").unwrap(),
        };
        node.start();
        node
    }

    pub fn start(&mut self) {
        let jars = format!("{}/*", maven_jars("opensearch", POM).display());
        let classes = cached("opensearch-launcher", &[POM, LAUNCHER].concat(), |folder| {
            fs::write(folder.join("SingleNode.java"), LAUNCHER).unwrap();
            let arguments = ["-proc:none", "-cp", &jars, "SingleNode.java"];
            run_ok(Command::new("javac").current_dir(folder).args(arguments));
        });
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).unwrap();
        let jvm = Command::new("java")
            .args(JVM)
            .args(self.options)
            .args([
                "-cp",
                &format!("{}:{jars}", classes.display()),
                "SingleNode",
            ])
            .arg(self.folder.path())
            .arg(self.address.port().to_string())
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        let jvm = self
            .jvm
            .insert(jvm.expect("cannot start java; `make test` installs it"));
        let began = Instant::now();
        while !Search::new(self.address, None).is_ready() {
            let is_starting = jvm.try_wait().unwrap().is_none() && began.elapsed() < 3 * PATIENCE;
            assert!(
                is_starting,
                "OpenSearch does not start:\n{}",
                tail(&text_of(&log_path, 0))
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut jvm) = self.jvm.take() {
            let _ = jvm.kill();
            // `Child::wait` would close its input, and so might make it delete its data.
            wait_for("OpenSearch to exit", || jvm.try_wait().unwrap());
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
