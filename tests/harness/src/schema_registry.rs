//! A real schema registry: Apicurio, through its Confluent-compatible API. It has no contexts, no
//! GUIDs and no soft deletion.

use std::fs;
use std::io::{Read, Seek};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::forwarder::tail;
use crate::{Mode, PATIENCE, Process, Proxy, cached, free_port, run_ok, wait_until};

const VERSION: &str = "2.3.1.Final";
const API: &str = "apis/ccompat/v6";
const JVM: [&str; 4] = [
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:TieredStopAtLevel=1",
];
const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

/// It keeps its schemas in memory, and ends with the test process.
static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

/// A way to the test process's one registry. Tests share its subjects, so name them after topics.
pub struct SchemaRegistry {
    proxy: Proxy,
}

impl SchemaRegistry {
    pub fn shared() -> Self {
        Self {
            proxy: Proxy::to(SERVER.address),
        }
    }

    /// For `schema.registry.url`. The forwarder needs `NO_PROXY=127.0.0.1` to reach it.
    pub fn url(&self) -> String {
        format!("http://{}/{API}", self.proxy.address())
    }

    /// What becomes of connections to [`Self::url`]. Schemas can be registered all the same.
    pub fn set(&mut self, mode: Mode) {
        self.proxy.set(mode);
    }

    /// Makes a JSON Schema the subject's latest version, and returns its id. Each reference is what
    /// the schema calls it and the subject whose first version it is.
    #[track_caller]
    pub fn register_json(&self, subject: &str, schema: &Value, references: &[(&str, &str)]) -> u32 {
        // Apicurio tells a schema's kind from its text, whatever it is told.
        let mut schema = schema.clone();
        if schema["$schema"].is_null() {
            schema["$schema"] = DRAFT_7.into();
        }
        SERVER.register(subject, "JSON", &schema, references)
    }

    /// As [`Self::register_json`].
    #[track_caller]
    pub fn register_avro(&self, subject: &str, schema: &Value, references: &[(&str, &str)]) -> u32 {
        SERVER.register(subject, "AVRO", schema, references)
    }
}

/// An Avro datum or a JSON text after Confluent's prefix.
pub fn with_schema_id(id: u32, value: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), value].concat()
}

struct Server {
    address: SocketAddr,
    /// Locked for each request, as Apicurio's database in memory fails on two writes at once.
    client: Mutex<Client>,
    _jvm: Process,
}

impl Server {
    fn start() -> Self {
        let (port, mut log) = (free_port(), tempfile::tempfile().unwrap());
        let mut java = Command::new("java");
        java.args(JVM)
            .arg("-Dquarkus.http.host=127.0.0.1")
            .arg(format!("-Dquarkus.http.port={port}"))
            .arg("-jar")
            .arg(runner_jar())
            .stdout(log.try_clone().unwrap())
            .stderr(log.try_clone().unwrap());
        let (mut jvm, address) = (
            Process::spawn(java),
            SocketAddr::from(([127, 0, 0, 1], port)),
        );
        let client = Client::builder().no_proxy().timeout(PATIENCE);
        let client = client.pool_max_idle_per_host(0).build().unwrap();
        wait_until("Apicurio to start", || {
            if jvm.exit_status().is_some() {
                let mut text = String::new();
                log.rewind().unwrap();
                log.read_to_string(&mut text).unwrap();
                panic!("Apicurio does not start:\n{}", tail(&text));
            }
            let listing = client.get(format!("http://{address}/{API}/subjects"));
            listing.send().is_ok_and(|it| it.status().is_success())
        });
        Self {
            address,
            client: client.into(),
            _jvm: jvm,
        }
    }

    #[track_caller]
    fn register(
        &self,
        subject: &str,
        kind: &str,
        schema: &Value,
        references: &[(&str, &str)],
    ) -> u32 {
        let reference = |(name, subject): &(&str, &str)| json!({"name": name, "subject": subject, "version": 1});
        let references = Vec::from_iter(references.iter().map(reference));
        let version =
            json!({"schemaType": kind, "schema": schema.to_string(), "references": references});
        let url = format!("http://{}/{API}/subjects/{subject}/versions", self.address);
        let client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        let sent = client.post(url).json(&version).send().unwrap();
        let answer: Value = sent.json().unwrap();
        let id = answer["id"].as_u64().and_then(|it| it.try_into().ok());
        id.unwrap_or_else(|| panic!("Apicurio refuses the schema of {subject}: {answer}"))
    }
}

fn runner_jar() -> PathBuf {
    let name = format!("apicurio-registry-app-{VERSION}");
    let folder = cached("apicurio", VERSION, |folder| {
        run_ok(Command::new("mvn").current_dir(folder).args([
            "--batch-mode",
            "--quiet",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy",
            &format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"),
            "-DoutputDirectory=.",
        ]));
        let archive = folder.join(format!("{name}-all.tar.gz"));
        run_ok(
            Command::new("tar")
                .current_dir(folder)
                .arg("-xzf")
                .arg(&archive),
        );
        fs::remove_file(archive).unwrap();
    });
    folder.join(format!("{name}-runner.jar"))
}
