//! Real OpenSearch. Its login is our [`Front`]'s.

mod http;
mod node;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::http::ask;
use self::node::{Node, QUICK_START};
use crate::front::Front;
use crate::{Asked, Broker, Message, Mode, Reply};

pub struct OpenSearch {
    node: Arc<Mutex<Node>>,
    is_private: bool,
    address: SocketAddr,
    front: Front,
}

impl OpenSearch {
    /// The test process's one server. [`Broker::stop`] closes only this value's proxy.
    pub fn shared() -> Self {
        static NODE: LazyLock<Arc<Mutex<Node>>> =
            LazyLock::new(|| Mutex::new(Node::new(QUICK_START)).into());
        Self::on(NODE.clone(), false)
    }

    /// A server of its own, which [`Broker::stop`] kills.
    pub fn private() -> Self {
        Self::on(Mutex::new(Node::new(QUICK_START)).into(), true)
    }

    /// As [`Self::private`], with Java's optimising compiler.
    pub fn at_full_speed() -> Self {
        Self::on(Mutex::new(Node::new(&[])).into(), true)
    }

    fn on(node: Arc<Mutex<Node>>, is_private: bool) -> Self {
        let address = node.lock().unwrap().address;
        let refusal = || {
            let error =
                json!({"type": "security_exception", "reason": "unable to authenticate user"});
            Reply::new(401, json!({"error": error, "status": 401}))
        };
        // "sdp:secret"
        let front = Front::new(
            ("Basic c2RwOnNlY3JldA==", refusal),
            r#""_id":""#,
            relay(address),
        );
        Self {
            node,
            is_private,
            address,
            front,
        }
    }

    /// The server itself, which wants no login.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Passes a request on to the server.
    pub fn relay(&self) -> impl Fn(Asked) -> Reply + use<> {
        relay(self.address)
    }

    /// A name that no other test uses.
    pub fn unique_name(&self) -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("index-{}x", COUNT.fetch_add(1, Ordering::Relaxed))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.text_of(method, path, body)).unwrap()
    }

    #[track_caller]
    fn text_of(&self, method: &str, path: &str, body: Value) -> String {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let reply = ask(self.address, method, path, body.into()).unwrap();
        assert!(reply.status < 300, "{method} {path}: {}", reply.body);
        reply.body
    }

    #[track_caller]
    pub fn set(&self, index: &str, setting: &str, value: impl Into<Value>) {
        self.call(
            "PUT",
            &format!("/{index}/_settings"),
            json!({setting: value.into()}),
        );
    }

    #[track_caller]
    pub fn count(&self, index: &str) -> u64 {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let counted = self.call("GET", &format!("/{index}/_count"), Value::Null);
        counted["count"].as_u64().unwrap()
    }

    /// Each one's id, and its bytes.
    pub fn documents(&self, index: &str) -> Vec<(String, String)> {
        #[derive(Deserialize)]
        struct Hits<T> {
            hits: T,
        }
        #[derive(Deserialize)]
        struct Hit {
            _id: String,
            _source: Box<RawValue>,
            sort: Value,
        }
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let mut query = json!({"size": 10_000, "sort": ["_id"]});
        let mut documents = Vec::new();
        loop {
            let page = self.text_of("POST", &format!("/{index}/_search"), query.clone());
            let hits = serde_json::from_str::<Hits<Hits<Vec<Hit>>>>(&page)
                .unwrap()
                .hits
                .hits;
            let Some(last) = hits.last() else {
                return documents;
            };
            query["search_after"] = last.sort.clone();
            documents.extend(
                hits.into_iter()
                    .map(|hit| (hit._id, hit._source.get().into())),
            );
        }
    }
}

fn relay(server: SocketAddr) -> impl Fn(Asked) -> Reply {
    move |asked| ask(server, &asked.method, &asked.path, asked.body).unwrap_or(Reply::new(502, ""))
}

impl Broker for OpenSearch {
    fn kind(&self) -> &'static str {
        "elasticsearch"
    }

    fn create_topic(&mut self, partitions: u32) -> String {
        let name = self.unique_name();
        let settings = json!({"number_of_shards": partitions, "number_of_replicas": 0});
        self.call("PUT", &format!("/{name}"), json!({"settings": settings}));
        name
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        let url = self.front.url();
        format!(
            "type: elasticsearch\ntopic: {topic}\nurl: {url}\nusername: sdp\npassword: secret\n"
        )
    }

    fn stop(&mut self) {
        if self.is_private {
            self.node.lock().unwrap().kill();
        }
        self.front.proxy.set(Mode::Refuse);
    }

    /// The forwarder may so meet a server that is still starting.
    fn start(&mut self) {
        self.front.proxy.set(Mode::Forward);
        if self.is_private {
            self.node.lock().unwrap().start();
        }
    }

    fn set_silent(&mut self, silent: bool) {
        self.front.set_silent(silent);
    }

    /// The block that a full disk brings. Each item gets a 429.
    fn set_throttled(&mut self, topic: &str, throttled: bool) {
        self.set(topic, "index.blocks.read_only_allow_delete", throttled);
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        self.front.rules.lock().unwrap().is_refusing = refusing;
    }

    fn limit_message_bytes(&mut self, _: &str, max_bytes: usize) {
        self.front.rules.lock().unwrap().max_bytes = Some(max_bytes);
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        self.front.as_batches(self.documents(topic))
    }
}
