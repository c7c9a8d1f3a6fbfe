//! The stand-in for Azure Event Hubs, from `tests/eventhub`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use openssl::base64::decode_block;
use reqwest::Method;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Broker, Certificates, Message, Mode, PATIENCE, Process, Proxy, cached, run_ok};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../eventhub/", $name)))),*] };
}

const SOURCES: [(&str, &str); 8] = sources![
    "package.json",
    "package-lock.json",
    "amqp.js",
    "hub.js",
    "identity.js",
    "listener.js",
    "rhea.js",
    "server.js"
];

/// A namespace of its own, named `localhost` so that no lookup leaves this machine.
pub struct EventHub {
    pub certificates: Certificates,
    proxy: Proxy,
    http: Client,
    http_url: String,
    hubs: usize,
    _process: Process,
    _folder: TempDir,
}

impl Default for EventHub {
    fn default() -> Self {
        Self::new()
    }
}

impl EventHub {
    // What `identity.js` takes.
    pub const KEY_NAME: &str = "send";
    pub const KEY: &str = "c3RhbmQtaW4ga2V5IQ==";
    pub const TENANT_ID: &str = "tenant-1";
    pub const CLIENT_ID: &str = "client-1";
    pub const CLIENT_SECRET: &str = "stand-in secret+&=";

    pub fn new() -> Self {
        let folder = TempDir::with_prefix("sdp-eventhub-").unwrap();
        let certificates = Certificates::create(folder.path());
        let mut command = Command::new("node");
        command.arg(installed().join("server.js"));
        command.arg("--cert").arg(&certificates.server_cert);
        command.arg("--key").arg(&certificates.server_key);
        command.stdout(Stdio::piped());
        let mut process = Process::spawn(command);

        let mut line = String::new();
        let mut output = BufReader::new(process.0.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        let ports: Value = serde_json::from_str(&line).expect("the stand-in did not start");
        let port = ports["port"].as_u64().unwrap() as u16;
        let http = Client::builder().no_proxy().timeout(PATIENCE);
        Self {
            certificates,
            proxy: Proxy::to(SocketAddr::from(([127, 0, 0, 1], port))),
            http: http.build().unwrap(),
            http_url: format!("http://127.0.0.1:{}", ports["httpPort"]),
            hubs: 0,
            _process: process,
            _folder: folder,
        }
    }

    /// What clients connect through.
    pub fn proxy(&mut self) -> &mut Proxy {
        &mut self.proxy
    }

    pub fn port(&self) -> u16 {
        self.proxy.address().port()
    }

    pub fn connection_string(&self) -> String {
        format!(
            "Endpoint=sb://localhost:{}/;SharedAccessKeyName={};SharedAccessKey={}",
            self.port(),
            Self::KEY_NAME,
            Self::KEY
        )
    }

    /// Where the mocks of Entra ID and of the metadata service are.
    pub fn http_url(&self) -> &str {
        &self.http_url
    }

    /// Changes the namespace's `settings` in `server.js`.
    pub fn configure(&self, settings: Value) {
        self.control(Method::POST, "settings", settings);
    }

    /// Changes a hub's `settings` in `hub.js`.
    pub fn configure_hub(&self, hub: &str, settings: Value) {
        self.control(Method::POST, &format!("hubs/{hub}/settings"), settings);
    }

    /// Replaces the hub with one of a single partition, which frees its events.
    pub fn empty(&self, hub: &str) {
        let settings = json!({"partitions": 1});
        self.control(Method::POST, &format!("hubs/{hub}"), settings);
    }

    pub fn grow(&self, hub: &str, partitions: u32) {
        let path = format!("hubs/{hub}/partitions");
        self.control(Method::POST, &path, partitions.into());
    }

    /// One of the namespace's `counts` in `server.js`.
    pub fn count(&self, name: &str) -> u64 {
        let counts = self.control(Method::GET, "counts", Value::Null);
        counts[name].as_u64().unwrap()
    }

    /// One of a hub's `counts` in `hub.js`.
    pub fn hub_count(&self, hub: &str, name: &str) -> u64 {
        let counts = self.control(Method::GET, &format!("hubs/{hub}/counts"), Value::Null);
        counts[name].as_u64().unwrap()
    }

    fn control(&self, method: Method, path: &str, body: Value) -> Value {
        let url = format!("{}/{path}", self.http_url);
        let response = self.http.request(method, url).json(&body).send().unwrap();
        let status = response.status();
        let answer = response.json().unwrap();
        assert!(status.is_success(), "the stand-in refused {path}: {answer}");
        answer
    }
}

impl Broker for EventHub {
    fn kind(&self) -> &'static str {
        "eventhub"
    }

    fn create_topic(&mut self, partitions: u32) -> String {
        self.hubs += 1;
        let hub = format!("hub-{}", self.hubs);
        let settings = json!({"partitions": partitions});
        self.control(Method::POST, &format!("hubs/{hub}"), settings);
        hub
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        let connection_string = self.connection_string();
        format!("type: eventhub\ntopic: {topic}\nconnection-string: {connection_string}\n")
    }

    fn env(&self) -> Vec<(String, String)> {
        let ca = self.certificates.ca.display().to_string();
        vec![
            ("SSL_CERT_FILE".into(), ca),
            ("NO_PROXY".into(), "127.0.0.1".into()),
        ]
    }

    fn stop(&mut self) {
        self.proxy.set(Mode::Refuse);
    }

    fn start(&mut self) {
        self.proxy.set(Mode::Forward);
    }

    fn set_silent(&mut self, silent: bool) {
        self.proxy.set(if silent {
            Mode::BlackHole
        } else {
            Mode::Forward
        });
    }

    fn set_throttled(&mut self, topic: &str, throttled: bool) {
        let outcome = if throttled { "busy" } else { "accepted" };
        self.configure_hub(topic, json!({"outcome": outcome}));
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        self.configure(json!({"refusing": refusing}));
    }

    fn limit_message_bytes(&mut self, topic: &str, max_bytes: usize) {
        self.configure_hub(topic, json!({"maxBytes": max_bytes}));
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        let events = self.control(Method::GET, &format!("hubs/{topic}/events"), Value::Null);
        let events: Vec<Event> = serde_json::from_value(events).unwrap();
        events.into_iter().map(Event::into_message).collect()
    }
}

/// Bodies and property values are in base64.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    partition: i32,
    key: Option<String>,
    body: String,
    properties: Vec<(String, Option<String>)>,
    created_ms: Option<i64>,
}

impl Event {
    fn into_message(self) -> Message {
        let decode = |text: String| decode_block(&text).unwrap();
        let properties = self.properties.into_iter();
        Message {
            partition: self.partition,
            key: self.key.map(String::into_bytes),
            value: Some(decode(self.body)),
            headers: properties
                .map(|(name, value)| (name, value.map(decode)))
                .collect(),
            timestamp_ms: self.created_ms,
        }
    }
}

fn installed() -> PathBuf {
    let recipe = SOURCES.map(|(_, text)| text).concat();
    cached("eventhub", &recipe, |folder| {
        for (name, text) in SOURCES {
            fs::write(folder.join(name), text).unwrap();
        }
        let arguments = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"];
        run_ok(Command::new("npm").current_dir(folder).args(arguments));
    })
}
