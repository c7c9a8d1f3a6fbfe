//! One Apache Kafka process, broker and KRaft controller in one, run by `kafka/Launcher.java`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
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
    /// A SASL listener named LOGIN, for the plan's settings to give a mechanism.
    pub login: SocketAddr,
    pub certificates: Certificates,
    pub plan: Plan,
    jvm: Option<Jvm>,
    /// Commands given while it was stopped.
    deferred: Vec<String>,
    has_absent_peer: bool,
    folder: TempDir,
}

/// Not a [`crate::Process`]: it ends by itself when its input closes, and tidies up first.
struct Jvm {
    child: Child,
    answers: Receiver<String>,
}

/// What sets one node apart from another.
pub(super) struct Plan {
    pub id: usize,
    /// Of every node of the cluster, the first being node 1's.
    pub controllers: Vec<SocketAddr>,
    /// They replace those of `server.properties`.
    pub settings: String,
    pub jvm_flags: Vec<String>,
}

impl Plan {
    pub fn alone() -> Self {
        Self {
            id: 1,
            controllers: vec![free_address()],
            settings: String::new(),
            jvm_flags: Vec::new(),
        }
    }
}

pub(super) fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

impl Node {
    pub fn new(plan: Plan) -> Self {
        let mut node = Self::prepare(plan);
        node.start();
        node
    }

    pub fn prepare(plan: Plan) -> Self {
        let folder = TempDir::with_prefix("sdp-kafka-").unwrap();
        Self {
            plaintext: free_address(),
            scram: free_address(),
            tls: free_address(),
            plain_over_tls: free_address(),
            login: free_address(),
            certificates: Certificates::create(folder.path()),
            plan,
            jvm: None,
            deferred: Vec::new(),
            has_absent_peer: false,
            folder,
        }
    }

    fn write_settings(&self) {
        let Self {
            plaintext,
            scram,
            tls,
            plain_over_tls,
            login,
            certificates,
            plan,
            ..
        } = self;
        let identity = [&certificates.server_key, &certificates.server_cert];
        let identity = identity.map(|path| fs::read(path).unwrap()).concat();
        fs::write(self.folder.path().join("keystore.pem"), identity).unwrap();
        let (folder, ca) = (self.folder.path().display(), certificates.ca.display());
        let (id, controller) = (plan.id, plan.controllers[plan.id - 1]);
        let voters = (1..).zip(&plan.controllers);
        let voters: Vec<_> = voters.map(|(id, at)| format!("{id}@{at}")).collect();
        let login = match plan.settings.contains("listener.name.login.") {
            true => format!(",LOGIN://{login}"),
            false => String::new(),
        };
        let settings = format!(
            "node.id={id}\n\
             listeners=PLAINTEXT://{plaintext},SASL_PLAINTEXT://{scram},SSL://{tls},\
             SASL_SSL://{plain_over_tls},CONTROLLER://{controller}{login}\n\
             controller.quorum.voters={}\n\
             log.dirs={folder}/data\n\
             ssl.keystore.location={folder}/keystore.pem\n\
             ssl.truststore.location={ca}\n{}{}",
            voters.join(","),
            include_str!("../../kafka/server.properties"),
            plan.settings
        );
        fs::write(self.folder.path().join("server.properties"), settings).unwrap();
    }

    pub fn start(&mut self) {
        if !self.is_running() {
            self.spawn();
            self.wait_ready();
        }
    }

    pub fn is_running(&self) -> bool {
        self.jvm.is_some()
    }

    /// The nodes of a new cluster must all be spawned before one can be ready.
    pub fn spawn(&mut self) {
        self.write_settings();
        let jars = kafka_classpath();
        let classes = cached("kafka-launcher", &[POM, LAUNCHER].concat(), |folder| {
            fs::write(folder.join("Launcher.java"), LAUNCHER).unwrap();
            let arguments = ["-proc:none", "-cp", &jars, "Launcher.java"];
            run_ok(Command::new("javac").current_dir(folder).args(arguments));
        });
        let mut child = Command::new("java")
            .args(QUICK_JVM)
            .args(&self.plan.jvm_flags)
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
    }

    pub fn wait_ready(&mut self) {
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
        if self.is_running() {
            self.ask(command);
        } else {
            self.deferred.push(command.to_owned());
        }
    }

    /// Makes sure that a lone node knows of a node 2, which is for ever down.
    pub fn add_absent_peer(&mut self) {
        if !std::mem::replace(&mut self.has_absent_peer, true) {
            self.command(&format!("register 2 {}", self.plan.controllers[0].port()));
        }
    }

    pub fn ask(&mut self, command: &str) -> String {
        let jvm = self.jvm.as_mut().expect("the node is stopped");
        // If the JVM is gone, the missing answer says so, with its log.
        let _ = writeln!(jvm.child.stdin.as_mut().unwrap(), "{command}");
        let answer = jvm.answers.recv_timeout(PATIENCE * 3);
        let Ok(Some(result)) = answer.as_deref().map(|text| text.strip_prefix("ok")) else {
            let log = tail(&text_of(&self.folder.path().join("stderr"), 0));
            panic!("Kafka answered `{command}` with {answer:?}. Its log ends:\n{log}");
        };
        result.to_owned()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
    }
}
