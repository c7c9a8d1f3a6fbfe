//! Real OpenSearch. Its login is our [`Front`]'s.

mod node;

use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::json;

use self::node::{Node, QUICK_START};
use crate::front::Front;
use crate::{Asked, Broker, Message, Mode, Reply, Search};

pub struct OpenSearch {
    node: Arc<Mutex<Node>>,
    is_private: bool,
    search: Search,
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
        let search = Search::new(node.lock().unwrap().address, None);
        let refusal = || {
            let error =
                json!({"type": "security_exception", "reason": "unable to authenticate user"});
            Reply::new(401, json!({"error": error, "status": 401}))
        };
        // "sdp:secret"
        let front = Front::new(
            ("Basic c2RwOnNlY3JldA==", refusal),
            r#""_id":""#,
            relay(search),
        );
        Self {
            node,
            is_private,
            search,
            front,
        }
    }

    /// Passes a request on to the server.
    pub fn relay(&self) -> impl Fn(Asked) -> Reply + use<> {
        relay(self.search)
    }
}

impl Deref for OpenSearch {
    type Target = Search;

    fn deref(&self) -> &Search {
        &self.search
    }
}

fn relay(server: Search) -> impl Fn(Asked) -> Reply {
    move |asked| {
        server
            .ask(&asked.method, &asked.path, asked.body)
            .unwrap_or(Reply::new(502, ""))
    }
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
        self.front.as_batches(self.points(topic))
    }
}
