//! One Apache Kafka process, broker and KRaft controller in one, run by `kafka/Launcher.java`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::{Certificates, PATIENCE, Signal, cached, free_port, maven_jars, run_ok, wait_for};

const POM: &str = include_str!("../../kafka/pom.xml");
const LAUNCHER: &str = include_str!("../../kafka/Launcher.java");
const QUICK_JVM: [&str; 5] = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

/// Kafka's jars, its Java client and tools among them, as a value for `java -cp`.
pub fn kafka_classpath() -> String {
    format!("{}/*", maven_jars("kafka", POM).display())
}

pub(super) struct Node {
    pub plaintext: SocketAddr,
    pub scram: SocketAddr,
    pub tls: SocketAddr,
    pub plain_over_tls: SocketAddr,
    pub certificates: Certificates,
    jvm: Option<Jvm>,
    /// Commands given while it was stopped.
    deferred: Vec<String>,
    folder: TempDir,
}

/// Not a [`crate::Process`]: it ends by itself when its input closes, and tidies up first.
struct Jvm {
    child: Child,
    answers: Receiver<String>,
}

impl Node {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("sdp-kafka-").unwrap();
        let address = || SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut node = Self {
            plaintext: address(),
            scram: address(),
            tls: address(),
            plain_over_tls: address(),
            certificates: Certificates::create(folder.path()),
            jvm: None,
            deferred: Vec::new(),
            folder,
        };
        node.write_settings(address());
        node.start();
        node
    }

    fn write_settings(&self, controller: SocketAddr) {
        let Self {
            plaintext,
            scram,
            tls,
            plain_over_tls,
            certificates,
            ..
        } = self;
        let identity = [&certificates.server_key, &certificates.server_cert];
        let identity = identity.map(|path| fs::read(path).unwrap()).concat();
        fs::write(self.folder.path().join("keystore.pem"), identity).unwrap();
        let (folder, ca) = (self.folder.path().display(), certificates.ca.display());
        let settings = format!(
            "listeners=PLAINTEXT://{plaintext},SASL_PLAINTEXT://{scram},SSL://{tls},\
             SASL_SSL://{plain_over_tls},CONTROLLER://{controller}\n\
             controller.quorum.voters=1@{controller}\n\
             log.dirs={folder}/data\n\
             ssl.keystore.location={folder}/keystore.pem\n\
             ssl.truststore.location={ca}\n{}",
            include_str!("../../kafka/server.properties")
        );
        fs::write(self.folder.path().join("server.properties"), settings).unwrap();
    }

    pub fn start(&mut self) {
        if self.jvm.is_some() {
            return;
        }
        let jars = kafka_classpath();
        let classes = cached("kafka-launcher", &[POM, LAUNCHER].concat(), |folder| {
            fs::write(folder.join("Launcher.java"), LAUNCHER).unwrap();
            let arguments = ["-proc:none", "-cp", &jars, "Launcher.java"];
            run_ok(Command::new("javac").current_dir(folder).args(arguments));
        });
        let mut child = Command::new("java")
            .args(QUICK_JVM)
            .args(["-cp", &format!("{}:{jars}", classes.display()), "Launcher"])
            .arg(self.folder.path())
            .arg(self.plaintext.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.folder.path().join("stderr")).unwrap())
            .spawn()
            .expect("cannot start java; `make test` installs it");
        let (sender, answers) = mpsc::channel();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        self.jvm = Some(Jvm { child, answers });

        self.command("ping");
        for command in std::mem::take(&mut self.deferred) {
            self.command(&command);
        }
    }

    pub fn stop(&mut self, signal: Signal) {
        if let Some(Jvm { mut child, .. }) = self.jvm.take() {
            kill_process(Pid::from_child(&child), signal).unwrap();
            // `Child::wait` would close its input, and so make it delete its data.
            wait_for("Kafka to exit", || child.try_wait().unwrap());
        }
    }

    pub fn command(&mut self, command: &str) {
        let Some(jvm) = &mut self.jvm else {
            return self.deferred.push(command.to_owned());
        };
        // If the JVM is gone, the missing answer says so, with its log.
        let _ = writeln!(jvm.child.stdin.as_mut().unwrap(), "{command}");
        let answer = jvm.answers.recv_timeout(PATIENCE * 3);
        if answer.as_deref() != Ok("ok") {
            let log = tail(&text_of(&self.folder.path().join("stderr"), 0));
            panic!("Kafka answered `{command}` with {answer:?}. Its log ends:\n{log}");
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
    }
}
