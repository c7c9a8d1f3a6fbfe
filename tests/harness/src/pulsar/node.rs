//! One Apache Pulsar broker, as a rule with its bookie in the same process, run by `pulsar/Standalone.java`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::token::{key_url, token};
use crate::forwarder::{tail, text_of};
use crate::{Certificates, PATIENCE, Signal, cached, free_port, maven_jars, run_ok, wait_for};

const POM: &str = include_str!("../../pulsar/pom.xml");
const LAUNCHER: &str = include_str!("../../pulsar/Standalone.java");
const QUICK_JVM: [&str; 6] = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-DdeleteFolder=true",
];
const PROVIDER: &str = "org.apache.pulsar.broker.authentication.AuthenticationProvider";
/// The one in the pom.
pub const LATEST: &str = "4.2.4";
pub const SUPERUSER: &str = "admin";

pub struct Node {
    pub plaintext: SocketAddr,
    pub tls: SocketAddr,
    pub web: SocketAddr,
    pub certificates: Certificates,
    /// Takes effect at the next start.
    pub max_message_bytes: usize,
    version: &'static str,
    /// They override the usual ones.
    own_settings: Vec<String>,
    bookie_port: u16,
    jvm: Option<Jvm>,
    folder: TempDir,
}

/// Not a [`crate::Process`]: it ends by itself when its input closes, and tidies up first.
struct Jvm {
    child: Child,
    answers: Receiver<String>,
}

impl Node {
    pub fn new(version: &'static str) -> Self {
        Self::with(version, |_| Vec::new())
    }

    pub fn with(version: &'static str, settings: impl FnOnce(&Self) -> Vec<String>) -> Self {
        let folder = TempDir::with_prefix("sdp-pulsar-").unwrap();
        let address = || SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut node = Self {
            plaintext: address(),
            tls: address(),
            web: address(),
            certificates: Certificates::create(folder.path()),
            max_message_bytes: 5 << 20,
            version,
            own_settings: Vec::new(),
            bookie_port: free_port(),
            jvm: None,
            folder,
        };
        node.own_settings = settings(&node);
        node.start();
        node
    }

    fn settings(&self) -> Vec<String> {
        vec![
            format!("brokerServicePort={}", self.plaintext.port()),
            format!("brokerServicePortTls={}", self.tls.port()),
            format!("webServicePort={}", self.web.port()),
            format!("maxMessageSize={}", self.max_message_bytes),
            format!("tlsCertificateFilePath={}", self.certificates.server_cert.display()),
            format!("tlsKeyFilePath={}", self.certificates.server_key.display()),
            format!("tlsTrustCertsFilePath={}", self.certificates.ca.display()),
            "clusterMigrationCheckDurationSeconds=1".into(),
            "allowAutoTopicCreation=false".into(),
            "authenticationEnabled=true".into(),
            "authorizationEnabled=true".into(),
            "authenticationRefreshCheckSeconds=1".into(),
            format!("authenticationProviders={PROVIDER}Token,{PROVIDER}Tls"),
            format!("tokenSecretKey={}", key_url()),
            format!("superUserRoles={SUPERUSER}"),
            "brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken".into(),
            format!("brokerClientAuthenticationParameters=token:{}", token(SUPERUSER, None)),
        ]
    }

    pub fn is_running(&self) -> bool {
        self.jvm.is_some()
    }

    pub fn start(&mut self) {
        if self.is_running() {
            return;
        }
        assert!(POM.contains(LATEST), "the pom names another Pulsar");
        let pom = POM.replace(LATEST, self.version);
        let jars = format!("{}/*", maven_jars("pulsar", &pom).display());
        let classes = cached("pulsar-launcher", &(pom + LAUNCHER), |folder| {
            fs::write(folder.join("Standalone.java"), LAUNCHER).unwrap();
            let arguments = ["-proc:none", "-cp", &jars, "Standalone.java"];
            run_ok(Command::new("javac").current_dir(folder).args(arguments));
        });
        let mut child = Command::new("java")
            .current_dir(self.folder.path())
            .args(QUICK_JVM)
            .args([
                "-cp",
                &format!("{}:{jars}", classes.display()),
                "Standalone",
            ])
            .arg(self.folder.path())
            .arg(self.bookie_port.to_string())
            .args(self.settings())
            .args(&self.own_settings)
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
        assert_eq!(self.answer("its start"), "ready");
    }

    pub fn stop(&mut self, signal: Signal) {
        if let Some(Jvm { mut child, .. }) = self.jvm.take() {
            kill_process(Pid::from_child(&child), signal).unwrap();
            // `Child::wait` would close its input, and so make it delete its data.
            wait_for("Pulsar to exit", || child.try_wait().unwrap());
        }
    }

    /// Has Pulsar's Java client do something.
    pub fn command(&mut self, command: &str) -> Value {
        let jvm = self.jvm.as_mut().expect("Pulsar is stopped");
        // If the JVM is gone, the missing answer says so, with its log.
        let _ = writeln!(jvm.child.stdin.as_mut().unwrap(), "{command}");
        self.answer(command)
    }

    fn answer(&self, to: &str) -> Value {
        let line = self
            .jvm
            .as_ref()
            .unwrap()
            .answers
            .recv_timeout(PATIENCE * 3);
        match line.as_deref().map(serde_json::from_str::<Value>) {
            Ok(Ok(answer)) if answer.get("error").is_none() => answer,
            _ => {
                let log = tail(&text_of(&self.folder.path().join("stderr"), 0));
                panic!("Pulsar answered `{to}` with {line:?}. Its log ends:\n{log}");
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
    }
}
